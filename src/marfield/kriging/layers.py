"""A user's raster as a pile of plain layers on one grid, and the way back."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from marfield.domain.grid import Grid
from marfield.kriging.capacity import check_fits
from marfield.kriging.georeference import field_dims, grid_of, horizontal_dims

CATEGORICAL_MARKS = ("flag_values", "flag_masks", "flag_meanings", "color_table")
_SAME_CELL = 0.05  # Of a step: how far apart two files may put one cell.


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
    """

    raster: xr.DataArray
    dims: tuple[Hashable, ...]
    grid: Grid
    labelled: bool

    @classmethod
    def of(cls, raster: ArrayLike | xr.DataArray, dims: Sequence[Hashable] | None) -> "Layers":
        """Check a raster, and find its grid. `dims` are names or axis numbers."""
        if isinstance(raster, xr.Dataset):
            raise ValueError(f"Pass one variable of the Dataset: {', '.join(map(str, raster))}.")
        labelled = isinstance(raster, xr.DataArray)
        array = raster if isinstance(raster, xr.DataArray) else xr.DataArray(_unmasked(raster))
        _check_quantity(array)
        if dims is not None:
            spanned = _named_dims(array, dims)
        elif labelled or array.ndim > 2:
            spanned = field_dims(array)
        else:
            spanned = array.dims
        return cls(array, spanned, grid_of(array, spanned), labelled)

    def pile(self, companion: ArrayLike | xr.DataArray, name: str) -> NDArray[Any]:
        """Lay the raster, or an array on its cells, out as (layer, *grid.shape).

        A DataArray is matched by its coordinates, and a plain array by its shape.
        """
        if companion is self.raster:
            array = self.raster
        elif isinstance(companion, xr.DataArray) and self.labelled:
            array = self._aligned(companion, name)
        elif (values := _unmasked(companion)).shape in (self.raster.shape, self.grid.shape):
            dims = self.dims if values.shape == self.grid.shape else self.raster.dims
            array = xr.DataArray(values, dims=dims)
        else:
            raise ValueError(
                f"{name} has shape {values.shape}; the raster has {self.raster.shape}."
            )
        absent = {dim: size for dim, size in self.raster.sizes.items() if dim not in array.dims}
        spread = array.expand_dims(absent).transpose(*self._piled_dims)
        return spread.to_numpy().reshape(-1, *self.grid.shape)

    def unpile(self, piled: NDArray[Any]) -> NDArray[Any]:
        """Undo `pile`, keeping any axes in front of the layer axis."""
        leading = piled.ndim - len(self.dims) - 1
        sizes = [self.raster.sizes[dim] for dim in self._piled_dims]
        order = [leading + self._piled_dims.index(dim) for dim in self.raster.dims]
        return piled.reshape(*piled.shape[:leading], *sizes).transpose(*range(leading), *order)

    def like_input(self, piled: NDArray[Any], name: str) -> Any:
        """Undo `pile`, and restore a DataArray's coordinates and units but not its packing."""
        values = self.unpile(piled)
        if not self.labelled:
            return values
        kept = ("grid_mapping",) if values.dtype == bool else ("grid_mapping", "units")
        attrs = {key: self.raster.attrs[key] for key in kept if key in self.raster.attrs}
        array = xr.DataArray(values, self.raster.coords, self.raster.dims, name, attrs)
        if "grid_mapping" in self.raster.encoding:
            array.encoding["grid_mapping"] = self.raster.encoding["grid_mapping"]
        return array

    @property
    def _piled_dims(self) -> tuple[Hashable, ...]:
        return (*(dim for dim in self.raster.dims if dim not in self.dims), *self.dims)

    def _aligned(self, companion: xr.DataArray, name: str) -> xr.DataArray:
        theirs, ours = horizontal_dims(companion) or (), horizontal_dims(self.raster) or ()
        renamed = {old: new for old, new in zip(theirs, ours, strict=False) if old != new}
        array = companion.reset_coords(drop=True).rename(renamed)
        array = array.squeeze([d for d in array.dims if d not in self.dims and array.sizes[d] == 1])
        for dim in array.dims:
            if dim in array.indexes and dim in self.raster.indexes:
                array = array.isel({dim: self._positions(array, dim, name)})
            if array.sizes[dim] != self.raster.sizes.get(dim):
                raise ValueError(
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
            raise ValueError(
                f"{name} is not on the raster's grid: it has no cell at "
                f"{dim} = {wanted[np.argmin(positions)]}. Resample it first."
            )
        return np.asarray(positions)


def _unmasked(values: ArrayLike | xr.DataArray) -> NDArray[Any]:
    if np.ma.isMaskedArray(values):
        return np.where(np.ma.getmaskarray(values), np.nan, np.ma.getdata(values))
    return np.asarray(values)


def _check_quantity(raster: xr.DataArray) -> None:
    if raster.ndim == 0 or raster.size == 0:
        raise ValueError(f"The raster has no cells to fill: its shape is {raster.shape}.")
    check_fits(raster.shape)
    if raster.dtype.kind not in "iuf":
        raise ValueError(f"The raster must hold real numbers; it holds {raster.dtype}.")
    if mark := next((mark for mark in CATEGORICAL_MARKS if mark in raster.attrs), None):
        raise ValueError(
            f"The raster is categorical: it has {mark.replace('color_table', 'a palette')}. "
            "Class codes cannot be averaged; fill a measured quantity instead."
        )
    # Read as they are stored, nodata values would pass for data.
    attrs = raster.attrs
    sentinels = [attrs[key] for key in ("_FillValue", "missing_value") if key in attrs]
    packed = (attrs.get("scale_factor", 1), attrs.get("add_offset", 0)) != (1, 0)
    if packed or any(raster.isin(sentinel).any() for sentinel in sentinels):
        raise ValueError(
            "The raster still holds nodata or packed values. Open it with mask_and_scale=True."
        )


def _named_dims(raster: xr.DataArray, dims: Sequence[Hashable]) -> tuple[Hashable, ...]:
    wanted = [dims] if isinstance(dims, str | int) else list(dims)
    named = tuple(
        dim for axis, dim in enumerate(raster.dims) if {dim, axis, axis - raster.ndim} & {*wanted}
    )
    if len(named) != len(wanted) or len(named) not in (1, 2):
        raise ValueError(f"dims must be one or two of {raster.dims}; got {tuple(wanted)}.")
    return named
