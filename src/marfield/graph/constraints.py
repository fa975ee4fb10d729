"""Exact inference under linear constraints, even where J alone is singular.

A few variables are pinned, so that a sparse factor exists. The constraints and the removal of the
pins are then two corrections of low rank.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from marfield._core.arrays import Floats
from marfield._core.memory import require_memory
from marfield.graph.exact import DefinitenessError, Factor, Plan, factor_and_mean, not_definite
from marfield.graph.model import GraphModel
from marfield.graph.pattern import Matrix

_ROUNDING = 1e-10


@dataclass(frozen=True, eq=False)
class ConstrainedFactor:
    """The covariance is the pinned one, less ``removed removed'``, plus ``freed freed'``."""

    pinned: Factor
    whitened: Floats  # The constraints' rows, made white under the pinned covariance.
    removed: Floats
    freed: Floats
    log_determinant: float  # Of J in an orthonormal basis of the directions left free.

    def solve(self, columns: Floats) -> Floats:
        x = self.pinned.solve(columns)
        return x - self.removed @ (self.whitened @ x) + self.freed @ (self.freed.T @ columns)

    def variances(self) -> Floats:
        change = (self.freed**2).sum(axis=1) - (self.removed**2).sum(axis=1)
        return np.asarray(np.maximum(self.pinned.variances() + change, 0.0))

    def errors(self, count: int, rng: np.random.Generator) -> Floats:
        x = self.pinned.errors(count, rng)
        extra = self.freed @ rng.standard_normal((self.freed.shape[1], count))
        return x - self.removed @ (self.whitened @ x) + extra


def constrained_factor_and_mean(
    model: GraphModel, A: Matrix, b: Floats, plan: Plan, workers: int | None
) -> tuple[Factor, Floats]:
    require_memory(64.0 * model.size * b.size, f"Imposing {b.size:,} constraints")
    # Orthonormal rows that mean the same. The pivots of the rows say which variables to pin.
    lengths = np.sqrt(A.power(2).sum(axis=1))
    lengths[lengths == 0] = 1
    basis, triangle = linalg.qr(A.T.toarray() / lengths, mode="economic")
    independent = np.abs(triangle.diagonal()) > _ROUNDING
    if b.size > model.size or not independent.all():
        row = np.append(independent, False).argmin()
        raise ValueError(f"Constraint {row} is empty, or follows from the ones before it.")
    values = linalg.solve_triangular(triangle, b / lengths, trans="T")
    pins = linalg.qr(basis.T, mode="r", pivoting=True)[1][: b.size].tolist()
    pinned, pins, stiffness = _pin(model, pins, plan, workers)

    spread = pinned.solve(basis)
    root = linalg.cholesky(basis.T @ spread, lower=True)
    removed = linalg.solve_triangular(root, spread.T, lower=True).T
    whitened = linalg.solve_triangular(root, basis.T, lower=True)
    pulls = np.zeros((model.size, len(pins)))
    pulls[pins, np.arange(len(pins))] = np.sqrt(stiffness)
    response = pinned.solve(pulls) - removed @ (removed.T @ pulls)
    slack, directions = linalg.eigh(np.eye(len(pins)) - pulls.T @ response)
    if slack[0] < _ROUNDING:
        culprit = pins[np.abs(directions[:, 0]).argmax()]
        raise not_definite(model, culprit, singular=slack[0] > -_ROUNDING)
    freed = response @ directions / np.sqrt(slack)
    log_determinant = pinned.log_determinant + 2 * np.log(root.diagonal()).sum()
    factor = ConstrainedFactor(
        pinned, whitened, removed, freed, float(log_determinant + np.log(slack).sum())
    )
    feasible = removed @ linalg.solve_triangular(root, values, lower=True)
    return factor, feasible + factor.solve((model.h - model.J @ feasible)[:, None])[:, 0]


def _pin(
    model: GraphModel, pins: list[int], plan: Plan, workers: int | None
) -> tuple[Factor, list[int], Floats]:
    """Stiffen J at `pins`, and at as many more variables as the constraints could fix."""
    diagonal, most = model.J.diagonal(), 2 * len(pins)
    while True:
        stiffness = np.where(diagonal[pins] > 0, diagonal[pins], 1.0)
        stiffer = diagonal + np.bincount(pins, stiffness, model.size)
        try:
            return factor_and_mean(model, plan, workers, stiffer)[0], pins, stiffness
        except DefinitenessError as error:
            if not error.singular or len(pins) == most or error.variable in pins:
                raise
            pins = [*pins, error.variable]
