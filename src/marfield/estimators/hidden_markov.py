"""Hidden Markov trees, after Crouse, Nowak and Baraniuk (1998)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from marfield._core.arrays import Floats, Ints, Seed, finite, read_only
from marfield.priors.builder import as_raster
from marfield.tree.discrete import DiscreteTree, em_steps
from marfield.tree.evidence import Evidence
from marfield.tree.model import checked_indices

_LEAST_VARIANCE = 1e-12  # As a share of the data's.


@dataclass(frozen=True, eq=False)
class HiddenMarkovTree:
    """Zero-mean Gaussian values whose variances follow the hidden states of a `DiscreteTree`.

    Its methods take values of shape (n,), or (samples, n) for independent trees. NaN is a gap.

    Parameters
    ----------
    tree : DiscreteTree
    variances : (groups, K) floats
    group : (n,) ints
        Each node's row of `variances`.
    """

    tree: DiscreteTree
    variances: Floats
    group: Ints

    def __post_init__(self) -> None:
        variances = finite(self.variances, "variances")
        if variances.ndim != 2 or variances.shape[1] != self.tree.states or variances.min() <= 0:
            raise ValueError(f"variances must be positive, of shape (groups, {self.tree.states}).")
        group = checked_indices(self.group, len(variances), "group")
        if group.size != self.tree.size:
            raise ValueError(f"group has {group.size} entries, for {self.tree.size} nodes.")
        object.__setattr__(self, "variances", read_only(variances))
        object.__setattr__(self, "group", read_only(group))

    @classmethod
    def fit(
        cls,
        parent: ArrayLike,
        group: ArrayLike,
        values: ArrayLike,
        *,
        states: int = 2,
        least_variance: float = 0.0,
        tolerance: float = 1e-5,
        max_iterations: int = 2000,
        workers: int | None = None,
    ) -> HiddenMarkovTree:
        """Fit by EM, until a step gains less than `tolerance` in log-likelihood per value.

        Nodes of one `group`, such as a scale, share their variances and their transitions.
        States start in order of rising variance.
        """
        if not isinstance(states, int | np.integer) or not 1 <= states <= 64:
            raise ValueError(f"states must be a whole number from 1 to 64; got {states!r}.")
        groups = checked_indices(group, max(np.size(parent), 64), "group")
        sticky = 0.3 / states + 0.7 * np.eye(states)
        tables = np.tile(sticky, (int(groups.max(initial=0)) + 1, 1, 1))
        tree = DiscreteTree(parent, np.full(states, 1 / states), tables, groups)
        squares, seen = _squares(values, tree.size)
        count = np.bincount(groups, seen.sum(axis=(1, 2)))
        if not count.any():
            raise ValueError("There are no values to fit.")
        power = np.bincount(groups, squares.sum(axis=(1, 2))) / count.clip(1)
        floor = max(least_variance, _LEAST_VARIANCE * power.max()) or 1e-300
        spread = np.geomspace(0.2, 5, states) if states > 1 else np.ones(1)
        start = np.maximum(power[:, None] * spread, floor * spread / spread[0])
        model, before = cls(tree, start, groups), -np.inf
        for _ in em_steps(tolerance, max_iterations):
            following, reached = model._step(squares, seen, floor, workers)
            if reached - before <= tolerance * count.sum():
                break
            model, before = following, reached
        return model

    def updated(self, values: ArrayLike, least_variance: float = 1e-300) -> HiddenMarkovTree:
        """Return the model after one step of EM."""
        return self._step(*_squares(values, self.tree.size), least_variance, None)[0]

    def evidence(self, values: ArrayLike) -> Evidence:
        """Return what the values say about the states, for any method of `tree`."""
        return self._evidence(*_squares(values, self.tree.size), np.ndim(values) == 1)

    def log_likelihood(self, values: ArrayLike, *, workers: int | None = None) -> Floats:
        return self.tree.log_likelihood(self.evidence(values), workers=workers)

    def marginals(self, values: ArrayLike, *, workers: int | None = None) -> Floats:
        return self.tree.marginals(self.evidence(values), workers=workers)

    def most_likely(self, values: ArrayLike, *, workers: int | None = None) -> Ints:
        return self.tree.most_likely(self.evidence(values), workers=workers)

    def sample(self, n: int, rng: Seed = None) -> Floats:
        random = np.random.default_rng(rng)
        hidden = self.tree.sample(n, random)
        return np.asarray(random.normal(0.0, np.sqrt(self.variances[self.group, hidden])))

    def _evidence(self, squares: Floats, seen: Floats, single: bool = False) -> Evidence:
        logs = squares * (-0.5 / self.variances)[self.group, :, None]
        scale = np.log(2 * np.pi * self.variances)[self.group, :, None] / 2
        logs -= scale if seen.all() else scale * seen
        return Evidence(log_likelihood=logs[:, :, 0] if single else np.moveaxis(logs, 2, 0))

    def _step(
        self, squares: Floats, seen: Floats, floor: float, workers: int | None
    ) -> tuple[HiddenMarkovTree, float]:
        posterior = self.tree.infer(self._evidence(squares, seen), workers=workers)
        chances = np.moveaxis(np.asarray(posterior.marginals), 0, 2)
        total, weight = (
            np.column_stack(
                [
                    np.bincount(self.group, column, len(self.variances))
                    for column in np.einsum("nks,ns->kn", chances, each[:, 0])
                ]
            )
            for each in (squares, seen)
        )
        variances = np.divide(total, weight, out=self.variances.copy(), where=weight > 1e-12)
        following = HiddenMarkovTree(
            self.tree.updated(posterior), variances.clip(floor), self.group
        )
        return following, posterior.total_log_likelihood


def _squares(values: ArrayLike, size: int) -> tuple[Floats, Floats]:
    """Return the squared values, and ones where they are seen, with shape (nodes, 1, samples)."""
    given = as_raster(values, "values")
    if given.ndim > 2 or given.shape[-1] != size:
        raise ValueError(
            f"values must have shape ({size},) or (samples, {size}); got {given.shape}."
        )
    squares = np.square(np.atleast_2d(given).T, order="C")[:, None]
    gaps = np.isnan(squares)
    squares[gaps] = 0.0
    return squares, 1.0 - gaps
