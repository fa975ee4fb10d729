"""Linear functionals of a field, as weighted points."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from marfield._core.arrays import Floats, Ints, offsets, ranges


@dataclass(frozen=True, eq=False)
class Nodes:
    """Functional i is the sum of `weights` times the field at `points`, over `counts[i]` rows."""

    points: Floats
    weights: Floats
    counts: Ints

    @classmethod
    def at_points(cls, points: Floats) -> Nodes:
        return cls(points, np.ones(len(points)), np.ones(len(points), dtype=np.int64))

    @classmethod
    def of_matrix(cls, points: Floats, matrix: sparse.csr_array) -> Nodes:
        counts = np.diff(matrix.indptr).astype(np.int64)
        return cls(points.take(matrix.indices, axis=0), matrix.data, counts)

    @classmethod
    def averaging(cls, points: Floats, measure: Floats, owner: Ints, count: int) -> Nodes:
        """Make each owner's mean, from nodes in any order and what each one stands for."""
        order = np.argsort(owner, kind="stable")
        weights = measure / np.bincount(owner, measure, count)[owner]
        return cls(points.take(order, axis=0), weights[order], np.bincount(owner, minlength=count))

    @classmethod
    def joined(cls, parts: Sequence[Nodes]) -> Nodes:
        if len(parts) == 1:
            return parts[0]
        return cls(
            np.concatenate([part.points for part in parts]),
            np.concatenate([part.weights for part in parts]),
            np.concatenate([part.counts for part in parts]),
        )

    def __len__(self) -> int:
        return self.counts.size

    @cached_property
    def owner(self) -> Ints:
        return np.repeat(np.arange(len(self)), self.counts)

    def take(self, index: Ints) -> Nodes:
        rows = ranges(offsets(self.counts)[index], self.counts[index])
        return Nodes(self.points.take(rows, axis=0), self.weights[rows], self.counts[index])

    def apply(self, field: Floats) -> Floats:
        """Return each functional of a field that is given at the nodes."""
        return _sums(self.owner, self.weights * field, len(self))

    def apply_over_gaps(self, field: Floats) -> Floats:
        """Let NaN stand for the mean of a functional's other nodes, unless it has most weight."""
        is_known, mass = ~np.isnan(field), np.abs(self.weights)
        known, whole, total = (
            _sums(self.owner, mass * each, len(self))
            for each in (is_known, 1.0, np.nan_to_num(field))
        )
        usual = np.where(known >= whole / 2, total / np.maximum(known, 1e-300), np.nan)
        return self.apply(np.where(is_known, field, usual[self.owner]))

    def matrix(self, column: Ints, width: int) -> sparse.csr_array:
        """Return a row for each functional, given the column of each node."""
        return sparse.csr_array((self.weights, (self.owner, column)), shape=(len(self), width))

    def centres(self) -> Floats:
        return _means(self.points, np.abs(self.weights), self.owner, len(self))

    def bounds(self) -> tuple[Floats, Floats]:
        first = offsets(self.counts)[:-1]
        return np.minimum.reduceat(self.points, first), np.maximum.reduceat(self.points, first)

    def thinned(self, halvings: int) -> Nodes:
        """Merge near nodes, so that each functional has about ``2**halvings`` at most."""
        is_large = self.counts > 1 << halvings
        if not is_large.any():
            return self
        small, large = np.flatnonzero(~is_large), np.flatnonzero(is_large)
        both = Nodes.joined([self.take(small), self.take(large)._merged(halvings)])
        return both.take(np.argsort(np.append(small, large)))

    def _merged(self, halvings: int) -> Nodes:
        mass, count = np.abs(self.weights), 2 * len(self)
        part = whole = 2 * self.owner + (self.weights < 0)
        for level in range(halvings):
            offset, spread = _about_centres(self.points, mass, part, count << level)
            widest = (spread * (1 + 1e-6 * np.arange(spread.shape[1]))).argmax(axis=1)[part]
            along = np.take_along_axis(offset, widest[:, None], axis=1)[:, 0]
            part = 2 * part + (along > 1e-6 * spread[part, widest])
        used = np.flatnonzero(np.bincount(part))
        points = _means(self.points, mass, part, used[-1] + 1)[used]
        weights, group = _sums(part, self.weights, 0)[used], used >> halvings
        # Merging draws the nodes together. Stretching them back keeps their second moments.
        offset, spread = _about_centres(points, np.abs(weights), group, count)
        wanted = _about_centres(self.points, mass, whole, count)[1]
        stretch = np.minimum(wanted, 1.2 * spread) / (spread + 1e-300)
        points += offset * (stretch[group] - 1)
        return Nodes(points, weights, np.bincount(group // 2, minlength=len(self)))


def _sums(group: Ints, values: Floats, count: int) -> Floats:
    return np.bincount(group, values, count).astype(np.float64, copy=False)


def _means(points: Floats, mass: Floats, group: Ints, count: int) -> Floats:
    sums = np.column_stack([_sums(group, mass * axis, count) for axis in points.T])
    return sums / np.maximum(_sums(group, mass, count), 1e-300)[:, None]


def _about_centres(points: Floats, mass: Floats, group: Ints, count: int) -> tuple[Floats, Floats]:
    """Return each point's offset from its group's centre, and each group's deviations."""
    offset = points - _means(points, mass, group, count).take(group, axis=0)
    return offset, np.sqrt(_means(offset**2, mass, group, count))
