"""Kriging with a model that is fully known."""

from collections.abc import Callable

import numpy as np

from marfield._core.arrays import Floats
from marfield._core.threads import worker_count
from marfield.covariance.base import positive
from marfield.kriging.model import FieldModel
from marfield.kriging.problem import Problem
from marfield.kriging.result import Result
from marfield.kriging.system import System
from marfield.kriging.trend import Trend
from marfield.solvers.interface import Moments, Prior
from marfield.solvers.routes import choose_solver, with_least_noise

_LEAST_EXPLAINED = 0.05  # The share of the field's variance, for a target to count as informed.


def predict(
    problem: Problem,
    model: FieldModel,
    *,
    tolerance: float = 0.05,
    workers: int | None = None,
    progress: Callable[[float], None] | None = None,
) -> Result:
    """Estimate the field at the problem's targets. The result's maps are flat."""
    tolerance, workers = positive("tolerance", tolerance), worker_count(workers)
    trend = Trend.of(problem, model.trend)
    basis, (columns, rough_weights) = trend.at_targets(), trend.columns()
    system = System.of(problem, model, columns)
    design, site = system.design, problem.target_site

    def solve(prior: Prior) -> Moments:
        solver = choose_solver(design, prior, tolerance, workers, progress=progress)
        return solver.moments(prior, system.columns)

    moments, prior = with_least_noise(solve, system.prior)
    weights, root, log_likelihood = system.regress(moments.gram, moments.log_determinant)
    # Without noise the field at a datum is that datum, whatever the rounding.
    exact = design.observed[prior.noise == 0]
    moments.means[exact], moments.variances[exact] = system.columns[prior.noise == 0], 0.0

    kriged, residual_variance = moments.means.take(site, axis=0), moments.variances[site]
    unexplained = basis - kriged[:, 1:]
    mean = basis @ rough_weights + kriged[:, 0] + unexplained @ weights
    loading = unexplained @ root
    variance = residual_variance + np.einsum("ij,ij->i", loading, loading)
    if not np.isfinite(mean.sum() + variance.sum() + log_likelihood):
        raise np.linalg.LinAlgError(
            "The estimate overflowed. Are the covariance and the values in the same units?"
        )

    def draw(count: int, rng: np.random.Generator) -> Floats:
        def errors_under(prior: Prior) -> Floats:
            solver = choose_solver(design, prior, tolerance, workers, joint=True)
            return solver.errors(prior, count, rng)

        errors, _ = with_least_noise(errors_under, prior)
        errors[exact] = 0.0
        draws = errors.take(site, axis=0) + loading @ rng.standard_normal((len(root), count))
        return np.add(draws.T, mean, order="C")

    noise = np.maximum(model.noise_variance, prior.floor * prior.scale)
    sill: float | Floats = prior.scale
    if not prior.covariance.stationary:
        sill = prior.covariance.diagonal(design.sites.points[site])
    return Result(
        mean=mean,
        std=np.sqrt(variance),
        predictive_std=np.sqrt(variance + np.median(noise)),
        informed=(residual_variance <= (1 - _LEAST_EXPLAINED) * sill) | system.intrinsic,
        log_likelihood=log_likelihood,
        covariance=model.covariance,
        noise_variance=noise if noise.ndim else float(noise),
        trend=model.trend,
        coefficients=trend.coefficients(rough_weights + weights),
        validation=model.validation,
        dropped=0,
        draw=draw,
    )
