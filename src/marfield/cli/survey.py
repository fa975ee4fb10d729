"""The data of ``marfield krige``: a table's positions and values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from marfield._core.arrays import Bools, Floats, Ints
from marfield.cli.messages import counted
from marfield.files.positions import Positions
from marfield.files.table import Table
from marfield.kriging.crs import parse_crs

if TYPE_CHECKING:
    import pyproj


@dataclass(frozen=True, eq=False)
class Survey:
    """The rows of a table that have a value. `rows` says which they are."""

    positions: Positions
    value_name: str
    coords: NDArray[Any]
    values: Floats
    rows: Ints
    crs: "pyproj.CRS | None"
    time_name: str | None = None
    times: NDArray[Any] | None = None

    @classmethod
    def of(
        cls,
        table: Table,
        value: str | None,
        coords: Sequence[str] | None,
        *,
        geographic: bool | None,
        crs: "pyproj.CRS | None",
        other_columns: Sequence[str],
        time: str | None = None,
    ) -> "Survey":
        """Read the columns that are named, and recognise those that are not."""
        taken = [table.column(name) for name in other_columns]
        time_column = None if time is None else table.column(time)
        taken += [] if time_column is None else [time_column]
        if value is None and not table.has_header and coords is None:
            value = table.names[-1]
        column = None if value is None else table.column(value)
        if geographic is None and crs is not None:
            geographic = crs.is_geographic
        unavailable = taken if column is None else [*taken, column]
        positions = Positions.find(table, coords, taken=unavailable, geographic=geographic)
        column = table.value_column(value, [*taken, *positions.columns])
        values = table.measurements(column)
        present = ~np.isnan(values)
        if not present.any():
            raise ValueError(f"{table.path} has no values in column {table.names[column]!r}.")
        if crs is None and positions.geographic:
            crs = parse_crs("EPSG:4326")
        places = positions.read(present)[present]
        rows = np.flatnonzero(present)
        survey = cls(positions, table.names[column], places, values[present], rows, crs)
        if time_column is None:
            return survey
        times = read_times(table, time_column, present)[present]
        return replace(survey, time_name=table.names[time_column], times=times)

    @property
    def table(self) -> Table:
        return self.positions.table

    @property
    def has_dates(self) -> bool:
        return self.coords.dtype.kind == "M"

    @property
    def labels(self) -> list[str]:
        """What to call the coordinates, and last, the value."""
        prefix = "" if self.table.has_header else "column "
        return [prefix + name for name in (*self.positions.names, self.value_name)]

    def column(self, name: str) -> Floats:
        """Return another column, which must have a number wherever there is a value."""
        column = self.table.column(name)
        numbers = self.table.measurements(column)
        needed = np.isin(np.arange(numbers.size), self.rows)
        self.table.refuse(np.isnan(numbers), "a number is needed here.", column, needed)
        return numbers[self.rows]

    def frame(self) -> pd.DataFrame:
        """Return the coordinates under their labels, and last, any times."""
        frame = pd.DataFrame(self.coords, columns=self.labels[:-1])
        if self.times is not None:
            frame.insert(frame.shape[1], self.time_name, self.times, allow_duplicates=True)
        return frame

    def summary(self) -> str:
        """Say what was read, so that a wrong guess shows."""
        *coords, value = self.labels
        line = f"Data: {counted(self.values.size, 'value')} of {value} at {', '.join(coords)}"
        line += self._space
        if self.times is not None:
            line += f" and {self.time_name}{' (in days)' * (self.times.dtype.kind == 'M')}"
        line += "."
        dropped = len(self.table.cells) - self.values.size
        return line + (f" Rows dropped for want of a value: {dropped:,}." if dropped else "")

    @property
    def _space(self) -> str:
        if self.has_dates:
            return " (dates, with lengths in days)"
        if self.positions.geographic:
            return " (longitude and latitude, with lengths in km)"
        if self.coords.shape[1] == 2 and (np.abs(self.coords) <= [360, 90]).all():
            return " (on a plane; give --geographic if they are longitude and latitude)"
        return ""


def read_times(table: Table, column: int, needed: Bools | None = None) -> NDArray[Any]:
    times = table.dates_or_numbers(column)
    table.refuse(~np.isfinite(times), "the time is missing.", column, needed)
    return times
