"""Kriging on a line, where states can stay small whatever the covariance."""

from dataclasses import dataclass

import numpy as np

from marfield._core.arrays import Floats
from marfield.priors.line import realize_line
from marfield.solvers.conditioned import Conditioned
from marfield.solvers.interface import Design, Moments, NearlySingular, Prior
from marfield.solvers.markov import MarkovSolver
from marfield.tree.posterior import LEAST_NOISE


@dataclass(frozen=True, eq=False)
class LineSolver:
    """MSEE states, for long memory, cycles and kinks. The sites must rise."""

    design: Design
    tolerance: float
    workers: int | None

    def _condition(self, prior: Prior) -> Conditioned:
        least = LEAST_NOISE * prior.scale
        model = realize_line(
            prior.covariance,
            self.design.sites.points[:, 0],
            noise_variance=max(float(prior.noise.min()), least),
            tolerance=self.tolerance,
            workers=self.workers,
        )
        jitter = np.zeros(model.size)
        return Conditioned(model, jitter, self.design.observed, prior, least, self.workers)

    def likelihood(self, prior: Prior, columns: Floats) -> tuple[Floats, float]:
        tree = self._condition(prior)
        return tree.solve(columns)[2], tree.log_determinant

    def moments(self, prior: Prior, columns: Floats) -> Moments:
        return self._condition(prior).moments(columns)

    def errors(self, prior: Prior, count: int, rng: np.random.Generator) -> Floats:
        return self._condition(prior).errors(count, rng)


@dataclass(frozen=True, eq=False)
class MarkovRoute:
    """The exact route for Markov covariances. The sites must rise."""

    design: Design
    workers: int | None

    def _solver(self, prior: Prior) -> MarkovSolver:
        positions, observed = self.design.sites.points[:, 0], self.design.observed
        try:
            return MarkovSolver(prior.covariance, positions, observed, prior.noise, self.workers)
        except np.linalg.LinAlgError as error:
            raise NearlySingular(str(error)) from error

    def likelihood(self, prior: Prior, columns: Floats) -> tuple[Floats, float]:
        solver = self._solver(prior)
        return solver.gram(columns), solver.log_determinant

    def moments(self, prior: Prior, columns: Floats) -> Moments:
        solver = self._solver(prior)
        means, gram = solver.solve(columns)
        return Moments(gram, solver.log_determinant, means, solver.variances())

    def errors(self, prior: Prior, count: int, rng: np.random.Generator) -> Floats:
        return self._solver(prior).errors(count, rng)
