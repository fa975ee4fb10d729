"""Scattered data as the user gave them: arrays, or the columns of a table."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from marfield._core.arrays import Floats, Ints
from marfield.kriging import frames
from marfield.kriging.columns import matrix_of, numbers_of
from marfield.kriging.crs import crs_name, length_unit, parse_crs
from marfield.kriging.model import Space
from marfield.kriging.times import is_time

if TYPE_CHECKING:
    import pyproj


@dataclass(frozen=True, eq=False, kw_only=True)
class PointData:
    """Every row, with or without a value. Time is the last of `points`, and dates count days."""

    points: Floats
    values: Floats
    present: Ints
    column: Any  # The values as they were given, for their labels.
    table: Any  # Where columns are looked up by name.
    names: tuple[Any, ...] | None  # Of the coordinates other than time.
    time_name: Any
    time: bool
    has_dates: bool
    geographic: bool
    crs: "pyproj.CRS | None"

    @classmethod
    def of(
        cls,
        coords: Any,
        values: Any,
        *,
        times: Any,
        crs: "pyproj.CRS | None",
        geographic: bool | None,
        taken: Collection[Any] = (),
    ) -> "PointData":
        """`taken` names the columns that are used for something else."""
        table, is_whole_table = coords, isinstance(values, str) or frames.has_geometry(coords)
        taken = [*taken, *(name for name in (values, times) if isinstance(name, str))]
        if isinstance(values, str):
            values = frames.column_of(table, values, "data")
        if isinstance(times, str):
            times = frames.column_of(table, times, "data")
        if is_whole_table:
            coords = frames.recognised(table, taken, geographic, "data")
        elif frames.is_frame(coords):
            dates = frames.date_columns(coords)
            if times is None and len(dates) == 1 and coords.shape[1] > 1:
                times, taken = coords[dates[0]], dates
            elif taken:
                taken = [name for name in taken if name in coords.columns]
            coords = coords.drop(columns=taken)
        names = None
        if frames.is_frame(coords):
            coords = frames.x_first(coords)
            names = tuple(coords.columns)
        _check_same_order(coords, values)

        observed = numbers_of(values, "values", "data")
        if observed.ndim == 2 and observed.shape[1] == 1:
            observed = observed[:, 0]
        if observed.ndim != 1:
            raise ValueError(f"values must have shape (n,); got {observed.shape}.")
        present = np.flatnonzero(~np.isnan(observed))
        points = matrix_of(coords, "coords", "data", observed.size, present)
        if times is not None:
            points = np.hstack([points, matrix_of(times, "times", "data", observed.size, present)])
        geographic = _is_geographic(names, crs, geographic)
        return cls(
            points=points,
            values=observed,
            present=present,
            column=values if np.ndim(values) == 1 else observed,
            table=table,
            names=names,
            time_name=getattr(times, "name", None),
            time=times is not None,
            has_dates=is_time(coords if times is None else times),
            geographic=geographic,
            crs=parse_crs("EPSG:4326") if geographic and crs is None else crs,
        )

    @property
    def dimension(self) -> int:
        return int(self.points.shape[1]) - self.time

    def space(self, covariates: int) -> Space:
        is_series = self.has_dates and not self.time
        return Space(
            dimension=self.dimension,
            geographic=self.geographic,
            time=self.time,
            unit="day" if is_series else length_unit(self.crs, self.geographic),
            covariates=covariates,
        )

    def check_is_map(self) -> None:
        """Refuse data that cannot be laid on a raster."""
        if self.dimension != 2:
            raise ValueError(
                f"A raster has two coordinates, but the data have {self.dimension}. "
                "Choose two (--coords)."
            )


def _is_geographic(
    names: tuple[Any, ...] | None, crs: "pyproj.CRS | None", told: bool | None
) -> bool:
    claimed = frames.is_lon_lat(names or ()) if told is None else told
    if claimed and crs is not None and not crs.is_geographic:
        raise ValueError(
            f"The coordinates are longitude and latitude, but their CRS, {crs_name(crs)}, is a "
            "projected one. State the system that the data are in."
        )
    return claimed or (told is None and crs is not None and crs.is_geographic)


def _check_same_order(coords: Any, values: Any) -> None:
    """Rows are paired by position, which is wrong if their labels were shuffled."""
    if not hasattr(coords, "iloc") or not hasattr(values, "iloc") or len(coords) != len(values):
        return
    if not coords.index.equals(values.index) and coords.index.isin(values.index).all():
        raise ValueError("coords and values have the same index in another order. Align them.")
