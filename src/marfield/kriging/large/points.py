"""Scattered data and targets, shared among compact parts."""

from dataclasses import dataclass

import numpy as np

from marfield._core.arrays import Floats, Ints
from marfield.domain.sphere import on_sphere
from marfield.domain.tiles import split_into_tiles
from marfield.kriging.large.parts import PART_SIDE, Piece
from marfield.kriging.point_data import PointData

PART_POINTS = PART_SIDE**2
_BATCH = 2**19  # Rows that are converted at a time.


@dataclass(frozen=True, eq=False)
class SplitPoints:
    """Each of `parts` lists rows of the data, then those of the targets as if they followed."""

    data: PointData
    noise: Floats | None  # For each row.
    targets: Floats
    parts: list[Ints]

    @classmethod
    def of(cls, data: PointData, noise: Floats | None, targets: Floats) -> SplitPoints:
        """Every row of the data must have a value."""
        count, origin = len(data.points), data.points[0]
        # Single precision is enough to draw borders, at half the memory.
        coords = np.empty((count + len(targets), 2 + data.geographic), dtype=np.float32)
        for points, out in ((data.points, coords[:count]), (targets, coords[count:])):
            for start in range(0, len(points), _BATCH):
                some = points[start : start + _BATCH]
                out[start : start + _BATCH] = on_sphere(some) if data.geographic else some - origin
        return cls(data, noise, targets, split_into_tiles(coords, PART_POINTS, None))  # type: ignore[arg-type]

    def target_rows(self, part: int) -> Ints:
        rows = self.parts[part] - len(self.data.points)
        return rows[rows >= 0]

    def piece(self, part: int) -> Piece:
        rows = self.parts[part][self.parts[part] < len(self.data.points)]
        noise = {} if self.noise is None else {"noise": self.noise[rows]}
        return noise | {
            "coords": self.data.points[rows],
            "values": self.data.values[rows],
            "rows": rows,
            "targets": self.targets[self.target_rows(part)],
        }
