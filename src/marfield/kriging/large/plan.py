"""All that a part must know of the whole."""

from dataclasses import dataclass, replace

import numpy as np

from marfield._core.arrays import Floats, Ints
from marfield.domain.dissection import Thickness
from marfield.domain.sites import Geometry
from marfield.domain.tiles import Grading, Halo
from marfield.kriging.large.chart import Chart
from marfield.kriging.large.job import Job
from marfield.kriging.large.parts import Data, Places
from marfield.kriging.large.pyramid import Pyramid
from marfield.kriging.model import FieldModel
from marfield.kriging.problem import Problem
from marfield.kriging.system import System
from marfield.kriging.trend import Trend
from marfield.solvers.interface import Prior


@dataclass(frozen=True, eq=False)
class Field:
    """A layer's model, in terms that mean the same in every part.

    `model` has the median noise, where each datum has its own. `outermost` are sites of every
    problem, so that each spans the whole region.
    """

    job: Job
    layer: int
    model: FieldModel
    chart: Chart
    outermost: Places

    def problem(
        self, data: Data, targets: Places, *others: Places
    ) -> tuple[Problem, Geometry, list[Ints]]:
        problem, geometry, sites = self.chart.problem(data, targets, *others, self.outermost)
        return self.job.method.transformed(problem), geometry, sites[:-1]

    def system(self, problem: Problem, data: Data, columns: Floats) -> System:
        noise = data.noise if self.job.noise_per_datum else self.model.noise_variance
        return System.of(problem, replace(self.model, noise_variance=noise), columns)


@dataclass(frozen=True, eq=False)
class FittedTrend:
    """The trend's weights and a square root of their covariance, on a basis for all parts."""

    basis: Trend
    weights: Floats
    root: Floats

    def columns(self, problem: Problem) -> Floats:
        """Return the data less the trend, then the basis."""
        basis = self.at_targets(replace(problem, target_site=problem.datum_site))
        return np.column_stack([problem.values - basis @ self.weights, basis])

    def at_targets(self, problem: Problem) -> Floats:
        bare = replace(problem, target_covariates=np.empty((problem.target_site.size, 0)))
        return replace(self.basis, problem=bare).at_targets()

    @property
    def coefficients(self) -> Floats:
        return self.basis.coefficients(self.weights)


@dataclass(frozen=True, eq=False)
class Plan:
    """`prior` holds the median noise. Without a `thickness`, the few data are solved exactly."""

    field: Field
    prior: Prior
    trend: FittedTrend
    thickness: Thickness | None
    grading: Grading
    pyramid: Pyramid
    far_halo: Halo  # Of the pyramid's data.
    log_likelihood: float | None  # If it came as a by-product.
