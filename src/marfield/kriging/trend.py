"""The mean of a field as a sum of known functions with unknown coefficients."""

from dataclasses import dataclass

import numpy as np

from marfield._core.arrays import Floats, Ints
from marfield.kriging.problem import Problem

TRENDS = ("none", "constant", "linear")


class UndeterminedTrend(ValueError):
    """The targets need a part of the trend about which the data say nothing."""


@dataclass(frozen=True, eq=False)
class Trend:
    """Coordinates and covariates, made orthonormal over the data so that units never matter."""

    problem: Problem
    kind: str
    centre: Floats
    mixing: Floats
    unseen: Floats  # The combinations that do not vary over the data.

    @classmethod
    def of(cls, problem: Problem, kind: str) -> "Trend":
        if kind not in TRENDS:
            raise ValueError(f"trend must be one of {', '.join(map(repr, TRENDS))}; got {kind!r}.")
        raw = _raw(problem, kind, problem.datum_site, problem.covariates)
        centre = raw.mean(axis=0) * (kind != "none")
        spread = np.sqrt(np.mean((raw - centre) ** 2, axis=0))
        # A column that is constant but for rounding must not be magnified.
        spread = np.maximum(spread, 1e-6 * np.abs(centre)) + (spread == 0) * (centre == 0)
        scaled = (raw - centre) / spread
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
        basis = self._basis(
            _raw(self.problem, self.kind, self.problem.datum_site, self.problem.covariates)
        )
        level = values[0] * (self.kind != "none")
        fitted = (values - level) @ basis / values.size
        residual = values - level - basis @ fitted
        fitted[:1] += level
        return np.column_stack([residual, basis]), fitted

    def at_targets(self) -> Floats:
        problem = self.problem
        raw = _raw(problem, self.kind, problem.target_site, problem.target_covariates)
        if np.abs((raw - self.centre) @ self.unseen).max(initial=0) > 1e-5:
            raise UndeterminedTrend(
                "The data do not determine the trend at the targets: over the data, the "
                "coordinates or covariates are constant or collinear. Use a simpler trend."
            )
        return self._basis(raw)

    def coefficients(self, weights: Floats) -> Floats:
        """Express weights on the basis in the caller's units."""
        if self.kind == "none":
            return self.mixing @ weights
        slopes = self.mixing @ weights[1:]
        return np.append(weights[0] - self.centre @ slopes, slopes)

    def _basis(self, raw: Floats) -> Floats:
        varying = (raw - self.centre) @ self.mixing
        return varying if self.kind == "none" else np.column_stack([np.ones(len(raw)), varying])


def _raw(problem: Problem, kind: str, site: Ints, covariates: Floats) -> Floats:
    if kind != "linear":
        return covariates
    # Over a region of the sphere, "up" would be a quadratic term.
    axes = 3 if problem.is_global else problem.dimension
    return np.hstack([problem.sites.points.take(site, axis=0)[:, :axes], covariates])
