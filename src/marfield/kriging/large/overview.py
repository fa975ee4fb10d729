"""A picture of a raster on Dask, from every so many of its cells."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from marfield._core.arrays import Floats
from marfield.kriging.display.raster_layout import RasterLayout
from marfield.kriging.display.scene import Scene, checked_layer
from marfield.kriging.layers import Layers

_MOST_PIXELS = 1200  # Along one side.


@dataclass(frozen=True, eq=False)
class Overview:
    layers: Layers
    first: int = 0  # The layer that is drawn unless another is named.

    @property
    def name(self) -> str:
        return RasterLayout(self.layers, np.empty(0, dtype=np.bool_)).name

    def like_data(self, flat: Floats, name: str) -> Any:
        raise ValueError("The data of a raster on Dask are not kept. Load it first.")

    def scene(self, layer: int | None) -> Scene:
        """Each time step counts as a layer."""
        raster, dims = self.layers.raster, self.layers.dims[self.layers.time :]
        stacked = [dim for dim in raster.transpose(..., *self.layers.dims).dims if dim not in dims]
        sizes = [raster.sizes[dim] for dim in stacked]
        index = self.first if layer is None else checked_layer(layer, int(np.prod(sizes)))
        chosen: dict[Any, Any] = dict(zip(stacked, np.unravel_index(index, sizes), strict=True))
        if len(dims) == 2:
            chosen |= {
                dim: slice(None, None, -(-raster.sizes[dim] // _MOST_PIXELS)) for dim in dims
            }

        def thinned(values: Any) -> xr.DataArray:
            return xr.DataArray(values, raster.coords, raster.dims).isel(chosen).compute()

        seen = replace(
            Layers.of(raster.isel(chosen).compute(), dims), labelled=self.layers.labelled
        )
        scene = RasterLayout(seen, seen.raster.notnull().to_numpy()).scene(0)
        return replace(scene, pick=lambda values: scene.pick(thinned(values).to_numpy()))
