"""Where scattered data and their targets lie."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from marfield._core.arrays import Floats
from marfield.domain.grid import Grid
from marfield.kriging.crs import disagree, reprojected
from marfield.kriging.display.scene import Scene, checked_layer
from marfield.kriging.labelled import labelled_like
from marfield.kriging.point_data import PointData
from marfield.kriging.targets import Targets
from marfield.kriging.times import as_dates

_FEWEST_SHOWN = 5


class _Cut(NamedTuple):
    """The coordinates, the data and the targets that one picture shows."""

    axes: list[int]
    data: Any = slice(None)
    targets: Any = slice(None)
    label: str = ""


@dataclass(frozen=True, eq=False)
class PointLayout:
    data: PointData
    targets: Targets

    @property
    def name(self) -> str:
        return str(getattr(self.data.column, "name", None) or "")

    def like_data(self, flat: Floats, name: str) -> Any:
        every = np.full(self.data.values.size, np.nan)
        every[self.data.present] = flat
        return labelled_like(self.data.column, every, name)

    def scene(self, layer: int | None) -> Scene:
        data, targets = self.data, self.targets
        points, there = data.points[data.present], targets.points
        if points.shape[1] > 3 or not there.size:
            raise ValueError("A picture needs targets, and at most three coordinates.")
        names = [*map(str, data.names or (("lon", "lat", "z") if data.geographic else "xyz"))]
        names[data.dimension :] = [str(data.time_name or "time")] * data.time
        cut = self._cut(points, layer)
        data_at: Any = points[cut.data][:, cut.axes]
        where: Any = there[cut.targets][:, cut.axes]
        geographic, names = data.geographic, [names[axis] for axis in cut.axes]
        if len(names) == 1 and data.has_dates:
            data_at, where = as_dates(data_at), as_dates(where)
        elif len(names) == 2 and targets.grid is not None:
            where = _level(targets.grid)
            if disagree(targets.crs, data.crs):
                data_at = reprojected(data_at, data.crs, targets.crs)
                geographic, names = where.geographic, ["x", "y"]
        shape = where.shape if isinstance(where, Grid) else (-1,)
        return Scene(
            title=f"{self.name} {cut.label}".strip(),
            units=str(getattr(data.column, "attrs", {}).get("units", "")),
            axis_names=tuple(names),
            geographic=geographic,
            data_at=data_at,
            data=data.values[data.present][cut.data],
            targets=where,
            pick=lambda whole: np.ravel(whole)[cut.targets].reshape(shape),
        )

    def _cut(self, points: Floats, layer: int | None) -> _Cut:
        """With a third coordinate, cut out one time or depth: by default the middle one."""
        there, is_grid = self.targets.points, self.targets.grid is not None
        if points.shape[1] < 3:
            checked_layer(layer or 0, 1)
            return _Cut([0, 1][: points.shape[1]])
        levels = np.unique(there[:, 2])
        if not is_grid and 3 * len(places := np.unique(there[:, :2], axis=0)) < levels.size:
            # Few places at many times are best seen as a series, and the layers are the places.
            x, y = place = places[checked_layer(layer or 0, len(places))]
            near, chosen = ((each[:, :2] == place).all(axis=1) for each in (points, there))
            return _Cut([2], near, chosen, f"at {x:g}, {y:g}")
        if not is_grid and layer is None and 3 * levels.size > len(there):
            return _Cut([0, 1])  # No level holds enough targets for a map.
        level = levels[checked_layer(levels.size // 2 if layer is None else layer, levels.size)]
        apart = np.abs(points[:, 2] - level)
        reach = np.diff(levels).min() / 2 if levels.size > 1 else 0.0
        if np.sum(apart <= reach) < _FEWEST_SHOWN:
            reach = np.sort(apart)[:_FEWEST_SHOWN].max()
        when = (
            np.datetime_as_string(as_dates(level), "auto") if self.data.has_dates else f"{level:g}"
        )
        return _Cut([0, 1], apart <= reach, there[:, 2] == level, f"at {when}")


def _level(grid: Grid) -> Grid:
    """Return the grid of the first two coordinates."""
    kept = sorted(grid.order[:2])
    order = tuple(kept.index(axis) for axis in grid.order[:2])
    return Grid(tuple(grid.axes[axis] for axis in kept), order, grid.geographic)
