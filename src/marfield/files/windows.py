"""Rasters that stay in their files, and are read a window at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from marfield._core.arrays import Floats
from marfield.files.sentinels import blanked
from marfield.kriging.capacity import check_fits
from marfield.kriging.georeference import horizontal_dims
from marfield.kriging.large.parts import PART_SIDE

Window = tuple[slice, ...]

_MOST_CELLS, _LONGEST_SIDE = 2**34, 2**22
_WINDOW_CELLS, _MOST_WINDOWS = 2**21, 2**20


def check_claim(shape: tuple[int, ...]) -> None:
    """Refuse a header whose coordinates alone, or whose list of windows, would exhaust memory."""
    if math.prod(shape) > _MOST_CELLS or max(shape, default=0) > _LONGEST_SIDE:
        check_fits(shape)


def blank(shape: tuple[int, ...]) -> NDArray[Any]:
    """Return an array to hang labels on. Its cells have no bytes, however often it is copied."""
    return np.empty(shape, dtype=[])


@dataclass(frozen=True, eq=False)
class FileArray:
    """Looks like an array to Dask. Any worker that can see the file can index it."""

    read: Callable[[Window], Floats]
    shape: tuple[int, ...]
    nodata: tuple[float, ...] = ()
    dtype = np.dtype(np.float64)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, window: Window) -> Floats:
        return blanked(np.asarray(self.read(window), dtype=np.float64), self.nodata)


@dataclass(frozen=True, eq=False)
class StoredRaster:
    """A raster's labels, on a `blank`, and its cells. The file unpacks a `block` at a time."""

    labels: xr.DataArray
    cells: FileArray
    block: tuple[int, ...]

    @classmethod
    def in_memory(cls, raster: xr.DataArray) -> StoredRaster:
        values = raster.to_numpy()
        return cls(raster, FileArray(values.__getitem__, values.shape), (1,) * values.ndim)

    def with_nodata(self, nodata: tuple[float, ...]) -> StoredRaster:
        return replace(self, cells=replace(self.cells, nodata=nodata))

    @property
    def block_cells(self) -> int:
        return math.prod(self.block)

    def loaded(self) -> xr.DataArray:
        check_fits(self.cells.shape)
        return self._holding(self.cells[tuple(slice(0, size) for size in self.cells.shape)])

    def lazy(self) -> xr.DataArray:
        """Return it on Dask, in windows that hold whole parts and, if they can, whole blocks."""
        import dask.array

        # Without a known x and y, the last two axes are the likeliest to span a layer.
        dims, grain = horizontal_dims(self.labels) or self.labels.dims[-2:], PART_SIDE
        spanned = [self.labels.get_axis_num(dim) for dim in dims]
        window = np.ones(self.cells.ndim, dtype=np.int64)
        window[spanned] = -(-np.maximum(self.block, 4 * grain)[spanned] // grain) * grain
        while window.prod() > _WINDOW_CELLS and window.max() > grain:
            # Halve the side that then cuts the fewest blocks.
            axis = np.argmax(np.where(window > grain, window / self.block, 0))
            window[axis] = -(-window[axis] // (2 * grain)) * grain
        if np.prod(-(-np.array(self.cells.shape) // window)) > _MOST_WINDOWS:
            raise ValueError(
                f"A raster of shape {self.cells.shape} has too many layers: it would be read in "
                f"over {_MOST_WINDOWS:,} windows. Split it."
            )
        values = dask.array.from_array(
            self.cells,
            tuple(window.tolist()),
            name=False,
            fancy=False,
            meta=np.empty(0),
            inline_array=True,
        )
        return self._holding(values)

    def _holding(self, values: Any) -> xr.DataArray:
        return self.labels.copy(deep=False, data=values)
