"""The data ranked from coarse to fine, and the groups that are drawn from that ranking."""

from functools import cached_property

import numpy as np
from scipy.spatial import cKDTree

from marfield._core.arrays import Floats, Ints
from marfield.domain.levels import scattered_levels
from marfield.domain.links import search_tree
from marfield.kriging.fitting.groups import Groups
from marfield.kriging.problem import Problem

WHOLE = 300  # Up to this many data form one group, whose likelihood is exact.
_FIRST, _SCORED, _GIVEN = 96, 16, 40
_NEAREST, _PER_COARSER = 24, 8  # The data from which a hidden one is predicted.
_MOST_GAPS_PER_DATUM = 4


class Strata:
    """Each stratum doubles the data, and every run of strata from the first covers them evenly."""

    def __init__(self, problem: Problem, metric: Floats) -> None:
        self._problem, self._metric = problem, metric
        self.points = problem.sites.points.take(problem.datum_site, axis=0)
        self._origin = self.points[0]
        self._unit = float(np.ptp((self.points - self._origin) @ metric.T, axis=0).max()) or 1.0
        self._coords = self._mapped(self.points)
        count = len(self.points)
        levels = scattered_levels(self._coords)
        self._ends = [count]
        while self._ends[0] > (WHOLE if len(self._ends) == 1 else _FIRST):
            self._ends.insert(0, self._ends[0] // 2)
        by_level = np.argsort(levels.level[levels.curve] + np.random.default_rng(0).random(count))
        # Within a stratum the order is the curve's, so that runs of it are compact.
        self._ranked = levels.curve[
            np.concatenate([np.sort(part) for part in np.split(by_level, self._ends[:-1])])
        ]
        self._trees = [search_tree(self._coords[self._ranked[:end]]) for end in self._ends]

    def _mapped(self, points: Floats) -> Floats:
        # Rounding breaks ties alike in any units.
        mapped: Floats = (points - self._origin) @ self._metric.T / self._unit
        return mapped.round(10)

    @cached_property
    def spacing(self) -> float:
        """The typical distance from a datum to the nearest at another position."""
        sample = slice(None, None, len(self.points) // 2000 + 1)
        near = _nearest(self._trees[-1], self._coords[sample], 12)
        steps = self.points[self._ranked[near]] - self.points[sample, None]
        steps[..., -1] /= self._problem.aspect
        apart = np.linalg.norm(steps, axis=2)
        nearest = np.where((apart > 0) & (near >= 0), apart, np.inf).min(axis=1)
        nearest = nearest[np.isfinite(nearest)]
        return float(np.quantile(nearest, 0.5, method="lower")) if nearest.size else 1.0

    def composite(self, groups_per_stratum: int) -> tuple[Groups, Floats]:
        """Return a sample of the likelihood's factors, and the data for which each one stands."""
        first = self._ends[0]
        members, weights = [np.arange(first)], [np.ones(first)]
        size, scored = [np.array([first])], [np.array([first])]
        for start, end, tree in zip(self._ends[:-1], self._ends[1:], self._trees[1:], strict=True):
            total = -(-(end - start) // _SCORED)
            chosen = np.linspace(0, total, min(total, groups_per_stratum), endpoint=False)
            ranks = start + _SCORED * chosen.astype(np.int64)[:, None] + np.arange(_SCORED)
            near = tree.query(tree.data[ranks.clip(max=end - 1)], 20)[1]
            # Every member's nearest comes before any member's second nearest.
            near = near.transpose(0, 2, 1).reshape(len(ranks), -1)
            given = _first_distinct(np.where(near < ranks[:, :1], near, -1), _GIVEN)
            groups = Groups.of_rows(given, np.where(ranks < end, ranks, -1), self.points)
            members.append(groups.members)
            size.append(groups.size)
            scored.append(groups.scored)
            weights.append(np.full(groups.scored.sum(), (end - start) / groups.scored.sum()))
        joined = Groups(
            self._ranked[np.hstack(members)], np.hstack(size), np.hstack(scored), self.points
        )
        return joined, np.hstack(weights)

    def hidden_like_targets(self, count: int) -> Groups:
        """Return data in spatial order, each with what it would see from a target's gap.

        The data around a random target are moved, as a pattern, to the datum, and each is
        replaced by the nearest datum there. Where a target has no gap to speak of, the datum
        sees all its neighbours.
        """
        problem, rng, tree = self._problem, np.random.default_rng(0), self._trees[-1]
        is_gap = np.ones(len(problem.sites), dtype=np.bool_)
        is_gap[problem.datum_site] = False
        gaps = problem.target_site[is_gap[problem.target_site]]
        # Among few data each is hidden under several gaps, so that no one draw decides.
        count = min(count, tree.n * (_MOST_GAPS_PER_DATUM if gaps.size else 1))
        hidden = tree.indices[np.arange(count) * tree.n // count]
        here = tree.data[hidden]
        given = self._surrounding(here)
        depth = np.zeros(hidden.size)
        if gaps.size:
            there = self._mapped(problem.sites.points[rng.choice(gaps, hidden.size)])
            depth = tree.query(there)[0]
            deep = np.flatnonzero(depth > 0.999 * tree.query(here, 2)[0][:, 1])
            pattern = self._surrounding(there[deep])
            moved = self._moved(tree.data[pattern], there[deep], here[deep])
            given[deep] = np.where(pattern < 0, -1, tree.query(moved, eps=0.3)[1])
        distance = np.linalg.norm(tree.data[given] - here[:, None], axis=2)
        given[distance <= 0.8 * depth[:, None]] = -1
        groups = Groups.of_rows(
            _first_distinct(given, given.shape[1]), hidden[:, None], self.points
        )
        return Groups(self._ranked[groups.members], groups.size, groups.scored, self.points)

    def _surrounding(self, coords: Floats) -> Ints:
        """Return the ranks of the nearest data, and of a few from every other coarser stratum."""
        trees = self._trees[::-2]
        counts = [_NEAREST if len(trees) > 1 else 3 * _NEAREST] + [_PER_COARSER] * (len(trees) - 1)
        return np.hstack([_nearest(tree, coords, k) for tree, k in zip(trees, counts, strict=True)])

    def _moved(self, pattern: Floats, source: Floats, destination: Floats) -> Floats:
        if not self._problem.is_global:
            return pattern + (destination - source)[:, None]
        # A reflection through the Earth's centre keeps the pattern on the sphere.
        normal = destination - source
        pattern, later = pattern.copy(), normal[:, None, 3:].copy()
        pattern[..., 3:] += later
        normal[:, 3:] = 0.0
        normal /= np.linalg.norm(normal, axis=1, keepdims=True) + 1e-300
        height = np.vecdot(pattern - self._mapped(0 * self.points[:1]), normal[:, None])
        reflected: Floats = pattern - 2 * height[..., None] * normal[:, None]
        return reflected


def _nearest(tree: cKDTree, coords: Floats, count: int) -> Ints:
    found = tree.query(coords, count)[1]
    return np.where(found < tree.n, found, -1)


def _first_distinct(table: Ints, count: int) -> Ints:
    """Blank all but the first `count` distinct entries of each row. A blank is -1."""
    order = np.argsort(table, axis=1, kind="stable")
    is_first = np.empty(table.shape, dtype=np.bool_)
    ordered = np.take_along_axis(table, order, axis=1)
    np.put_along_axis(is_first, order, np.diff(ordered, axis=1, prepend=-1) > 0, axis=1)
    return np.where(is_first & (is_first.cumsum(axis=1) <= count), table, -1)
