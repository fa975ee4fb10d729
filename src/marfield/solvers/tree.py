"""Kriging in one separator tree."""

import numpy as np

from marfield._core.arrays import Floats, Ints
from marfield._core.memory import require_memory
from marfield.covariance.base import Covariance
from marfield.domain.dissection import Thickness
from marfield.domain.sites import Geometry
from marfield.priors.separator import SeparatorTree, can_share
from marfield.solvers.conditioned import Conditioned
from marfield.solvers.dense import LEAST_VARIANCE
from marfield.solvers.fused import Fused
from marfield.solvers.interface import ROUNDING_FLOOR, Moments, NearlySingular, Prior, Sums
from marfield.solvers.passive import Outsiders
from marfield.solvers.refinement import refine
from marfield.tree.model import TreeModel

# Shares of the field's variance.
_PIN = 1e-22  # The noise that fixes a datum. A huge diagonal entry does Cholesky no harm.
_SOFT_PIN = 1e-11  # The same, where refinement needs the misfit's digits.
_LEAST_JITTER, _AMPLE_JITTER = 1e-11, 1e-8


class TreeSolver:
    """With `refined`, means and likelihoods are corrected by exact products with the covariance."""

    def __init__(
        self,
        geometry: Geometry,
        observed: Ints,
        thickness: Thickness,
        covariance: Covariance,
        refined: bool,
        workers: int | None,
        sums: Sums | None = None,
    ) -> None:
        self.geometry, self.observed, self.sums = geometry, observed, sums
        self.refined, self.workers = refined, workers
        cut = geometry.dissect(thickness, workers)
        self._outsiders = None
        if geometry.passive is not None:
            self._outsiders, cut = Outsiders.of(geometry.sites.points, cut, geometry.passive)
        state = cut.own + cut.kept
        require_memory(
            16 * float(cut.own @ state) + 64 * float(state.max()) ** 2,
            f"A tree that is accurate enough for these {len(geometry.sites):,} points",
        )
        self._tree = SeparatorTree(geometry.sites, cut, can_share(covariance, geometry.sites))

    def realize(self, prior: Prior) -> tuple[TreeModel, Floats]:
        """Return the tree's model and its jitter.

        More jitter spoils screening; less lets rounding drown the data's information.
        """
        level: float = np.clip(
            1e-6 * prior.noise.max(initial=0) / prior.scale, _LEAST_JITTER, _AMPLE_JITTER
        )
        level = max(level, min(prior.floor, ROUNDING_FLOOR) / 2)
        jitter = np.full(len(self.geometry.sites), level * prior.scale)
        at_points = prior.noise[: self.observed.size]
        jitter[self.observed] = np.minimum(jitter[self.observed], at_points / 2)
        if self.geometry.sites.lattice is not None:
            jitter[:] = jitter.min()
        try:
            model = self._tree.realize(prior.covariance, jitter, self.workers)
        except np.linalg.LinAlgError as error:
            raise NearlySingular(str(error)) from error
        if model.dynamics.least_variance < LEAST_VARIANCE * prior.scale:
            raise NearlySingular(f"{prior.covariance!r} is singular at these points.")
        return model, jitter

    def condition(
        self, realized: tuple[TreeModel, Floats], observed: Ints, prior: Prior
    ) -> Conditioned:
        pin = (_SOFT_PIN if self.refined else _PIN) * prior.scale
        if self.sums:
            return Fused(*realized, observed, prior, pin, self.workers, self.sums)
        return Conditioned(*realized, observed, prior, pin, self.workers)

    def solve(self, tree: Conditioned, columns: Floats) -> tuple[Floats, Floats, float]:
        """Return the means at the sites, the gram and the log-determinant."""
        if self.refined and len(columns):
            return refine(tree, self.geometry, columns)
        means, _, gram = tree.solve(columns)
        return means, gram, tree.log_determinant

    def likelihood(self, prior: Prior, columns: Floats) -> tuple[Floats, float]:
        return self.solve(self.condition(self.realize(prior), self.observed, prior), columns)[1:]

    def moments(self, prior: Prior, columns: Floats) -> Moments:
        return self.estimate(self.condition(self.realize(prior), self.observed, prior), columns)

    def estimate(self, tree: Conditioned, columns: Floats) -> Moments:
        if self._outsiders:
            return self._outsiders.moments(tree, columns)
        means, gram, log_determinant = self.solve(tree, columns)
        return Moments(gram, log_determinant, self._with_sums(means), tree.variances())

    def errors(self, prior: Prior, count: int, rng: np.random.Generator) -> Floats:
        tree = self.condition(self.realize(prior), self.observed, prior)
        return self._with_sums(tree.errors(count, rng))

    def _with_sums(self, fields: Floats) -> Floats:
        return np.vstack([fields, self.sums.wanted @ fields]) if self.sums else fields
