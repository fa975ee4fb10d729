"""Simple kriging in a tree model of the sites."""

from typing import Any

import numpy as np
from scipy import sparse

from marfield._core.arrays import Floats, Ints
from marfield.solvers.interface import Moments, NearlySingular, Prior, Sums
from marfield.tree.factor import Factor, factorize
from marfield.tree.layout import Blocks
from marfield.tree.model import TreeModel

_MOST_ROUNDING = 0.02  # Summed over all directions, as a share of the posterior precision.


class Conditioned:
    """A model of the field plus white `jitter`, factorised with its data.

    The jitter at a datum is taken out of its noise, and out of the results again. What is left of
    a noise is raised to `least_noise`, which must be small enough to pin the value.
    """

    def __init__(
        self,
        model: TreeModel,
        jitter: Floats,
        observed: Ints,
        prior: Prior,
        least_noise: float,
        workers: int | None,
    ) -> None:
        self.model, self.observed, self.prior, self.workers = model, observed, prior, workers
        self.jitter, self._field = jitter, model.field
        self._point_noise = noise = np.maximum(prior.noise - jitter[observed], least_noise)
        self._share = np.where(noise > least_noise, prior.noise / noise, 1.0)
        try:
            self._factor = self._factorize()
        except np.linalg.LinAlgError as error:
            raise NearlySingular(str(error)) from error
        self.log_determinant = self._factor.log_determinant + float(np.log(noise).sum())
        if model.dynamics.least_variance < 1e-6 * prior.scale:
            self._check_rounding()

    def _factorize(self) -> Factor:
        precision = np.zeros(self.model.dynamics.layout.own_start[-1])
        precision[self._field[self.observed]] = 1 / self._point_noise
        return factorize(self.model.dynamics, precision, self.workers)

    @property
    def noise(self) -> Floats:
        """What the jitter leaves of each datum's."""
        return self._point_noise

    @property
    def operator(self) -> Any:
        """The sparse matrix that takes a field at the sites to the data."""
        return Sums.after_sites(self.observed, sparse.csr_array((0, self.model.size)))

    def _check_rounding(self) -> None:
        """A smooth field's precision has huge entries, which may drown its long waves."""
        rng = np.random.default_rng(0)
        noise = rng.standard_normal((self.model.dynamics.layout.noise_start[-1], 2))
        draws = self._factor.colour(noise)
        energy = np.sum(self._factor.prior_noise(draws, noise) ** 2, axis=0)
        energy += (1 / self.noise) @ draws[self._field[self.observed]] ** 2
        if not np.abs(energy - np.sum(noise**2, axis=0)).max() < _MOST_ROUNDING:
            raise NearlySingular(f"{self.prior.covariance!r} is too smooth for so little noise.")

    def solve(self, columns: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the means at the sites, the columns over the data's covariance, and the gram."""
        return self._read(columns, *self._factor.solve(self._potential(columns)))

    def _potential(self, columns: Floats) -> Floats:
        potential = np.zeros((self._factor.prior.layout.own_start[-1], columns.shape[1]))
        potential[self._field[self.observed]] = columns / self._point_noise[:, None]
        return potential

    def _read(self, columns: Floats, state: Floats, drive: Floats) -> tuple[Floats, Floats, Floats]:
        misfit = columns - state.take(self._field[self.observed], axis=0)
        weights = misfit / self._point_noise[:, None]
        # As a sum of squares at the optimum, the gram suffers no cancellation.
        white = self._factor.prior_noise(state, drive)
        means = state.take(self._field, axis=0)
        means[self.observed] = columns - self._share[:, None] * misfit
        return means, weights, white.T @ white + misfit.T @ weights

    def variances(self) -> Floats:
        return self._at_sites(self._factor.variances())

    def _at_sites(self, of_variables: Floats) -> Floats:
        variances = of_variables[self._field]
        at_data = self._share * (
            self._share * variances[self.observed] - self.jitter[self.observed]
        )
        variances -= self.jitter
        variances[self.observed] = at_data
        return variances.clip(0)

    def moments(self, columns: Floats) -> Moments:
        means, _, gram = self.solve(columns)
        return Moments(gram, self.log_determinant, means, self.variances())

    def moments_with_leaves(self, columns: Floats) -> tuple[Moments, Floats, Blocks]:
        """Also return the variables' means and the leaves' covariances, both with the jitter."""
        state, drive = self._factor.solve(self._potential(columns))
        means, _, gram = self._read(columns, state, drive)
        variances, leaves = self._factor.leaf_covariances()
        return Moments(gram, self.log_determinant, means, self._at_sites(variances)), state, leaves

    def errors(self, count: int, rng: np.random.Generator) -> Floats:
        return self._factor.errors(count, rng).take(self.model.field, axis=0)
