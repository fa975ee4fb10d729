"""Tiles with graded halos, which make the cost linear and bound the memory."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy  # It loads ndimage, which is slow, only on first use.

from marfield._core.arrays import Bools, Floats, Ints
from marfield.domain.links import search_tree

Box = tuple[Floats, Floats]

_STAND_IN = 0.75  # How far a datum may lie from a missing cell, in that cell's spacings.
_SURE_REACH, _LEAST_REACH = 3.0, 10.0  # In spacings.
_GAP_REACH = 40.0  # A squared distance, in units of a point's spacing times a target's depth.
_BOXES_PER_DEPTH = 8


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


def stand_in_spacing(cells: Ints, spacing: Floats, observed: Ints, steps: Floats) -> Floats:
    """Rank the data of a lattice, where each also stands in for the missing cells nearest to it."""
    row, column = (cells - bounds(cells)[0]).T
    datum = np.full((row.max() + 1, column.max() + 1), -1)
    datum[row[observed], column[observed]] = np.arange(observed.size)
    distance, nearest = scipy.ndimage.distance_transform_edt(datum < 0, steps, return_indices=True)
    near = np.flatnonzero(distance[row, column] <= _STAND_IN * spacing)
    ranked = np.zeros(observed.size)
    np.maximum.at(ranked, datum[tuple(nearest[:, row[near], column[near]])], spacing[near])
    return ranked


class Grading(NamedTuple):
    """How far points of each spacing inform: all that are near, and ever fewer farther out.

    Data between a point and a target screen it. So past its `sure` distance a point informs only
    targets that lie in gaps, and the deeper they lie, the more of its `reach` holds.
    """

    sizes: Floats  # The spacings that occur, rising from the typical one.
    sure: Floats
    reach: Floats
    widening: float

    @classmethod
    def of(
        cls,
        sizes: Floats,
        counts: Ints,
        noise: float,
        roughness: Callable[[Floats], Floats],
        correlation: Callable[[Floats], Floats],
        precision: float,
        widening: float,
    ) -> Grading:
        """Grade so many points of each spacing. `roughness` and `correlation` take distances.

        Thinning to a spacing leaves noise in the average of a patch as wide as its distance. A
        point is sure to be kept while that noise exceeds `precision` times the error of
        interpolating over that distance, whose variance is the `roughness`.
        """
        coarser = np.cumsum(counts[::-1])[::-1]
        # Close pairs are few. They are kept as far out as the typical point.
        common = int(np.searchsorted(np.cumsum(counts), 0.2 * coarser[0]))
        spacings, typical = sizes[common:, None], sizes[common]
        distance = spacings * 2.0 ** np.arange(0, 14, 0.125)
        patches = np.exp(np.interp(np.log(distance), np.log(sizes), np.log(coarser)))
        error = noise * patches / coarser[common:, None]
        matters = error * correlation(distance / 3) ** 2 > precision**2 * roughness(distance)
        is_felt = correlation(distance / (3 * widening)) > (precision / 3) ** 2

        def farthest(lengths: Floats) -> Floats:
            kept = matters | (distance <= widening * np.where(is_felt, lengths, lengths[0]))
            reach = np.where(kept, distance, 0.0).max(axis=1)
            return np.asarray(np.maximum(reach, reach[0]))

        # Coarse points are few, and they carry the rims of wide gaps, so they reach farther.
        graded = spacings * np.minimum(np.sqrt(spacings / typical), 2.5)
        sure, reach = farthest(_SURE_REACH * spacings), farthest(_LEAST_REACH * graded)
        return cls(spacings[:, 0], sure, reach, widening)

    @property
    def typical(self) -> float:
        return float(self.sizes[0])

    def reach_of(self, spacing: Floats) -> Floats:
        return self._at(spacing, self.reach)

    def informs(self, coords: Floats, spacing: Floats, box: Box, gaps: list[Gap]) -> Bools:
        """Tell which of the points within their reach of a tile's box are not screened from it."""
        kept = squared_gaps(coords, *box) <= self._at(spacing, self.sure) ** 2
        for low, high, depth in gaps:
            rest = np.flatnonzero(~kept)
            squares = squared_gaps(coords.take(rest, axis=0), low, high)
            kept[rest] = squares <= _GAP_REACH * self.widening**2 * depth * spacing[rest]
        return kept

    def _at(self, spacing: Floats, distances: Floats) -> Floats:
        return np.asarray(np.interp(spacing, np.append(0.0, self.sizes), np.append(0.0, distances)))


class Gap(NamedTuple):
    """A box of targets, and the farthest that one of them lies from the data."""

    low: Floats
    high: Floats
    depth: float


def find_gaps(targets: Floats, data: Floats, least_depth: float) -> list[Gap]:
    """Cover with a few boxes the targets that lie deeper than this, the deepest first."""
    if not (targets.size and data.size):
        return []
    depth = search_tree(data).query(targets, eps=0.2)[0]
    octave = np.ceil(np.log2(np.maximum(depth / least_depth, 1.0)))
    gaps = []
    for level in np.unique(octave[octave > 0])[::-1]:
        deep, depths = targets[octave == level], depth[octave == level]
        count = min(np.ptp(deep, axis=0).max() / depths.max() + 1, _BOXES_PER_DEPTH)
        for part in split_into_tiles(deep, int(len(deep) / count) + 1, None):
            gaps.append(Gap(*bounds(deep[part]), depths[part].max()))
    return gaps


class Halo:
    """Finds the points that inform a tile, each of which has a reach of its own."""

    def __init__(self, coords: Floats, reach: Floats) -> None:
        self._coords, self._reach = coords, reach
        # Points of like reach are found through a sorted axis.
        kind = np.frexp(reach)[1] // 2
        self._groups = []
        for members in (np.flatnonzero(kind == each) for each in np.unique(kind)):
            members = members[np.argsort(coords[members, 0], kind="stable")]
            self._groups.append((members, coords[members, 0], reach[members].max()))

    def around(self, low: Floats, high: Floats) -> Ints:
        """Return the points within their reach of a box, those inside it included."""
        strips = [np.empty(0, dtype=np.int64)]
        for members, along, margin in self._groups:
            start = np.searchsorted(along, low[0] - margin)
            strips.append(members[start : np.searchsorted(along, high[0] + margin, "right")])
        candidates = np.concatenate(strips)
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
