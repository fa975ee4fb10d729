"""Where ``marfield krige`` estimates: a table's rows, another raster's cells, or a new grid."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyproj
import xarray as xr
from numpy.typing import NDArray

from marfield._core.arrays import Floats
from marfield.cli.survey import Survey
from marfield.domain.grid import Grid
from marfield.files.geotransform import with_crs
from marfield.files.positions import Positions
from marfield.files.table import Table
from marfield.kriging.covering import covering_axes
from marfield.kriging.georeference import crs_or_lon_lat, field_dims, grid_of, horizontal_dims
from marfield.kriging.times import in_days

_MILLISECONDS_A_DAY = 86_400_000


@dataclass(frozen=True, eq=False)
class TableTargets:
    """The rows of a table. `at` holds their positions."""

    positions: Positions
    at: NDArray[Any]

    @classmethod
    def of(cls, table: Table, survey: Survey, coords: Sequence[str] | None) -> "TableTargets":
        positions = survey.positions.matched_in(table, coords)
        at = positions.read()
        if (at.dtype.kind == "M") != survey.has_dates:
            raise ValueError(
                f"One of {survey.table.path} and {table.path} has dates as its coordinate, "
                "and the other has numbers."
            )
        return cls(positions, at)

    def points(self) -> NDArray[Any]:
        return self.at

    def labelled(self, maps: Mapping[str, Floats]) -> pd.DataFrame:
        """Return the table's own columns, followed by the maps."""
        table = self.positions.table
        coords = dict(zip(self.positions.columns, self.at.reshape(len(self.at), -1).T, strict=True))
        columns = {}
        for column, name in enumerate(table.names):
            name = name if table.has_header else f"column_{name}"
            while name in maps or name in columns:
                name += "_input"
            columns[name] = coords[column] if column in coords else _carried(table, column)
        return pd.DataFrame(columns | dict(maps))


@dataclass(frozen=True, eq=False)
class GridTargets:
    """The cells of `raster`. `at` is their grid, or their positions in C order."""

    raster: xr.DataArray
    at: Grid | NDArray[Any]

    @classmethod
    def covering(cls, survey: Survey, spacing: Sequence[float] | None) -> "GridTargets":
        """Lay a new grid over the data."""
        geographic = survey.positions.geographic
        points = in_days(survey.coords)[:, None] if survey.has_dates else survey.coords
        axes = covering_axes(points, spacing, geographic=geographic)
        if len(axes) == 1:
            at = _dates(axes[0]) if survey.has_dates else axes[0]
            name = "time" if survey.has_dates else "x"
            return cls(xr.DataArray(np.zeros(at.size), {name: at}, (name,)), at)
        names = ("lon", "lat") if geographic else "xyz"[: len(axes)]
        coords = dict(reversed(list(zip(names, axes, strict=True))))
        grid = Grid(tuple(coords.values()), tuple(reversed(range(len(axes)))), geographic)
        return cls(
            with_crs(xr.DataArray(np.zeros(grid.shape), coords, [*coords]), survey.crs), grid
        )

    @classmethod
    def like(cls, layer: xr.DataArray, grid: Grid, survey: Survey) -> "GridTargets":
        """Take another raster's cells, in the data's coordinates."""
        survey.check_is_map()
        blank = xr.DataArray(np.zeros(layer.shape), layer.coords, layer.dims)
        own = crs_or_lon_lat(layer, grid)
        if own is None or survey.crs is None or own.equals(survey.crs, ignore_axis_order=True):
            placed = with_crs(blank, survey.crs) if own is None else blank
            return cls(placed, replace(grid, geographic=survey.positions.geographic))
        return cls(blank, reprojected(grid.coords(), own, survey.crs))

    def points(self) -> NDArray[Any]:
        """Return each cell's coordinates as the data give theirs."""
        return self.at.coords() if isinstance(self.at, Grid) else self.at

    def labelled(self, maps: Mapping[str, Floats]) -> xr.Dataset:
        shape = self.raster.shape
        return xr.Dataset({name: self.raster.copy(data=maps[name].reshape(shape)) for name in maps})


def first_layer(raster: xr.DataArray) -> tuple[xr.DataArray, Grid]:
    """Return the first layer of a 2-D raster or stack, and its grid."""
    dims = field_dims(raster)
    if len(dims) != 2:
        raise ValueError(f"A raster for kriging must be 2-D; this one spans only {dims[0]!r}.")
    layer = raster.isel({dim: 0 for dim in raster.dims if dim not in dims}, drop=True)
    grid = grid_of(layer, dims)
    # Axes with unknown names are taken as (y, x), as in CF files and images.
    return layer, grid if horizontal_dims(layer) else replace(grid, order=(1, 0))


def reprojected(points: Floats, source: pyproj.CRS, target: pyproj.CRS) -> Floats:
    """Move points, shape (n, 2) with x first, from one CRS to another."""
    try:
        transformer = pyproj.Transformer.from_crs(source, target, always_xy=True)
        return np.column_stack(transformer.transform(points[:, 0], points[:, 1], errcheck=True))
    except pyproj.exceptions.ProjError as error:
        raise ValueError(f"Cannot go from {source.name} to {target.name}: {error}") from error


def _dates(days: Floats) -> NDArray[Any]:
    """Undo `in_days`, to the millisecond."""
    return np.rint(days * _MILLISECONDS_A_DAY).astype(np.int64).astype("datetime64[ms]")


def _carried(table: Table, column: int) -> Any:
    """Return a column as numbers, unless that would spoil text or codes such as 007."""
    cells = table.cells[column].reset_index(drop=True)
    if cells.dtype.kind in "iufbM" or cells.astype("string").str.match(r"0\d|\d{16}|\+").any():
        return cells
    with contextlib.suppress(ValueError):
        numbers = pd.Series(table.numbers(column))
        whole = numbers.dropna().mod(1).eq(0).all() and numbers.abs().max() < 2**53
        return numbers.astype("Int64") if whole else numbers
    return cells
