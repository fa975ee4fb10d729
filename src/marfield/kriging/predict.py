"""Kriging with a model that is fully known."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from marfield._core.arrays import Bools, Floats, Ints
from marfield._core.threads import worker_count
from marfield.covariance.base import positive
from marfield.kriging.model import FieldModel
from marfield.kriging.problem import Problem
from marfield.kriging.result import Result
from marfield.kriging.system import System, typical_variance
from marfield.kriging.trend import Trend
from marfield.solvers.interface import Moments, Prior
from marfield.solvers.routes import choose_solver, with_least_noise

_LEAST_EXPLAINED = 0.05  # The share of the field's variance, for a target to count as informed.
_LEFT_OUT_NOISE = 1e-8  # As a share of the variance. With less, a datum hides what the rest say.
_OVERFLOW = "The estimate overflowed. Are the covariance and the values in the same units?"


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
    if design.sums:
        site = np.append(site, len(design.sites) + np.arange(design.sums.wanted.shape[0]))

    def solve(prior: Prior) -> Moments:
        solver = choose_solver(design, prior, tolerance, workers, progress=progress)
        return solver.moments(prior, system.columns)

    moments, prior = with_least_noise(solve, system.prior)
    weights, root, log_likelihood = system.regress(moments.gram, moments.log_determinant)
    found = estimated(system, prior, moments, site, basis, root, weights)
    mean, variance = basis @ rough_weights + found.residual, found.variance
    if not np.isfinite(log_likelihood):
        raise np.linalg.LinAlgError(_OVERFLOW)

    def draw(count: int, rng: np.random.Generator) -> Floats:
        def errors_under(prior: Prior) -> Floats:
            solver = choose_solver(design, prior, tolerance, workers, joint=True)
            return solver.errors(prior, count, rng)

        errors, _ = with_least_noise(errors_under, prior)
        errors[found.exact] = 0.0
        draws = errors.take(site, axis=0) + found.loading @ rng.standard_normal((len(root), count))
        return np.add(draws.T, mean, order="C")

    noise = np.maximum(model.noise_variance, prior.floor * prior.scale)
    return Result(
        mean=mean,
        std=np.sqrt(variance),
        predictive_std=np.sqrt(variance + np.median(noise)),
        informed=found.informed,
        log_likelihood=log_likelihood,
        covariance=model.covariance,
        noise_variance=noise if noise.ndim else float(noise),
        trend=model.trend,
        coefficients=trend.coefficients(rough_weights + weights),
        validation=model.validation,
        dropped=0,
        draw=draw,
    )


class Estimated(NamedTuple):
    residual: Floats  # The mean, less the trend that was taken from the first column.
    variance: Floats
    informed: Bools
    loading: Floats  # Of the trend's standardised errors.
    exact: Ints  # The sites of data without noise.


def estimated(
    system: System,
    prior: Prior,
    moments: Moments,
    site: Ints,
    basis: Floats,
    root: Floats,
    weights: Floats,
) -> Estimated:
    """Add the trend's `weights`, whose covariance has this `root`, to simple kriging at `site`."""
    design = system.design
    # Without noise the field at a datum is that datum, whatever the rounding.
    noise_free = np.flatnonzero(prior.noise[: design.observed.size] == 0)
    exact = design.observed[noise_free]
    moments.means[exact], moments.variances[exact] = system.columns[noise_free], 0.0

    kriged, residual_variance = moments.means.take(site, axis=0), moments.variances[site]
    unexplained = basis - kriged[:, 1:]
    residual, loading = kriged[:, 0] + unexplained @ weights, unexplained @ root
    variance = residual_variance + np.einsum("ij,ij->i", loading, loading)
    if not np.isfinite(residual.sum() + variance.sum()):
        raise np.linalg.LinAlgError(_OVERFLOW)

    sill, is_point = np.full(site.size, np.inf), site < len(design.sites)  # Sums are informed.
    if prior.covariance.stationary:
        sill[is_point] = prior.scale
    else:
        sill[is_point] = prior.covariance.diagonal(design.sites.points[site[is_point]])
    informed = (residual_variance <= (1 - _LEAST_EXPLAINED) * sill) | system.intrinsic
    return Estimated(residual, variance, informed, loading, exact)


def leave_one_out(
    problem: Problem, model: FieldModel, *, tolerance: float = 0.05, workers: int | None = None
) -> tuple[Floats, Floats]:
    """Return each point datum less its prediction from all other data, and the deviation of that.

    The trend is estimated afresh each time, yet it all takes one solve: dividing a datum's own
    factor out of the posterior at its site leaves what the others say. A datum that the trend
    cannot do without gets NaN.
    """
    count = problem.datum_site.size
    at_data = replace(
        problem,
        target_site=problem.datum_site,
        target_covariates=problem.covariates[:count],
        target_functionals=None,
    )
    least = _LEFT_OUT_NOISE * typical_variance(problem, model)
    noisy = replace(model, noise_variance=np.maximum(model.noise_variance, least))
    result = predict(at_data, noisy, tolerance=tolerance, workers=workers)
    noise = np.broadcast_to(result.noise_variance, problem.values.shape)[:count]
    others_share = 1 - result.std**2 / noise
    others_share[others_share < 1e-13] = np.nan
    return (problem.values[:count] - result.mean) / others_share, np.sqrt(noise / others_share)
