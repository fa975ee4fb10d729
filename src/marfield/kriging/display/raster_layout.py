"""Where the cells of a filled raster lie."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from marfield._core.arrays import Bools, Floats
from marfield.kriging.display.scene import Scene, checked_layer
from marfield.kriging.labels import layer_labels
from marfield.kriging.layers import Layers


@dataclass(frozen=True, eq=False)
class RasterLayout:
    layers: Layers
    observed: Bools  # (layer, *grid.shape)

    @property
    def name(self) -> str:
        return str(self.layers.raster.attrs.get("long_name") or self.layers.raster.name or "")

    def like_data(self, flat: Floats, name: str) -> Any:
        piled = np.full(self.observed.shape, np.nan)
        piled[self.observed] = flat
        return self.layers.like_input(piled, name)

    def scene(self, layer: int | None) -> Scene:
        """Each time step counts as a layer. The default is the first that has data."""
        layers, level, raster = self.layers, self.layers.level, self.layers.raster
        has_data = self.observed.reshape(-1, np.prod(level.shape)).any(axis=1)
        index = int(has_data.argmax()) if layer is None else checked_layer(layer, has_data.size)

        def pick(values: Any) -> Floats:
            return np.asarray(layers.pile(values, "A map").reshape(-1, *level.shape)[index])

        dims = layers.dims[layers.time :]
        label = layer_labels(raster.transpose(..., *layers.dims), dims)[index]
        names = [dims[axis] if layers.labelled else f"axis {axis}" for axis in level.order]
        where: Any = level
        if len(dims) == 1:
            steps = raster[dims[0]].to_numpy()
            where = (steps if steps.dtype.kind == "M" else level.axes[0])[:, None]
        return Scene(
            title=f"{self.name} {label}".strip(),
            units=str(raster.attrs.get("units", "")),
            axis_names=tuple(map(str, names)),
            geographic=level.geographic,
            data_at=where,
            data=pick(raster),
            targets=where,
            pick=pick,
        )
