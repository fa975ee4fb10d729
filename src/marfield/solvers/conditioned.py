"""Simple kriging in a tree model of the sites."""

import numpy as np

from marfield._core.arrays import Floats, Ints
from marfield.solvers.interface import Moments, NearlySingular, Prior
from marfield.tree.factor import factorize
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
        self._jitter, self._variables = jitter, model.field[observed]
        self.noise = np.maximum(prior.noise - jitter[observed], least_noise)
        self._share = np.where(self.noise > least_noise, prior.noise / self.noise, 1.0)
        precision = np.zeros(model.dynamics.layout.own_start[-1])
        precision[self._variables] = 1 / self.noise
        try:
            self._factor = factorize(model.dynamics, precision, workers)
        except np.linalg.LinAlgError as error:
            raise NearlySingular(str(error)) from error
        self.log_determinant = self._factor.log_determinant + float(np.log(self.noise).sum())
        if model.dynamics.least_variance < 1e-6 * prior.scale:
            self._check_rounding()

    def _check_rounding(self) -> None:
        """A smooth field's precision has huge entries, which may drown its long waves."""
        rng = np.random.default_rng(0)
        noise = rng.standard_normal((self.model.dynamics.layout.noise_start[-1], 2))
        draws = self._factor.colour(noise)
        energy = np.sum(self._factor.prior_noise(draws, noise) ** 2, axis=0)
        energy += (1 / self.noise) @ draws[self._variables] ** 2
        if not np.abs(energy - np.sum(noise**2, axis=0)).max() < _MOST_ROUNDING:
            raise NearlySingular(f"{self.prior.covariance!r} is too smooth for so little noise.")

    def solve(self, columns: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the means at the sites, the columns over the data's covariance, and the gram."""
        potential = np.zeros((self.model.dynamics.layout.own_start[-1], columns.shape[1]))
        potential[self._variables] = columns / self.noise[:, None]
        state, drive = self._factor.solve(potential)
        misfit = columns - state.take(self._variables, axis=0)
        weights = misfit / self.noise[:, None]
        # As a sum of squares at the optimum, the gram suffers no cancellation.
        white = self._factor.prior_noise(state, drive)
        means = state.take(self.model.field, axis=0)
        means[self.observed] = columns - self._share[:, None] * misfit
        return means, weights, white.T @ white + misfit.T @ weights

    def variances(self) -> Floats:
        variances = self._factor.variances()[self.model.field]
        at_data = self._share * (
            self._share * variances[self.observed] - self._jitter[self.observed]
        )
        variances -= self._jitter
        variances[self.observed] = at_data
        return variances.clip(0)

    def moments(self, columns: Floats) -> Moments:
        means, _, gram = self.solve(columns)
        return Moments(gram, self.log_determinant, means, self.variances())

    def errors(self, count: int, rng: np.random.Generator) -> Floats:
        return self._factor.errors(count, rng).take(self.model.field, axis=0)
