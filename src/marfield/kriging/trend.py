"""The mean of a field as a sum of known functions with unknown coefficients."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from marfield._core.arrays import Floats, Ints
from marfield.kriging.problem import Problem

TRENDS = ("none", "constant", "linear")


class UndeterminedTrend(ValueError):
    """The targets need a part of the trend about which the data say nothing."""


@dataclass(frozen=True, eq=False)
class Trend:
    """Coordinates and covariates, made orthonormal over the data so that units never matter.

    A functional holds the constant as many times as its weights add up to: its *mass*.
    """

    problem: Problem
    kind: str
    centre: Floats
    mixing: Floats
    unseen: Floats  # The combinations that do not vary over the data.

    @classmethod
    def of(cls, problem: Problem, kind: str) -> Trend:
        if kind not in TRENDS:
            raise ValueError(f"trend must be one of {', '.join(map(repr, TRENDS))}; got {kind!r}.")
        mass, raw = _at_data(problem, kind)
        if kind != "none" and not mass @ mass > 1e-20 * mass.size:
            raise UndeterminedTrend('Differences alone say nothing of a mean. Use trend="none".')
        centre = mass @ raw / (mass @ mass) if kind != "none" else np.zeros(raw.shape[1])
        raw = raw - mass[:, None] * centre
        spread = np.sqrt(np.mean(raw**2, axis=0))
        # A column that is constant but for rounding must not be magnified.
        spread = np.maximum(spread, 1e-6 * np.abs(centre)) + (spread == 0) * (centre == 0)
        scaled = raw / spread
        strength, directions = np.linalg.eigh(scaled.T @ scaled / len(raw))
        seen = strength > 1e-13
        directions = directions / spread[:, None]
        mixing = directions[:, seen] / np.sqrt(strength[seen])
        return cls(problem, kind, centre, mixing, directions[:, ~seen])

    def columns(self) -> tuple[Floats, Floats]:
        """Return the data less their least-squares trend, then the basis; and that trend.

        Taking the trend out first saves digits when it dwarfs the field.
        """
        values = self.problem.values
        mass, raw = _at_data(self.problem, self.kind)
        basis = self._basis(mass, raw)
        level = values[0] * (self.kind != "none" and mass[0] == 1)
        residual = values - level * mass
        fitted = residual @ basis / np.einsum("ij,ij->j", basis, basis)
        residual -= basis @ fitted
        fitted[:1] += level
        return np.column_stack([residual, basis]), fitted

    def at_targets(self) -> Floats:
        problem = self.problem
        given = problem.target_site, problem.target_functionals, problem.target_covariates
        mass, raw = _raw(problem, self.kind, *given)
        apart = (raw - mass[:, None] * self.centre) if self.unseen.size else raw[:0]
        if (1e-5 * np.abs(mass[: len(apart)]).clip(1) < np.abs(apart @ self.unseen).T).any():
            raise UndeterminedTrend(
                "The data do not determine the trend at the targets: over the data, the "
                "coordinates or covariates are constant or collinear. Use a simpler trend."
            )
        return self._basis(mass, raw)

    def coefficients(self, weights: Floats) -> Floats:
        """Express weights on the basis in the caller's units."""
        if self.kind == "none":
            return self.mixing @ weights
        slopes = self.mixing @ weights[1:]
        return np.append(weights[0] - self.centre @ slopes, slopes)

    def _basis(self, mass: Floats, raw: Floats) -> Floats:
        varying = (raw - mass[:, None] * self.centre) @ self.mixing
        return varying if self.kind == "none" else np.column_stack([mass, varying])


def _at_data(problem: Problem, kind: str) -> tuple[Floats, Floats]:
    return _raw(problem, kind, problem.datum_site, problem.functionals, problem.covariates)


def _raw(
    problem: Problem, kind: str, site: Ints, functionals: Any, covariates: Floats
) -> tuple[Floats, Floats]:
    """Return the masses, and the terms of the trend other than the constant."""
    mass = np.ones(len(covariates))
    if functionals is not None:
        mass[site.size :] = functionals.sum(axis=1)
    if kind != "linear":
        return mass, covariates
    points = problem.sites.points
    if problem.frame is not None and not problem.is_global:
        points = np.delete(points, 2, axis=1)  # Over a region, "up" would be a quadratic term.
    coords = points.take(site, axis=0)
    if functionals is not None:
        coords = np.vstack([coords, functionals @ points])
    return mass, np.hstack([coords, covariates])
