"""The entries of a covariance matrix on a line: their values, precision and a sample of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from marfield._core.arrays import Floats, Ints
from marfield.covariance.base import Covariance
from marfield.priors.states import EPSILON

_WORST_ROUNDING = 1e-6
_PROBE_SHAPE = (16, 8)  # Groups of distances, and distances in a group.


class Exterior(NamedTuple):
    """Points outside each of some runs of points. Each stands for those up to the previous one."""

    point: Ints
    previous: Ints
    edge: Ints  # The run's nearest point.


@dataclass(frozen=True, eq=False)
class Entries:
    """A covariance matrix that is never formed."""

    covariance: Covariance
    positions: Floats

    def between(self, rows: Ints, columns: Ints) -> Floats:
        """Return a stack of blocks, shape (n, a, b), for indices of shapes (n, a) and (n, b)."""
        return self._at(self.positions[rows], self.positions[columns])

    def _at(self, rows: Floats, columns: Floats) -> Floats:
        if self.covariance.stationary:
            lags = columns[:, None, :] - rows[:, :, None]
            return self.covariance(np.zeros(1), lags.ravel()).reshape(lags.shape)
        return np.stack([self.covariance(a, b) for a, b in zip(rows, columns, strict=True)])

    def rounding_between(self, these: Ints, those: Ints) -> Floats:
        """Return about how large the function's own errors are, out to each pair's distance."""
        distance = np.abs(self.positions[these] - self.positions[those])
        return np.interp(distance, *self._rounding_table)

    @cached_property
    def _rounding_table(self) -> tuple[Floats, Floats]:
        """Measure errors as third differences, over steps too small for the function to bend."""
        size, count = self.positions.size, int(np.prod(_PROBE_SHAPE))
        anchor = np.linspace(0, size - 1, 8).astype(np.int64)[:, None]
        steps = np.arange(count) + np.geomspace(1, size / 2, count).astype(np.int64)
        other = np.clip(anchor + np.where(anchor < size / 2, steps, -steps), 0, size - 1)
        here, there = self.positions[anchor], self.positions[other]
        if self.covariance.stationary:
            here, there = np.zeros_like(here), there - here
        distance = np.abs(there - here)
        nudge = np.maximum(np.spacing(np.abs(there)), (5 + steps % 32) * np.spacing(distance))
        nudged = there[:, None, :] + (nudge * np.sign(there - here))[:, None, :] * np.c_[:4]
        values = self._at(here, nudged.reshape(len(here), -1)).reshape(nudged.shape)
        jumps = np.abs(np.diff(values, 3, axis=1)).reshape(-1, *_PROBE_SHAPE)
        # Common jumps are rounding. Rare ones are too if they are tiny, and otherwise are cusps.
        size_of_values = np.abs(values).max()
        rare = np.max(jumps, axis=(0, 2), where=jumps < 1e-11 * size_of_values, initial=0.0)
        error = np.maximum(np.quantile(jumps, 0.8, axis=(0, 2)) / 2, rare / 8)
        error = error.clip(EPSILON * size_of_values, _WORST_ROUNDING * size_of_values)
        typical = np.median(distance.reshape(-1, *_PROBE_SHAPE), axis=(0, 2))
        # The longest distances lie beyond the probe, and errors tend to grow with distance.
        typical, error = (np.maximum.accumulate(each) for each in (typical, error))
        return np.append(typical, 4 * typical[-1]), np.append(error, error[-1] * 4)

    def exterior(self, first: Ints, last: Ints, count: int, rng: np.random.Generator) -> Exterior:
        """Draw ``4 * count`` points outside each run, ever more thinly with distance."""
        sides = self._side(first, -1, count, rng), self._side(last, 1, count, rng)
        return Exterior._make(np.concatenate(pair, axis=1) for pair in zip(*sides, strict=True))

    def _side(self, edges: Ints, way: int, count: int, rng: np.random.Generator) -> Exterior:
        edge = edges[:, None]
        room = self.positions.size - 1 - edge if way > 0 else edge

        def distance(steps: Ints) -> Floats:
            return np.asarray(way * (self.positions[edge + way * steps] - self.positions[edge]))

        # Spacing by count resolves clusters, and spacing by distance resolves lone points.
        share = (np.arange(count) + rng.random((2, edges.size, count))) / count
        by_count = np.arange(count) + (room ** share[0]).astype(np.int64)
        near, far = distance(np.minimum(room, count // 4 + 1)), distance(room)
        goal = self.positions[edge] + way * near ** (1 - share[1]) * far ** share[1]
        found = np.searchsorted(self.positions, goal, "left" if way > 0 else "right") - (way < 0)
        steps = np.concatenate([by_count, way * (found - edge)], axis=1)
        steps = np.sort(np.minimum(steps.clip(1), room), axis=1)
        before = np.concatenate([np.zeros_like(edge), steps[:, :-1]], axis=1)
        return Exterior(edge + way * steps, edge + way * before, np.broadcast_to(edge, steps.shape))
