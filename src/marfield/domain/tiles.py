"""Tiles with graded halos, which make the cost linear and bound the memory."""

from collections.abc import Callable

import numpy as np

from marfield._core.arrays import Floats, Ints
from marfield.domain.levels import scattered_levels

_LEAST_REACH = 10.0  # In spacings.


def split_into_tiles(coords: Floats, size: int, grain: Floats | None) -> list[Ints]:
    """Share points among compact tiles of at most about `size`, cut at multiples of `grain`."""
    tiles, waiting = [], [np.arange(len(coords))]
    while waiting:
        members = waiting.pop()
        count = -(-members.size // size)
        if count == 1:
            tiles.append(members)
            continue
        columns = [column[members] for column in coords.T]
        axis = int(np.argmax([np.ptp(column) for column in columns]))
        along, share = columns[axis], members.size * (count // 2) // count
        cut = np.partition(along, share)[share]
        if grain is not None:
            cut = np.rint(cut / grain[axis]) * grain[axis]
        is_low = along < cut
        if not members.size / 8 < is_low.sum() < members.size * 7 / 8:
            is_low[:] = False
            is_low[np.argsort(along, kind="stable")[:share]] = True
        waiting += [members[~is_low], members[is_low]]
    return tiles


class Halo:
    """Finds the points that inform a tile: all that are near, and ever fewer farther out.

    Thinning to a spacing leaves an error in the average of a patch as wide as its distance. A
    point is kept while that error would exceed `precision` times the variogram at that distance.
    `variogram` and `correlation` take distances.
    """

    def __init__(
        self,
        coords: Floats,
        noise: float,
        variogram: Callable[[Floats], Floats],
        correlation: Callable[[Floats], Floats],
        precision: float,
        widening: float,
    ) -> None:
        self.spacing = scattered_levels(coords).spacing
        sizes, level, counts = np.unique(self.spacing, return_inverse=True, return_counts=True)
        coarser = np.cumsum(counts[::-1])[::-1]
        # Close pairs are few. They are kept as far out as the typical point.
        typical = sizes[np.searchsorted(np.cumsum(counts), 0.2 * len(coords))]
        spacings = np.maximum(sizes, typical)[:, None]
        distance = spacings * 2.0 ** np.arange(0, 14, 0.125)
        patches = np.exp(np.interp(np.log(distance), np.log(sizes), np.log(coarser)))
        error = (noise + variogram(spacings)) * patches / coarser[:, None]
        matters = error * correlation(distance / 3) ** 2 > precision**2 * variogram(distance)
        # Coarse points are few, and they carry the rims of wide gaps, so they reach farther.
        graded = spacings * np.minimum(np.sqrt(spacings / typical), 2.5)
        is_felt = correlation(distance / (3 * widening)) > precision**2
        matters |= distance <= widening * _LEAST_REACH * np.where(is_felt, graded, typical)
        reach = np.where(matters, distance, 0.0).max(axis=1)
        self.least_reach = float(reach[np.searchsorted(sizes, typical)])
        self._coords, self._reach = coords, np.maximum(reach, self.least_reach)[level]
        # Points of the least reach are found through a sorted axis, the rest by a scan.
        self._far = np.flatnonzero(self._reach > 4 * self.least_reach)
        near = np.flatnonzero(self._reach <= 4 * self.least_reach)
        self._near = near[np.argsort(coords[near, 0])]
        self._near_along = coords[self._near, 0]

    def around(self, low: Floats, high: Floats) -> Ints:
        """Return the points within their reach of a box, those inside it included."""
        margin = 4 * self.least_reach
        start, stop = np.searchsorted(self._near_along, [low[0] - margin, high[0] + margin])
        candidates = np.concatenate([self._far, self._near[start:stop]])
        gaps = squared_gaps(self._coords.take(candidates, axis=0), low, high)
        return np.sort(candidates[gaps <= self._reach[candidates] ** 2])


def bounds(coords: Floats | Ints) -> tuple[Floats, Floats]:
    return np.array([c.min() for c in coords.T]), np.array([c.max() for c in coords.T])


def squared_gaps(coords: Floats, low: Floats, high: Floats) -> Floats:
    """Return each point's squared distance to a box."""
    squares = np.zeros(len(coords))
    for column, start, stop in zip(coords.T, low, high, strict=True):
        squares += (column - column.clip(start, stop)) ** 2
    return squares
