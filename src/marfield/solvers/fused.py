"""Simple kriging in a tree with weighted sums of the sites, as data and as targets."""

from typing import Any

import numpy as np
from scipy import sparse

from marfield._core.arrays import Floats, Ints
from marfield.solvers.conditioned import Conditioned
from marfield.solvers.interface import Prior, Sums
from marfield.tree.factor import Factor, factorize
from marfield.tree.model import TreeModel
from marfield.tree.multipliers import with_multipliers
from marfield.tree.sweeps import MEASURED, WATCHED

_LEAST_NOISE = 1e-11  # As a share of the variance. It lets noise-free sums repeat one another.
_FAINT = 1e-30  # A watched sum is scaled by this, so that it disturbs nothing but by its square.


class Fused(Conditioned):
    """Data are the observed sites, then the measured sums. Variances end with wanted sums."""

    def __init__(
        self,
        model: TreeModel,
        jitter: Floats,
        observed: Ints,
        prior: Prior,
        least_noise: float,
        workers: int | None,
        sums: Sums,
    ) -> None:
        self.sums, at_points = sums, prior.of(np.arange(observed.size))
        self._plain = (model, jitter, observed, at_points, least_noise, workers)
        least = _LEAST_NOISE * prior.scale * abs(sums.measured).sum(axis=1) ** 2
        self._sum_noise = np.maximum(prior.noise[observed.size :], least)
        super().__init__(*self._plain)
        self.prior = prior

    def _factorize(self) -> Factor:
        dynamics, field = self.model.dynamics, self.model.field
        variables = [field]
        for weights, role in ((self.sums.measured, MEASURED), (self.sums.wanted, WATCHED)):
            added = field[:0]
            if weights.shape[0]:
                parts = weights.data, variables[0][weights.indices], weights.indptr
                dynamics, moved, added = with_multipliers(dynamics, sparse.csr_array(parts), role)
                variables = [moved[group] for group in variables]
            variables.append(added)
        self._field, self._measured, self._watched = variables

        measured, wanted = self.sums.measured.tocoo(), self.sums.wanted.tocoo()
        diagonal = np.concatenate([self._field[self.observed], self._measured])
        rows = np.concatenate([diagonal, self._measured[measured.row], self._watched[wanted.row]])
        columns = np.concatenate([diagonal, self._field[measured.col], self._field[wanted.col]])
        values = [1 / self._point_noise, -self._sum_noise, measured.data, _FAINT * wanted.data]
        shape = (dynamics.layout.own_start[-1],) * 2
        information = sparse.csc_array((np.concatenate(values), (rows, columns)), shape)
        return factorize(dynamics, information, self.workers)

    def _check_rounding(self) -> None:
        Conditioned(*self._plain)

    @property
    def noise(self) -> Floats:
        return np.append(self._point_noise, self._sum_noise)

    @property
    def operator(self) -> Any:
        return self.sums.after_sites(self.observed, self.sums.measured)

    def solve(self, columns: Floats) -> tuple[Floats, Floats, Floats]:
        at_points, of_sums = np.split(columns, [self.observed.size])
        potential = self._potential(at_points)
        potential[self._measured] = of_sums
        state, drive = self._factor.solve(potential)
        means, weights, gram = self._read(at_points, state, drive)
        multipliers = state[self._measured]
        gram += multipliers.T @ (multipliers * self._sum_noise[:, None])
        return means, np.vstack([weights, -multipliers]), gram

    def variances(self) -> Floats:
        variances = self._factor.variances()
        return np.append(self._at_sites(variances), variances[self._watched] / _FAINT**2)

    def errors(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw given the points alone, and take out what the measured sums would reveal."""
        errors = Conditioned(*self._plain).errors(count, rng)
        if self._sum_noise.size:
            seen = self.sums.measured @ errors
            seen += np.sqrt(self._sum_noise)[:, None] * rng.standard_normal(seen.shape)
            errors -= self.solve(np.vstack([np.zeros((self.observed.size, count)), seen]))[0]
        return errors
