"""The factorisation of a tree model with its measurements, apart from their values."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from marfield._core.arrays import Bools, Floats, Ints, offsets
from marfield.tree import sweeps
from marfield.tree.layout import Blocks, Layout
from marfield.tree.schedule import Schedule, make_schedule


@dataclass(frozen=True, eq=False)
class Dynamics:
    """How each node's variables follow from its parent's. See `sweeps` for the two forms."""

    layout: Layout
    matrices: Blocks
    whitened: bool = False
    log_determinant: float = 0.0  # Of the precision matrix, if whitened.
    least_variance: float = np.inf  # Of a variable given the earlier ones, if whitened.
    fronts: Blocks | None = None  # R'R for whiteners that nodes share; start -1 for the rest.
    roles: Ints = field(default_factory=lambda: np.empty(0, dtype=np.int64))  # If any node has one.
    in_sight: Bools | None = None  # The kept variables for which whiteners have a column, or all.

    @cached_property
    def sight(self) -> Layout:
        """The layout that fits the matrices. Its positions are among the node's own kept."""
        layout = self.layout
        if self.in_sight is None:
            return layout
        seen = np.flatnonzero(self.in_sight)
        start = np.searchsorted(seen, layout.kept_start)
        return layout._replace(
            kept_start=start,
            kept_position=seen - np.repeat(layout.kept_start[:-1], np.diff(start)),
            kept_variable=layout.kept_variable[seen],
        )

    @classmethod
    def flat(cls, layout: Layout) -> Dynamics:
        """No prior at all, so that the information is the whole precision matrix."""
        return cls(layout, Blocks(np.empty(0), np.full(layout.parent.size, -1)), whitened=True)


class PivotError(np.linalg.LinAlgError):
    """A pivot that is not positive. In a whitened model, `variable` is where it was met."""

    variable: int = -1


@dataclass(frozen=True, eq=False)
class Factor:
    """A posterior as gains on the tree. Arrays have a row per variable and a column per case."""

    prior: Dynamics
    schedule: Schedule
    gain: Blocks
    noise_gain: Blocks
    log_determinant: float  # Of the posterior precision times the prior covariance.
    # The fronts of the upward sweep, to be used once more: fresh memory is slow to touch.
    spare: list[Blocks] = field(default_factory=list)

    def solve(self, potential: Floats) -> tuple[Floats, Floats]:
        """Return the posterior covariance times `potential`, and the noises that drive it."""
        layout, count = self.prior.layout, potential.shape[1]
        potential = np.ascontiguousarray(potential, dtype=np.float64)
        drive = np.empty((layout.noise_start[-1], count))
        messages = Blocks(*self.schedule.workspace(layout.state_size * count))
        width = layout.gain_width.max() * count
        self.schedule.upward(
            lambda nodes: sweeps.collect(
                nodes, layout, self.gain, potential, messages, np.empty(width), drive
            )
        )
        if self.prior.roles.size:
            drive[np.repeat(self.prior.roles == sweeps.MEASURED, np.diff(layout.noise_start))] *= -1
        return self.colour(drive), drive

    def prior_noise(self, mean: Floats, drive: Floats) -> Floats:
        """Return the white noises under which the prior yields a `solve` result."""
        prior, rows = self.prior, self.prior.layout.noise_start
        if prior.whitened:
            return self._propagate(prior.sight, prior.matrices, rows, mean, mean)
        return self._propagate(prior.layout, self.noise_gain, rows, drive, mean)

    def errors(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw zero-mean samples with the posterior covariance."""
        return self.colour(rng.standard_normal((self.prior.layout.noise_start[-1], count)))

    def colour(self, noise: Floats) -> Floats:
        """Apply a square root of the posterior covariance."""
        return self._propagate(self.prior.layout, self.gain, self.prior.layout.own_start, noise)

    def variances(self) -> Floats:
        try:
            fronts = self.spare.pop()
        except IndexError:
            fronts = Blocks(*self.schedule.workspace(self.prior.layout.state_size**2))
        return self._spread(fronts, whole_leaves=False)

    def state_covariances(self) -> Blocks:
        """Return the covariance of every node's state."""
        fronts = Blocks.empty(self.prior.layout.state_size**2)
        self._spread(fronts, whole_leaves=True)
        return fronts

    def leaf_covariances(self) -> tuple[Floats, Blocks]:
        """Return all variances, and the covariance of every leaf's state."""
        self.spare.clear()
        layout = self.prior.layout
        size, is_leaf = layout.state_size**2, layout.first == np.arange(layout.first.size)
        passing, slot = self.schedule.workspace(size * ~is_leaf)
        lasting = passing.size + offsets(size * is_leaf)
        fronts = Blocks(np.empty(lasting[-1]), np.where(is_leaf, lasting[:-1], slot))
        return self._spread(fronts, whole_leaves=True), fronts

    def _spread(self, fronts: Blocks, whole_leaves: bool) -> Floats:
        layout = self.prior.layout
        variance = np.empty(layout.own_start[-1])
        room = layout.gain_width * np.diff(layout.own_start)
        self.schedule.downward(
            lambda nodes: sweeps.spread_covariance(
                nodes,
                layout,
                self.prior.roles,
                self.gain,
                whole_leaves,
                fronts,
                np.empty(room[nodes].max()),
                variance,
            )
        )
        return variance

    def _propagate(
        self,
        layout: Layout,
        matrices: Blocks,
        row_start: Ints,
        drive: Floats,
        state: Floats | None = None,
    ) -> Floats:
        out = np.empty((row_start[-1], drive.shape[1]))
        known = out if state is None else state
        width = layout.gain_width.max() * drive.shape[1]
        self.schedule.downward(
            lambda nodes: sweeps.propagate(
                nodes, layout, matrices, row_start, drive, known, np.empty(width), out
            )
        )
        return out


def factorize(prior: Dynamics, information: Any = None, workers: int | None = None) -> Factor:
    """Factorise the prior's precision plus `information`.

    `information` is a vector, for a diagonal, or a symmetric sparse matrix over the variables
    that couples only variables which share a node's state. Without it the factor is the prior's.
    A tuple is taken unchecked as the lower triangle that `sweeps.eliminate` reads.
    """
    layout = prior.layout
    located = isinstance(information, tuple)
    entries = information if located else _lower_triangle(layout, information)
    schedule = make_schedule(layout, workers)
    own, width = np.diff(layout.own_start), layout.gain_width
    gain = Blocks.empty(own * width)
    noise_gain = gain if prior.whitened else Blocks.empty(np.diff(layout.noise_start) * width)
    room = width * (width + own)
    if prior.whitened:
        room = prior.sight.state_size**2 * (prior.sight.state_size < layout.state_size)
    prior_fronts = prior.fronts or Blocks(np.empty(0), np.full(own.size, -1))
    fronts = Blocks(*schedule.workspace(layout.state_size**2))
    log_determinant = np.empty(own.size)
    schedule.upward(
        lambda nodes: sweeps.eliminate(
            nodes,
            layout,
            prior.sight,
            prior.whitened,
            prior.roles,
            prior.matrices,
            prior_fronts,
            entries,
            gain,
            noise_gain,
            fronts,
            np.empty(room[nodes].max()),
            log_determinant,
        )
    )
    if not np.isfinite(log_determinant).all():
        error = PivotError(
            "The posterior precision is not positive definite to working precision. "
            "The model is too nearly singular: add a little noise, or rescale it."
        )
        if prior.whitened:
            node = np.isfinite(log_determinant).argmin()
            place = np.clip(np.nan_to_num(gain.entries[gain.start[node]]), 0, own[node] - 1)
            error.variable = int(layout.own_start[node] + place)
        raise error
    total = float(log_determinant.sum()) - prior.log_determinant
    return Factor(prior, schedule, gain, noise_gain, total, [fronts])


def _lower_triangle(layout: Layout, information: Any) -> tuple[Ints, Ints, Floats]:
    size = layout.own_start[-1]
    if sparse.issparse(information):
        lower = sparse.tril(information, format="csc")
        lower.sum_duplicates()
        start, row, weight = lower.indptr, lower.indices, lower.data
    else:
        start, row = np.arange(size + 1), np.arange(size)
        weight = np.zeros(size) if information is None else information
    start, row = start.astype(np.int64, copy=False), row.astype(np.int64, copy=False)
    if start.size != size + 1 or weight.shape != row.shape:
        raise ValueError(f"The information must cover the model's {size} variables.")
    position = np.empty_like(row)
    if sweeps.locate(layout, start, row, position) >= 0:
        raise ValueError("A measurement must involve the state of a single node.")
    return start, position, np.array(weight, dtype=np.float64)
