"""Exact inference in a tree model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from marfield._core.arrays import Floats, Seed, read_only
from marfield.tree.factor import Factor, factorize
from marfield.tree.layout import Blocks
from marfield.tree.model import TreeModel, checked_count, checked_indices
from marfield.tree.observations import Observations

# As a share of the prior variance. Elimination loses digits below it.
LEAST_NOISE = 1e-10


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """A tree model given its measurements. `mean`, `std` and `sample` are of the field."""

    model: TreeModel
    log_likelihood: float
    _factor: Factor
    _means: Floats

    @cached_property
    def mean(self) -> Floats:
        return read_only(self._means[self.model.field])

    @cached_property
    def std(self) -> Floats:
        return read_only(np.sqrt(self._factor.variances()[self.model.field]))

    def sample(self, n: int, rng: Seed = None) -> Floats:
        """Draw the field given the measurements, with shape (n, size)."""
        errors = self._factor.errors(checked_count(n), np.random.default_rng(rng))
        return self.mean + errors[self.model.field].T

    def node_mean(self, node: int) -> Floats:
        """Return the estimate of a node's state."""
        place, start = self._place(node), self.model.dynamics.layout.own_start
        return self._means[start[place] : start[place + 1]].copy()

    def node_covariance(self, node: int) -> Floats:
        """Return the error covariance of a node's state. The first call computes all of them."""
        place, layout = self._place(node), self.model.dynamics.layout
        own = layout.own_start[place + 1] - layout.own_start[place]
        size = own + layout.kept_start[place + 1] - layout.kept_start[place]
        start = self._covariances.start[place]
        upper = self._covariances.entries[start : start + size**2].reshape(size, size)[:own, :own]
        return np.triu(upper) + np.triu(upper, 1).T

    @cached_property
    def _covariances(self) -> Blocks:
        return self._factor.state_covariances()

    def _place(self, node: int) -> int:
        return int(self.model.place[checked_indices(node, self.model.place.size, "node").item()])

    def __repr__(self) -> str:
        return f"Posterior(field of {self.model.size:,}, log_likelihood={self.log_likelihood:.6g})"


def condition(
    model: TreeModel, *observations: Observations, workers: int | None = None
) -> Posterior:
    """Condition a tree model on any number of sets of measurements, in two sweeps.

    A noise variance of zero counts as 1e-10 of the prior variance of what it measures.

    Examples
    --------
    >>> import marfield as mf
    >>> model = mf.TreeModel.from_dynamics([-1, 0, 0], A=[0.0, 1.0, 1.0], Q=[1.0, 0.5, 0.5])
    >>> mf.condition(model, mf.Observations([2.0], noise_variance=0.5, index=[0])).mean.round(6)
    array([1.5, 1. ])
    """
    parts = [given.rows(model) for given in observations or [Observations([], 1.0, index=[])]]
    weights = sparse.vstack([part[0] for part in parts], format="csr")
    values = np.concatenate([part[1] for part in parts])
    noise = np.concatenate([part[2] for part in parts])
    if not noise.all():
        scale = weights.power(2) @ factorize(model.dynamics, workers=workers).variances()
        noise = np.where(noise > 0, noise, LEAST_NOISE * scale)
        if not noise.all():
            raise ValueError(f"Measurement {noise.argmin()} has neither noise nor prior variance.")

    precision = weights.T @ sparse.diags_array(1 / noise)
    factor = factorize(model.dynamics, precision @ weights, workers)
    means, drive = factor.solve((precision @ values)[:, None])
    # As a sum of squares at the optimum, the misfit suffers no cancellation.
    misfit = np.sum((values - weights @ means[:, 0]) ** 2 / noise)
    misfit += np.sum(factor.prior_noise(means, drive) ** 2)
    log_determinant = factor.log_determinant + np.log(2 * np.pi * noise).sum()
    return Posterior(model, float(-(misfit + log_determinant) / 2), factor, means[:, 0])
