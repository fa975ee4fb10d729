"""MSEE states for any covariance function on a line, at near-linear cost.

A node's covariance with everything outside it has few independent columns, which span V. The
functions of its state z that help to estimate the outside are then ``V' cov(z)^-1 z``: the MSEE
step, with every useful direction kept. Errors are measured with each point in units of its
*resolution*, the variance of a datum there given noise-free neighbours.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from marfield._core.arrays import Floats, Ints, finite, offsets
from marfield._core.errors import ConvergenceError
from marfield._core.threads import batches, run_all
from marfield.covariance.base import Covariance, as_covariance, positive
from marfield.covariance.pairs import MatrixFunction
from marfield.priors.line_entries import Entries
from marfield.priors.skeleton import BATCH_ENTRIES, Level, Skeleton, Skeletoniser, too_rich
from marfield.priors.states import EPSILON, Nodes, assemble
from marfield.tree.layout import Blocks
from marfield.tree.model import TreeModel

_LEAF_SIZE = 64
_MARGIN = 4  # Neighbours of a leaf, on each side, that count towards its resolution.
_LEAST_VARIANCE = 1e-8  # As a share of the prior's. Smaller posterior variances count as this.
_LIFT = 0.01  # The variance added to each state, as a share of tolerance times the least posterior.
_CHECKED_COLUMNS = 6
_DENSE_POINTS = 600
_MOST_WORK, _MOST_WORK_PER_POINT = 2**33, 2**17  # Of a level: its states' sizes, cubed.
_MOST_CONTRAST = 200.0  # Between points' units, beyond which states are whitened.
_CUT = 0.2  # The truncation error of a rough field, as a share of tolerance.
_PROVEN = 0.02  # The share of a point's innovation that must remain given all other points.


class _Attempt(NamedTuple):
    trust: float  # The share of the innovations on which it relies.
    effort: int  # Multiplies the sampling; its square divides the truncation error.
    caution: float  # Multiplies the allowance for rounding.


_ATTEMPTS = (
    _Attempt(1.0, 1, 1.0),
    _Attempt(1e-3, 2, 3.0),
    _Attempt(0.0, 2, 8.0),
    _Attempt(0.0, 5, 100.0),
)


def realize_line(
    covariance: Covariance | MatrixFunction,
    positions: ArrayLike,
    *,
    noise_variance: float,
    tolerance: float = 0.05,
    workers: int | None = None,
) -> TreeModel:
    """Realize a covariance function at points on a line, without forming its matrix.

    It needs no screening, so it serves long memory and periodic covariances.

    Parameters
    ----------
    covariance : Covariance or callable
        A callable maps points of shapes (n, 1) and (m, 1) to the (n, m) matrix.
    positions : (N,) floats
        Rising. The model's field is in this order.
    noise_variance : float
        The least noise with which the model will be conditioned; at least 1e-10 of the variance.
    tolerance : float
        The RMS error allowed in a posterior mean, in posterior standard deviations.

    Raises
    ------
    ConvergenceError
        If the model fails on entries that it did not sample, or its states grow too large.

    Examples
    --------
    >>> import marfield as mf
    >>> memory = mf.FractionalNoise(hurst=0.8)
    >>> model = realize_line(memory, np.arange(500), noise_variance=0.1)
    >>> bool(np.allclose(model.covariance(), memory(np.arange(500)), atol=0.01))
    True
    """
    points = finite(positions, "positions")
    if points.ndim != 1 or points.size == 0 or (np.diff(points) <= 0).any():
        raise ValueError("positions must be one list of distinct numbers, in rising order.")
    noise, tolerance = positive("noise_variance", noise_variance), positive("tolerance", tolerance)
    line = _Line.of(as_covariance(covariance), points)
    for attempt in _ATTEMPTS:
        with suppress(np.linalg.LinAlgError):
            if stages := _Builder(line, noise, tolerance, attempt, workers).build():
                return _model(line, stages)
    for some in (points[:_DENSE_POINTS], points[:: -(-points.size // _DENSE_POINTS)]):
        eigenvalues = np.linalg.eigvalsh(line.entries.covariance(some))
        if eigenvalues[0] < -1e-6 * eigenvalues[-1]:
            raise np.linalg.LinAlgError(
                "The covariance function is not positive semidefinite at these positions."
            )
    raise ConvergenceError(
        f"No model of this covariance passed its checks at a noise variance of {noise:.3g}. "
        "Raise noise_variance or tolerance, and check that the function is a covariance."
    )


@dataclass(frozen=True, eq=False)
class _Line:
    """The leaves of a full binary tree. If `shared`, the first node stands for its level."""

    entries: Entries
    size: int
    depth: int
    shared: bool
    leaf_points: Ints  # (leaves, leaf size)
    held: Ints  # How many of each leaf's points are in the field.

    @classmethod
    def of(cls, covariance: Covariance, points: Floats) -> _Line:
        size = points.size
        depth = (-(-size // _LEAF_SIZE) - 1).bit_length()
        slots = np.arange(-(-size // 2**depth))
        even = np.linspace(points[0], points[-1], size)
        shared = covariance.stationary and depth > 0
        shared &= bool(np.abs(points - even).max() <= 4 * EPSILON * np.abs(points).max())
        if shared:
            # The one node needs a whole line on both sides of it.
            step = (points[-1] - points[0]) / (size - 1)
            points = np.arange(-size, slots.size * 2**depth) * step
            held = np.clip(size - slots.size * np.arange(2**depth), 0, slots.size)
            return cls(Entries(covariance, points), size, depth, True, size + slots[None], held)
        start = np.arange(2**depth + 1) * size // 2**depth
        leaf_points = np.minimum(start[:-1, None] + slots, start[1:, None] - 1)
        return cls(Entries(covariance, points), size, depth, False, leaf_points, np.diff(start))


class _Stage(NamedTuple):
    """One level of the model, with a matrix per node or one for all."""

    gains: Floats  # (n, d, d): noises, then the `rank` variables that the parent holds.
    rank: int
    root: Floats  # (n, rank, rank): the Cholesky factor of those variables' covariance.
    sibling_covariance: Floats  # (n / 2, rank, rank): of those variables, left with right.


@dataclass(frozen=True, eq=False)
class _Builder:
    """One attempt. Later ones sample more, cut less and allow for more rounding."""

    line: _Line
    noise: float
    tolerance: float
    attempt: _Attempt
    workers: int | None

    def build(self) -> list[_Stage] | None:
        """Return the levels from the leaves up, or None if they fail the final check."""
        line, points, effort = self.line, self.line.leaf_points, self.attempt.effort
        blocks, innovation = self._leaf_blocks()
        innovation *= self.attempt.trust
        # A few lone points gain little from units of their own, and cost the engine digits.
        innovation = np.minimum(innovation, 100 * (np.median(innovation) + self.noise))
        resolution = innovation + self.noise
        variance = np.diagonal(blocks, axis1=1, axis2=2)
        pinned = variance <= 0
        least_posterior = np.minimum(self.noise / line.size, variance) + _LEAST_VARIANCE * variance
        # Posterior variances may be this small a share of the resolution.
        least = np.min((least_posterior + innovation) / resolution, where=~pinned, initial=1.0)
        lift = _LIFT * self.tolerance * least
        # Errors above the lift make states indefinite, unless the field is rough enough itself.
        rough = min(np.median(innovation / resolution), np.sqrt(least))
        cutoff = max(_CUT * self.tolerance * rough, lift / 16) / effort**2

        scale = np.full(line.entries.positions.size, resolution.min() ** -0.5)
        if not line.shared:
            scale[points] = resolution**-0.5
        mapping = scale[points] * (np.diff(points, prepend=-1) > 0)  # Spare slots repeat a point.
        blocks *= mapping[:, :, None]
        blocks *= mapping[:, None, :]
        # Far points can say more than neighbours, as in a cycle. Then this twin is indefinite.
        twin = blocks.copy()
        np.einsum("nii->ni", twin)[:] -= _PROVEN * innovation * mapping**2
        states = [blocks, twin]
        del blocks, twin, variance
        level = Level(points[:, 0], points[:, -1], points, mapping)

        skeletoniser = Skeletoniser(line.entries, scale, cutoff, effort, self.workers)
        stages = []
        for _ in range(line.depth):
            self._lift(states, level, lift)
            stage, states, level = self._climb(states, level, skeletoniser(level))
            stages.append(stage)
        self._lift(states, level, lift)
        nothing = np.empty((1, 0, 0))
        stages.append(_Stage(np.linalg.cholesky(states)[0], 0, nothing, nothing))
        stages[0].gains[:] *= (~pinned / scale[points])[:, :, None]
        if not self._passes(stages, scale, 30 * cutoff):
            return None
        if scale.max() > _MOST_CONTRAST * scale.min():
            _whiten(stages, self.workers)
        return stages

    def _leaf_blocks(self) -> tuple[Floats, Floats]:
        """Return each leaf's covariance, and each point's variance given its neighbours."""
        entries, points = self.line.entries, self.line.leaf_points
        count, size = points.shape
        width = min(size + 2 * _MARGIN, entries.positions.size)
        start = np.clip(points[:, :1] - _MARGIN, 0, entries.positions.size - width)
        blocks, innovation = np.empty((count, size, size)), np.empty((count, size))

        def work(span: tuple[int, int]) -> None:
            part = slice(*span)
            window, inner = start[part] + np.arange(width), points[part] - start[part]
            matrix = entries.between(window, window)
            each = np.arange(len(window))[:, None]
            blocks[part] = matrix[each[:, :, None], inner[:, :, None], inner[:, None, :]]
            largest = np.abs(matrix).max(axis=(1, 2), keepdims=True)
            if (np.abs(matrix - matrix.mT) > 1e-8 * largest).any():
                raise ValueError("The covariance function must be symmetric in its arguments.")
            rounding = entries.rounding_between(window[:, 0], window[:, -1])
            diagonal = np.einsum("nii->ni", matrix)
            diagonal += 4 * self.attempt.caution * width * rounding[:, None] + EPSILON * self.noise
            dual = np.linalg.inv(np.linalg.cholesky(matrix))
            innovation[part] = 1 / np.einsum("nij,nij->nj", dual, dual)[each, inner]

        run_all(work, batches(np.full(count, width**2), BATCH_ENTRIES), self.workers)
        return blocks, innovation

    def _lift(self, states: list[Floats], level: Level, lift: float) -> None:
        """Add the variance that keeps states definite in spite of truncation and rounding."""
        weight = (level.mapping**2).reshape(len(level.points), -1).sum(axis=1)
        rounding = weight * self.line.entries.rounding_between(level.first, level.last) / 8
        rounding += EPSILON * np.einsum("nii->n", states[0])
        # The first bound guards the standard deviations, and the second the likelihood.
        room = self.tolerance * (level.last - level.first + 1) / level.points.shape[1]
        harmless = np.minimum(room, np.sqrt(room / 10))
        if (rounding > harmless).any():
            raise ConvergenceError(
                f"The covariance function's rounding errors are too large for a noise variance of "
                f"{self.noise:.3g} at this tolerance. Raise noise_variance or tolerance."
            )
        rounding = np.maximum(rounding, np.minimum(self.attempt.caution * rounding, harmless / 6))
        for stack in states:
            np.einsum("nii->ni", stack)[:] += np.maximum(rounding, lift)[:, None]

    def _climb(
        self, states: list[Floats], level: Level, skeletons: list[Skeleton]
    ) -> tuple[_Stage, list[Floats], Level]:
        """Turn `states`, in place, into gains. Return them, and the parents' states and level."""
        count = len(level.points)
        rank = max(skeleton.points.shape[1] for skeleton in skeletons)
        parent_count = self.line.size / (2 * (level.last[0] - level.first[0] + 1))
        if parent_count * (2 * rank) ** 3 > _MOST_WORK + _MOST_WORK_PER_POINT * self.line.size:
            raise too_rich()
        points = np.repeat(level.first[:, None], rank, axis=1)
        mapping, seen = np.empty((count, rank, rank)), np.empty((len(states), count, rank, rank))

        def summarise(skeleton: Skeleton) -> None:
            nodes, found = skeleton.nodes, skeleton.points.shape[1]
            points[nodes, :found] = skeleton.points
            basis = np.pad(skeleton.basis, [(0, 0), (0, 0), (0, rank - found)])
            axes, triangle = np.linalg.qr(basis, mode="complete")
            # With the basis last, Cholesky leaves the part of the state that the outside can see.
            axes = np.roll(axes, -rank, axis=2)
            roots = np.linalg.cholesky([axes.mT @ stack[nodes] @ axes for stack in states])
            mapping[nodes], seen[:, nodes] = triangle[:, :rank], roots[:, :, -rank:, -rank:]
            axes[:, :, :-rank] = axes @ roots[0, :, :, :-rank]
            states[0][nodes] = axes

        run_all(summarise, skeletons, self.workers)
        first, last, summaries = level.first, level.last, seen @ seen.mT
        if self.line.shared:
            shift = np.array([0, last[0] - first[0] + 1])
            first, last, points = first + shift, last + shift, points + shift[:, None]
            mapping, summaries = mapping[[0, 0]], summaries[:, [0, 0]]
        above, cross = list(map(_side_by_side, summaries)), np.empty_like(mapping[::2])

        def couple(span: tuple[int, int]) -> None:
            left, right = (slice(2 * span[0] + side, 2 * span[1], 2) for side in (0, 1))
            between = self.line.entries.between(points[left], points[right])
            cross[slice(*span)] = mapping[left] @ between @ mapping[right].mT

        run_all(couple, batches(np.full(len(cross), rank**2), BATCH_ENTRIES), self.workers)
        for stack in above:
            stack[:, :rank, rank:], stack[:, rank:, :rank] = cross, cross.mT
        parents = Level(
            first[::2], last[1::2], points.reshape(-1, 2 * rank), _side_by_side(mapping)
        )
        return _Stage(states[0], rank, seen[0].copy(), cross), above, parents

    def _passes(self, stages: list[_Stage], scale: Floats, limit: float) -> bool:
        """Compare whole columns of the model's covariance with the function's, beyond the leaf."""
        line, entries = self.line, self.line.entries
        leaf, slot = _field_slots(line)
        index = np.arange(line.size) + line.leaf_points[0, 0]
        rng = np.random.default_rng(self.attempt.effort)
        for entry in rng.integers(line.size, size=_CHECKED_COLUMNS * (line.depth > 0)):
            error = _far_column(stages, leaf[entry], slot[entry])[leaf, slot]
            error -= entries.between(index[None, [entry]], index[None])[0, 0]
            excess = np.abs(error) - 64 * line.depth * entries.rounding_between(
                index, index[[entry]]
            )
            excess = np.where(leaf == leaf[entry], 0.0, excess.clip(0)) * scale[index]
            if not np.linalg.norm(excess) * scale[index[entry]] <= limit:
                return False
        return True


def _side_by_side(blocks: Floats) -> Floats:
    """Join each pair of a stack of square blocks into a block-diagonal matrix."""
    size = blocks.shape[1]
    joined = np.zeros((len(blocks) // 2, 2 * size, 2 * size))
    joined[:, :size, :size], joined[:, size:, size:] = blocks[::2], blocks[1::2]
    return joined


def _far_column(stages: list[_Stage], leaf: int, slot: int) -> Floats:
    """Return the covariance of one point with the points of other leaves, by leaf and slot."""
    loading, node = np.eye(stages[0].gains.shape[1])[slot], leaf
    seen_by_sibling = []
    for stage in stages[:-1]:
        gains, rank, cross = stage.gains, stage.rank, stage.sibling_covariance
        summary = loading @ gains[node % len(gains), :, -rank:]
        coupling = cross[node // 2 % len(cross)]
        seen_by_sibling.append((coupling if node % 2 else coupling.T) @ summary)
        loading = np.roll(np.pad(summary, (0, rank)), node % 2 * rank)
        node //= 2
    column = np.zeros((1, loading.size))
    for height in reversed(range(len(stages) - 1)):
        gains, rank = stages[height][:2]
        column = column.reshape(-1, rank)
        column[(leaf >> height) ^ 1] += seen_by_sibling[height]
        column = (gains[:, :, -rank:] @ column[:, :, None])[:, :, 0]
    return column


def _whiten(stages: list[_Stage], workers: int | None) -> None:
    """Give the variables that parents hold unit variance.

    At tiny noise this keeps the engine's digits where states mix points of unlike resolution.
    Elsewhere it costs digits, as it blends points in a hole with those that have data.
    """

    def work(below: _Stage, above: _Stage, span: tuple[int, int]) -> None:
        parents, children = slice(*span), slice(2 * span[0], 2 * span[1])
        root = below.root[children]
        below.gains[children, :, -below.rank :] @= root
        halves = above.gains[parents].reshape(-1, below.rank, 2 * below.rank)
        halves[:] = np.linalg.solve(root, halves)

    for below, above in pairwise(stages):
        cost = np.full(len(above.gains), 2 * below.gains[0].size)
        run_all(partial(work, below, above), batches(cost, BATCH_ENTRIES), workers)


def _field_slots(line: _Line) -> tuple[Ints, Ints]:
    leaf = np.repeat(np.arange(line.held.size), line.held)
    return leaf, np.arange(line.size) - offsets(line.held)[leaf]


def _model(line: _Line, stages: list[_Stage]) -> TreeModel:
    """Number the nodes from the root, level by level, so that node k has parent (k - 1) // 2."""
    stages = stages[::-1]
    counts = 2 ** np.arange(len(stages))
    node, depth = np.arange(counts.sum()), np.repeat(np.arange(counts.size), counts)
    size = np.array([stage.gains.shape[1] for stage in stages])[depth]
    rank = np.array([stage.rank for stage in stages])[depth]
    start = offsets([stage.gains.size for stage in stages])[depth]
    if not line.shared:
        start += (node + 1 - counts[depth]) * size**2
    gains = Blocks(np.concatenate([stage.gains.ravel() for stage in stages]), start)
    nodes = Nodes((node - 1) // 2, size, (node + 1) % 2 * rank, rank, size - rank, gains)
    leaf, slot = _field_slots(line)
    return assemble(nodes, leaf + counts[-1] - 1, slot)
