"""The few points through which a node of a line is correlated with everything outside it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from marfield._core.arrays import Bools, Floats, Ints
from marfield._core.errors import ConvergenceError
from marfield._core.jit import kernel
from marfield._core.lapack import at
from marfield._core.threads import batches, run_all
from marfield.priors.line_entries import Entries

BATCH_ENTRIES = 2**17

_PILOT_NODES = 24
_FEW_NODES = 4
_LEAST_COUNT = 12  # Of `Entries.exterior`, for a node.
_LEAST_LEVEL_COUNT = 384  # The same for a whole level, so that few nodes are sampled densely.
_MOST_SAMPLED_ENTRIES = 2**24
_LARGE_STATE = 128
_SLACK = 10.0  # How much worse than its own sample a skeleton may fit a fresh one.


class Level(NamedTuple):
    """Nodes whose states z have ``cov(z, f(t)) = mapping @ cov(f(points), f(t))`` outside them."""

    first: Ints
    last: Ints
    points: Ints  # (n, d)
    mapping: Floats  # (n, d, d), or (n, d) if diagonal.


class Skeleton(NamedTuple):
    """The same relation through fewer points. Spare columns of `basis` are zero."""

    nodes: Ints
    points: Ints  # (n, r)
    basis: Floats  # (n, d, r)


@dataclass(frozen=True, eq=False)
class Skeletoniser:
    """Finds skeletons whose errors, once each point is multiplied by `scale`, stay in `cutoff`."""

    entries: Entries
    scale: Floats
    cutoff: float
    effort: int  # Multiplies the sampling, and seeds it.
    workers: int | None

    def __call__(self, level: Level) -> list[Skeleton]:
        nodes, size = np.arange(len(level.points)), level.points.shape[1]
        count = self.effort * max(_LEAST_COUNT, size // 3, _LEAST_LEVEL_COUNT // nodes.size)
        # A feature that one node's sample hits, others' may miss, so a pilot sets the count.
        is_pilot = nodes % -(-nodes.size // _PILOT_NODES) == 0
        found, missed = self._attempt(level, nodes[is_pilot], count)
        while missed.size:
            count *= 2
            found, missed = self._attempt(level, nodes[is_pilot], count)
        missed = nodes[~is_pilot]
        while missed.size:
            more, missed = self._attempt(level, missed, count)
            found += more
            count *= 2
        return found

    def _attempt(self, level: Level, nodes: Ints, count: int) -> tuple[list[Skeleton], Ints]:
        """Return the skeletons that pass on a fresh sample, and the nodes whose skeletons fail."""
        cost = 4 * count * level.points.shape[1]
        if cost > _MOST_SAMPLED_ENTRIES or count > 64 * self.entries.positions.size + 2**12:
            raise too_rich()
        outcomes = run_all(
            lambda span: self._batch(level, nodes[slice(*span)], count),
            batches(np.full(nodes.size, cost), BATCH_ENTRIES),
            self.workers,
        )
        return (
            [Skeleton._make(part[good] for part in made) for made, good in outcomes if good.any()],
            np.concatenate([made.nodes[~good] for made, good in outcomes]),
        )

    def _batch(self, level: Level, nodes: Ints, count: int) -> tuple[Skeleton, Bools]:
        batch = Level._make(part[nodes] for part in level)
        diagonal = batch.mapping.ndim == 2
        importance = batch.mapping if diagonal else np.linalg.norm(batch.mapping, axis=1)
        rng = np.random.default_rng([self.effort, count, batch.first[0], batch.last[0]])

        pivots, ranks = np.zeros_like(batch.points), np.empty(nodes.size, dtype=np.int64)
        weights = np.zeros((*pivots.shape, pivots.shape[1]))
        sample = self._sample(batch, importance, count, rng)
        if pivots.shape[1] > _LARGE_STATE:  # LAPACK shortens the rows faster than pivoting does.
            sample = np.asarray(np.linalg.qr(sample.mT, mode="r")).mT.copy()
        _interpolate_rows(sample, np.empty(pivots.shape[1]), pivots, weights, ranks)
        rank = max(ranks.max(), 1)
        pivots, weights = pivots[:, :rank], weights[:, :, :rank]

        # A check that is denser than the fit finds narrow features, but is dear with many nodes.
        thorough = self.effort > 2 or len(level.points) <= _FEW_NODES
        fresh_count = 2 * count if thorough else count // 2
        fresh = self._sample(batch, importance, fresh_count, rng)
        fresh -= weights @ fresh[np.arange(nodes.size)[:, None], pivots]
        good = np.einsum("nij,nij->n", fresh, fresh) <= _SLACK**2

        basis = weights * np.take_along_axis(importance, pivots, axis=1)[:, None, :]
        if not diagonal:
            basis = batch.mapping / np.where(importance > 0, importance, 1.0)[:, None, :] @ basis
        return Skeleton(nodes, np.take_along_axis(batch.points, pivots, axis=1), basis), good

    def _sample(
        self, batch: Level, importance: Floats, count: int, rng: np.random.Generator
    ) -> Floats:
        """Return covariances with the exterior, in units in which an error of norm 1 is allowed."""
        outside = self.entries.exterior(batch.first, batch.last, count, rng)
        stands_for = np.abs(self._mass[outside.point] - self._mass[outside.previous])
        stands_for += self.scale[outside.point] ** 2 * (outside.point != outside.previous)
        # Far errors are alike for many nodes, and add up.
        alike = 1 + np.abs(outside.point - outside.edge) / (batch.last - batch.first + 1)[:, None]
        wanted = np.sqrt(stands_for * alike) / self.cutoff
        rounding = np.linalg.norm(importance, axis=1, keepdims=True) * np.sqrt(32 * count)
        rounding = rounding * self.entries.rounding_between(outside.point, outside.edge)
        possible = 1 / np.maximum(rounding, 1e-300)
        # Where rounding hides what far points need, near points must show it, as a cycle's do.
        hidden = np.max(wanted, axis=1, keepdims=True, where=wanted > possible, initial=0.0)
        weight = np.minimum(np.maximum(wanted, hidden), possible)
        sample = self.entries.between(batch.points, outside.point)
        sample *= weight[:, None, :]
        sample *= importance[:, :, None]
        return sample

    @cached_property
    def _mass(self) -> Floats:
        return np.cumsum(self.scale**2)


def too_rich() -> ConvergenceError:
    return ConvergenceError(
        "This covariance ties distant points together in too many ways for small states to "
        "reach the tolerance. Raise tolerance or noise_variance, or use a smoother covariance."
    )


@kernel
def _interpolate_rows(
    rows: Floats, squares: Floats, pivots: Ints, weights: Floats, ranks: Ints
) -> None:
    """Write each matrix as `weights` times its `pivots` rows, to an error of norm at most 1.

    This is Gram-Schmidt with pivoting. It overwrites `rows`, and `weights` must start at zero.
    """
    count, size, width = rows.shape
    for node in range(count):
        matrix, weight = at(rows, node * size * width), at(weights, node * size * size)
        for i in range(size):
            row, square = at(matrix, i * width), 0.0
            for j in range(width):
                square += row[j] * row[j]
            squares[i] = square
        rank = 0
        while True:
            best, total = 0, 0.0
            for i in range(size):
                total += squares[i]
                if squares[i] > squares[best]:
                    best = i
            if not total > 1.0:
                break
            pivot, pivot_square = at(matrix, best * width), squares[best]
            pivots[node, rank], weight[best * size + rank], squares[best] = best, 1.0, 0.0
            for i in range(size):
                if squares[i] > 0.0:
                    row, share, square = at(matrix, i * width), 0.0, 0.0
                    for j in range(width):
                        share += row[j] * pivot[j]
                    share /= pivot_square
                    for j in range(width):
                        left = row[j] - share * pivot[j]
                        row[j] = left
                        square += left * left
                    weight[i * size + rank], squares[i] = share, square
            rank += 1
        ranks[node] = rank

        # Turn shares of the orthogonalised pivots into weights on the original ones.
        for k in range(rank - 1, 0, -1):
            for j in range(k):
                squares[j] = weight[pivots[node, k] * size + j]
            for i in range(size):
                row = at(weight, i * size)
                share = row[k]
                for j in range(k):
                    row[j] -= share * squares[j]
