"""Where the largest source and the targets of a fusion lie."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from marfield._core.arrays import Floats
from marfield.kriging.crs import disagree
from marfield.kriging.display.scene import Scene, checked_layer
from marfield.kriging.fusion.assembly import Assembly


@dataclass(frozen=True, eq=False)
class FusionLayout:
    assembly: Assembly

    @property
    def name(self) -> str:
        return ", ".join(str(source.name) for source in self.assembly.sources)

    def like_data(self, flat: Floats, name: str) -> Any:
        return flat

    def scene(self, layer: int | None) -> Scene:
        checked_layer(layer or 0, 1)
        setting, pieces = self.assembly.setting, self.assembly.pieces
        targets, space = setting.targets, setting.space
        if space.dimension > 2:
            raise ValueError("A picture of a fusion needs a series or a map.")
        index = max(range(len(pieces)), key=lambda index: pieces[index].rows.size)
        source, piece = self.assembly.sources[index], pieces[index]
        data_at: Any = piece.first_nodes.centres()
        data = source.values[piece.rows]
        where: Any = targets.points
        if space.dimension == 2:
            if source.grid and not source.is_loose:
                data_at, data = source.grid, source.values.reshape(source.grid.shape)
            if targets.grid and not disagree(targets.crs, setting.crs):
                where = targets.grid
        shape = (-1,) if where is targets.points else targets.shape
        return Scene(
            title=self.name,
            units=str(getattr(targets.template, "attrs", {}).get("units", "")),
            axis_names=(("lon", "lat") if space.geographic else ("x", "y"))[: space.dimension],
            geographic=space.geographic,
            data_at=data_at,
            data=data,
            targets=where,
            pick=lambda whole: np.reshape(np.asarray(whole), shape),
        )
