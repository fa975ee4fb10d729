"""The rows of ``--at``."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from marfield._core.arrays import Floats, Ints
from marfield.cli.survey import Survey, read_times
from marfield.files.positions import Positions
from marfield.files.table import Dialect, Table, whole_if_can
from marfield.kriging.axis_names import counterpart
from marfield.kriging.crs import disagree

if TYPE_CHECKING:
    import pyproj

    from marfield.kriging.areas.kinds import Shapes


@dataclass(frozen=True, eq=False)
class TableTargets:
    """`rows` says which row of the table each target is: with ``--at-time``, rows repeat."""

    positions: Positions
    rows: Ints
    at: Any
    times: NDArray[Any] | None
    time_column: int | None
    shapes: "Shapes | None" = None

    @classmethod
    def of_geojson(
        cls,
        path: Path,
        dialect: Dialect,
        data_crs: "pyproj.CRS | None",
        crs: "pyproj.CRS | None" = None,
    ) -> "TableTargets":
        """Take shapes as `at`, and their properties as the table."""
        from marfield.files.geojson import read_geojson

        features = read_geojson(path, dialect)
        shapes = features.stated(crs) if crs else features.beside(data_crs)
        positions = Positions(features.table, (), geographic=False)
        return cls(positions, np.arange(len(shapes)), shapes, None, None, shapes)

    @classmethod
    def of(
        cls,
        table: Table,
        survey: Survey,
        coords: Sequence[str] | None,
        crs: "pyproj.CRS | None" = None,
        times: NDArray[Any] | None = None,
    ) -> "TableTargets":
        if crs is not None and disagree(crs, survey.crs):
            positions = Positions.find(table, coords, geographic=crs.is_geographic)
        else:
            positions = survey.positions.matched_in(table, coords)
        at, column = positions.read(), None
        if (at.dtype.kind == "M") != survey.has_dates:
            raise ValueError(
                f"One of {survey.table.path} and {table.path} has dates as its coordinate, "
                "and the other has numbers."
            )
        rows = np.arange(len(at))
        if times is not None:
            rows, times = np.tile(rows, times.size), np.repeat(times, rows.size)
        elif survey.time_name is not None:
            try:
                column = table.column(counterpart(survey.time_name, table.names))
            except ValueError as error:
                raise ValueError(f"{error} Add the times, or give --at-time.") from error
            times = read_times(table, column)
        return cls(positions, rows, at[rows], times, column)

    @property
    def table(self) -> Table:
        return self.positions.table

    def covariate(self, name: str) -> Floats:
        column = self.table.column(name)
        numbers = self.table.measurements(column)
        self.table.refuse(np.isnan(numbers), "the target lacks its covariate.", column)
        return numbers[self.rows]

    def optional_column(self, name: str) -> Floats | None:
        """Return a column of numbers that the targets are free to lack."""
        with contextlib.suppress(ValueError):
            return self.table.numbers(self.table.column(name))[self.rows]
        return None

    def frame(self) -> pd.DataFrame:
        """Return the table's own columns, with a row for each target."""
        table = self.table
        if self.shapes is not None:
            return table.cells.set_axis(table.names, axis=1)
        read = dict(zip(self.positions.columns, self.at.reshape(len(self.at), -1).T, strict=True))
        names = [name if table.has_header else f"column_{name}" for name in table.names]
        if self.times is not None:
            read[len(names) if self.time_column is None else self.time_column] = self.times
            names += ["time"] * (self.time_column is None)
        columns = {
            c: read[c] if c in read else _carried(table, c).take(self.rows).reset_index(drop=True)
            for c in range(len(names))
        }
        return pd.DataFrame(columns).set_axis(names, axis=1)


def _carried(table: Table, column: int) -> Any:
    """Return a column as numbers, unless that would spoil text or codes such as 007."""
    cells = table.cells[column].reset_index(drop=True)
    found = None if cells.dtype.kind in "iufbM" else table.plain_numbers(column)
    return cells if found is None else whole_if_can(pd.Series(found))
