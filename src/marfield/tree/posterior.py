"""Exact inference in a tree model."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from marfield._core.arrays import Floats, Seed, read_only
from marfield._core.threads import run_all
from marfield.tree.layout import Blocks
from marfield.tree.model import (
    TreeModel,
    checked_count,
    checked_indices,
    field_covariance,
    on_variables,
)
from marfield.tree.observations import Observations
from marfield.tree.scalar import AnyFactor, factor_of

# As a share of the prior variance. Elimination loses digits below it.
LEAST_NOISE = 1e-10
_BATCH_ENTRIES = 2**18


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """A tree model given its measurements. `mean`, `std` and `sample` are of the field."""

    model: TreeModel
    log_likelihood: float
    _factor: AnyFactor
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

    def covariance(self) -> Floats:
        """Return the field's error covariance as a dense matrix. For small models."""
        return field_covariance(self.model, self._factor)

    def functionals(self, weights: Any) -> tuple[Floats, Floats]:
        """Return the mean and the error covariance of ``weights @ field``.

        `weights` has shape (m, size) and may be sparse. Each row costs one solve.
        """
        rows = on_variables(self.model, weights)
        width = max(16 * _BATCH_ENTRIES // rows.shape[1], 1)
        parts = [
            rows @ self._factor.solve(rows[start : start + width].T.toarray())[0]
            for start in range(0, rows.shape[0], width)
        ]
        covariance = np.hstack(parts)
        return rows @ self._means, (covariance + covariance.T) / 2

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
    factor, means, log_likelihood = _smooth(model, weights, values[:, None], noise, workers)
    return Posterior(model, float(log_likelihood[0]), factor, means[:, 0])


def log_likelihoods(
    model: TreeModel, values: ArrayLike, noise_variance: ArrayLike, *, workers: int | None = None
) -> Floats:
    """Return the log-density of each row of `values`, a noisy field with NaN for its gaps.

    Rows with the same gaps share one factorisation.
    """
    rows = np.array(values, dtype=np.float64)
    if rows.ndim != 2 or rows.shape[1] != model.size:
        raise ValueError(f"values must have shape (n, {model.size}); got {rows.shape}.")
    if np.isinf(rows).any():
        raise ValueError(f"Row {np.isinf(rows).any(axis=1).argmax()} has an infinite value.")
    alike = defaultdict(list)
    for row, gaps in enumerate(np.packbits(np.isnan(rows), axis=1)):
        alike[gaps.tobytes()].append(row)
    inner = workers if len(alike) == 1 else 1
    width = max(_BATCH_ENTRIES // model.dynamics.layout.own_start[-1], 16)
    found = np.empty(len(rows))

    def score(members: list[int]) -> None:
        weights, _, noise = Observations(rows[members[0]], noise_variance).rows(model)
        seen, factor = ~np.isnan(rows[members[0]]), None
        for start in range(0, len(members), width):
            some = members[start : start + width]
            columns = rows[some][:, seen].T
            factor, _, found[some] = _smooth(model, weights, columns, noise, inner, factor)

    if np.ndim(noise_variance) > 1:
        raise ValueError("noise_variance must be a number, or one per entry of the field.")
    run_all(score, alike.values(), workers)
    return found


def _smooth(
    model: TreeModel,
    weights: Any,
    values: Floats,
    noise: Floats,
    workers: int | None,
    factor: AnyFactor | None = None,
) -> tuple[AnyFactor, Floats, Floats]:
    """Return the factor, and the means and log-likelihood for each column of `values`."""
    if not noise.all():
        scale = weights.power(2) @ factor_of(model.dynamics, workers=workers).variances()
        noise = np.where(noise > 0, noise, LEAST_NOISE * scale)
        if not noise.all():
            raise ValueError(f"Measurement {noise.argmin()} has neither noise nor prior variance.")
    if factor is None:
        if np.diff(weights.indptr).max(initial=0) <= 1:
            information = weights.power(2).T @ (1 / noise)
        else:
            information = weights.T @ sparse.diags_array(1 / noise) @ weights
        factor = factor_of(model.dynamics, information, workers)
    means, drive = factor.solve(weights.T @ (values / noise[:, None]))
    # As a sum of squares at the optimum, the misfit suffers no cancellation.
    residual, white = values - weights @ means, factor.prior_noise(means, drive)
    misfit = (1 / noise) @ residual**2 + np.einsum("ij,ij->j", white, white)
    log_determinant = factor.log_determinant + np.log(2 * np.pi * noise).sum()
    return factor, means, -(misfit + log_determinant) / 2
