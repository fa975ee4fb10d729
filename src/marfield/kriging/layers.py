"""A user's raster as a pile of plain layers on one grid, and the way back."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyproj
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from marfield._core.arrays import Floats
from marfield.domain.grid import Grid
from marfield.kriging.capacity import check_fits
from marfield.kriging.crs import crs_name, disagree, length_unit
from marfield.kriging.georeference import (
    crs_of,
    crs_or_lon_lat,
    field_dims,
    grid_of,
    horizontal_dims,
    time_axis,
    time_dim,
)
from marfield.kriging.labelled import labelled_like
from marfield.kriging.model import Space

CATEGORICAL_MARKS = ("flag_values", "flag_masks", "flag_meanings", "color_table")
_SAME_CELL = 0.05  # Of a step: how far apart two files may put one cell.


class OffGrid(ValueError):
    """A DataArray does not lie on the raster's cells."""


@dataclass(frozen=True, eq=False)
class Layers:
    """A raster or a stack of them.

    Attributes
    ----------
    raster : DataArray
        The input, with dimensions made up if it was a plain array.
    dims : tuple
        The dimensions that `grid` spans. The others count layers, in C order.
    labelled : bool
        The input was a DataArray, so that results are too.
    time : bool
        The first of `dims` is time, which is the last coordinate of `grid`.
    level : Grid
        The grid of one time step, or `grid` itself.
    series : Series or None
        The input, if it was one, so that results are too.
    """

    raster: xr.DataArray
    dims: tuple[Hashable, ...]
    grid: Grid
    labelled: bool
    time: bool
    level: Grid
    series: Any = None

    @classmethod
    def of(
        cls,
        raster: ArrayLike | xr.DataArray,
        dims: Sequence[Hashable] | None,
        time: Hashable = False,
    ) -> Layers:
        """Check a raster, and find its grid. `dims` and `time` are names or axis numbers."""
        if isinstance(raster, xr.Dataset):
            raise ValueError(f"Pass one variable of the Dataset: {', '.join(map(str, raster))}.")
        if isinstance(raster, pd.Series):
            return replace(cls.of(_along_index(raster), dims, time), series=raster)
        labelled = isinstance(raster, xr.DataArray)
        array = raster if isinstance(raster, xr.DataArray) else xr.DataArray(_unmasked(raster))
        check_quantity(array)
        if time is False or time is None:
            spanned = _spanned_dims(array, dims, labelled)
            grid = grid_of(array, spanned)
            return cls(array, spanned, grid, labelled, False, grid)
        if time is True:
            time = time_dim(array) if labelled else 0
        (along,) = _named_dims(array, [time], "time")
        named = None if dims is None else _named_dims(array, dims, "dims")
        if array.ndim == 1 or along in (named or horizontal_dims(array) or ()):
            raise ValueError(f"Time must be a further axis, and {along!r} is the field's own.")
        spanned = _spanned_dims(array.isel({along: 0}, drop=True), named, labelled)
        level = grid_of(array, spanned)
        grid = level_through_time(level, time_axis(array[along]))
        return cls(array, (along, *spanned), grid, labelled, True, level)

    @cached_property
    def crs(self) -> pyproj.CRS | None:
        return crs_or_lon_lat(self.raster, self.level)

    @property
    def space(self) -> Space:
        coords = [self.raster[dim] for dim in self.dims[self.time :] if dim in self.raster.coords]
        unit = length_unit(self.crs, self.grid.geographic)
        if not self.raster.coords:
            unit = "cell"
        elif len(coords) == 1 and coords[0].dtype.kind in "mM":
            unit = "day"
        return Space(
            dimension=len(self.level.shape),
            geographic=self.grid.geographic,
            time=self.time,
            unit=unit,
        )

    def pile(self, companion: ArrayLike | xr.DataArray, name: str) -> NDArray[Any]:
        """Lay the raster, or an array on its cells, out as (layer, *grid.shape).

        A DataArray is matched by its coordinates, and a plain array by its shape.
        """
        return (
            self._spread(self._on_cells(companion, name)).to_numpy().reshape(-1, *self.grid.shape)
        )

    def lazy_pile(self, companion: ArrayLike | xr.DataArray, name: str) -> Any:
        """Do the same on Dask."""
        array = self._on_cells(companion, name)
        lazy = array if array.chunks else array.chunk("auto")
        return self._spread(lazy).data.reshape(-1, *self.grid.shape)

    def _on_cells(self, companion: ArrayLike | xr.DataArray, name: str) -> xr.DataArray:
        if companion is self.raster:
            array = self.raster
        elif isinstance(companion, xr.DataArray) and self.labelled:
            array = self._aligned(companion, name)
        elif (values := _unmasked(companion)).shape == self.raster.shape:
            array = xr.DataArray(values, dims=self.raster.dims)
        elif values.shape == self.level.shape:
            array = xr.DataArray(values, dims=self.dims[self.time :])
        else:
            raise ValueError(
                f"{name} has shape {values.shape}; the raster has {self.raster.shape}."
            )
        return array

    def _spread(self, array: xr.DataArray) -> xr.DataArray:
        absent = {dim: size for dim, size in self.raster.sizes.items() if dim not in array.dims}
        return array.expand_dims(absent).transpose(*self._piled_dims)

    def unpile(self, piled: NDArray[Any]) -> NDArray[Any]:
        """Undo `pile`, keeping any axes in front of the layer axis."""
        leading = piled.ndim - len(self.dims) - 1
        sizes = [self.raster.sizes[dim] for dim in self._piled_dims]
        order = [leading + self._piled_dims.index(dim) for dim in self.raster.dims]
        return piled.reshape(*piled.shape[:leading], *sizes).transpose(*range(leading), *order)

    def like_input(self, piled: NDArray[Any], name: str) -> Any:
        """Undo `pile`, and restore a DataArray's coordinates and units but not its packing."""
        values = self.unpile(piled)
        if self.series is not None:
            return labelled_like(self.series, values, name)
        return labelled_like(self.raster, values, name) if self.labelled else values

    @property
    def _piled_dims(self) -> tuple[Hashable, ...]:
        return (*(dim for dim in self.raster.dims if dim not in self.dims), *self.dims)

    def _aligned(self, companion: xr.DataArray, name: str) -> xr.DataArray:
        if (own := crs_of(companion)) and self.crs and disagree(own, self.crs):
            raise OffGrid(
                f"{name} is in {crs_name(own)}, and the raster in {crs_name(self.crs)}. "
                "Reproject it to the raster's grid first."
            )
        theirs, ours = horizontal_dims(companion) or (), horizontal_dims(self.raster) or ()
        renamed = {old: new for old, new in zip(theirs, ours, strict=False) if old != new}
        array = companion.reset_coords(drop=True).rename(renamed)
        array = array.squeeze([d for d in array.dims if d not in self.dims and array.sizes[d] == 1])
        for dim in array.dims:
            if dim in array.indexes and dim in self.raster.indexes:
                array = array.isel({dim: self._positions(array, dim, name)})
            if array.sizes[dim] != self.raster.sizes.get(dim):
                raise OffGrid(
                    f"{name} has sizes {dict(companion.sizes)}; "
                    f"the raster has {dict(self.raster.sizes)}."
                )
        return array

    def _positions(self, array: xr.DataArray, dim: Hashable, name: str) -> NDArray[Any]:
        wanted, present = self.raster.indexes[dim], array.indexes[dim]
        if wanted.equals(present):
            return np.arange(wanted.size)
        if {wanted.dtype.kind, present.dtype.kind} <= {*"iuf"} and wanted.size > 1:
            tolerance = _SAME_CELL * np.abs(np.diff(wanted.astype(float))).min()
            positions = present.get_indexer(wanted, method="nearest", tolerance=tolerance)
        else:
            positions = present.get_indexer(wanted)
        if (positions < 0).any():
            raise OffGrid(
                f"{name} is not on the raster's grid: it has no cell at "
                f"{dim} = {wanted[np.argmin(positions)]}. Resample it first."
            )
        return np.asarray(positions)


def level_through_time(level: Grid, times: Floats) -> Grid:
    """Stack a grid along a first axis, which is the last coordinate."""
    return Grid((times, *level.axes), (*(axis + 1 for axis in level.order), 0), level.geographic)


def _along_index(series: pd.Series) -> xr.DataArray:
    """An index of dates or numbers gives the positions. Any other merely labels the steps."""
    index, dim = series.index, str(series.index.name or "index")
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    if getattr(index, "tz", None) is not None:
        index = index.tz_convert(None)
    coords = {dim: index.to_numpy()} if index.dtype.kind in "iufmM" else {}
    is_real = series.dtype.kind in "iuf"
    values = series.to_numpy(np.float64, na_value=np.nan) if is_real else series.to_numpy()
    return xr.DataArray(values, coords, (dim,), series.name)


def _unmasked(values: Any) -> Any:
    if hasattr(values, "dask"):
        return getattr(values, "data", values)
    if np.ma.isMaskedArray(values):
        return np.where(np.ma.getmaskarray(values), np.nan, np.ma.getdata(values))
    return np.asarray(values)


def check_quantity(raster: xr.DataArray, name: str = "The raster") -> None:
    """Refuse a raster whose cells are not plain measurements."""
    if raster.ndim == 0 or raster.size == 0:
        raise ValueError(f"{name} has no cells to fill: its shape is {raster.shape}.")
    if not raster.chunks:
        check_fits(raster.shape)
    if raster.dtype.kind not in "iuf":
        raise ValueError(f"{name} must hold real numbers; it holds {raster.dtype}.")
    if mark := next((mark for mark in CATEGORICAL_MARKS if mark in raster.attrs), None):
        raise ValueError(
            f"{name} is categorical: it has {mark.replace('color_table', 'a palette')}. "
            "Class codes cannot be averaged; use a measured quantity instead."
        )
    # Read as they are stored, nodata values would pass for data.
    attrs = raster.attrs
    sentinels = [attrs[key] for key in ("_FillValue", "missing_value") if key in attrs]
    packed = (attrs.get("scale_factor", 1), attrs.get("add_offset", 0)) != (1, 0)
    if packed or any(raster.isin(sentinel).any() for sentinel in sentinels):
        raise ValueError(
            f"{name} still holds nodata or packed values. Open it with mask_and_scale=True."
        )


def _spanned_dims(
    raster: xr.DataArray, dims: Sequence[Hashable] | None, labelled: bool
) -> tuple[Hashable, ...]:
    if dims is not None:
        return _named_dims(raster, dims, "dims")
    return field_dims(raster) if labelled or raster.ndim > 2 else raster.dims


def _named_dims(
    raster: xr.DataArray, dims: Sequence[Hashable], option: str
) -> tuple[Hashable, ...]:
    wanted = [dims] if isinstance(dims, str | int) else list(dims)
    named = tuple(
        dim for axis, dim in enumerate(raster.dims) if {dim, axis, axis - raster.ndim} & {*wanted}
    )
    if len(named) != len(wanted) or len(named) not in (1, 2):
        count = "one or two" if option == "dims" else "one"
        raise ValueError(f"{option} must be {count} of {raster.dims}; got {tuple(wanted)}.")
    return named
