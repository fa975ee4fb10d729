"""Completing a model from the data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from marfield._core.threads import blas_threads, worker_count
from marfield.covariance.base import Covariance, as_covariance
from marfield.covariance.families import Matern
from marfield.covariance.pairs import MatrixFunction
from marfield.kriging.fitting.evidence import Evidence
from marfield.kriging.fitting.families import FAMILIES
from marfield.kriging.fitting.likelihood import Composite, Fit, Search, fit_composite, polish, refit
from marfield.kriging.fitting.selection import rough_covariance, select
from marfield.kriging.fitting.strata import WHOLE
from marfield.kriging.model import FieldModel, checked_noise
from marfield.kriging.problem import Problem
from marfield.kriging.scores import score
from marfield.solvers.routes import EXACT_DATA

_ALWAYS_POLISHED, _POLISHED_IF_NOISY = 20_000, 250_000  # Data.
_FINE = 1e-4  # The gain in log-likelihood below which the last search stops.


def choose_model(
    problems: Sequence[Problem],
    *,
    covariance: Covariance | MatrixFunction | None = None,
    family: str | Covariance | None = None,
    noise_variance: Any = None,
    trend: str | None = None,
    workers: int | None = None,
) -> FieldModel:
    """Fit what is left out. Several problems share the model, but not the trend's coefficients.

    `noise_variance` is a number, or one for each datum of all the problems.
    """
    workers = worker_count(workers)
    if covariance is not None and family is not None:
        raise ValueError("Give a covariance to use as it is, or a family to fit, not both.")
    if not (family is None or isinstance(family, Covariance) or family in FAMILIES):
        raise ValueError(
            f"family must be a covariance or one of {', '.join(FAMILIES)}; got {family!r}."
        )
    if noise_variance is not None and np.ndim(noise_variance) == 0:
        noise_variance = checked_noise(noise_variance)
    if covariance is not None:
        covariance, trend = as_covariance(covariance), trend or "constant"
        if noise_variance is not None:
            return FieldModel(covariance, noise_variance, trend)

    guide = family if isinstance(family, Covariance) else covariance
    with blas_threads(1):
        evidence = Evidence(problems, noise_variance, trend, guide, workers)
        if evidence.is_flat:
            model = FieldModel(covariance or _for_flat_data(evidence), 0.0, trend or "constant")
        elif covariance is not None:
            composite = evidence.final(covariance)
            search = Search(covariance, trend or "constant", None, evidence.variance)
            fit = fit_composite(composite, search, evidence.variance / 10, workers, _FINE)
            model = _finished(evidence, fit, composite)[0]
        else:
            if evidence.is_layered and guide is None:
                guide = rough_covariance(evidence)
                evidence = Evidence(problems, noise_variance, trend, guide, workers)
            model = _fitted(evidence, family)
    return model if noise_variance is None else replace(model, noise_variance=noise_variance)


def _for_flat_data(evidence: Evidence) -> Covariance:
    """Data that the trend fits exactly leave no doubt, unless it would have fitted any."""
    deviation = (evidence.magnitude or 1.0) * (1e-14 if evidence.freedom > 0 else 1.0)
    return Matern(variance=deviation**2, length=evidence.largest.diameter / 10)


def _fitted(evidence: Evidence, family: str | Covariance | None) -> FieldModel:
    fit, composite = select(evidence, family), evidence.screening
    if evidence.largest.values.size > WHOLE:
        composite = evidence.final(fit.covariance)
    fit = refit(fit, composite, evidence.workers, enough=_FINE)
    models = _finished(evidence, fit, composite)
    error, std = evidence.validate(models, fit.innovations.trend_weights, evidence.workers)
    # Few data are each hidden more than once.
    validation = replace(score(error, 0.0, std), count=min(error.size, evidence.count))
    return replace(models[0], validation=validation)


def _finished(evidence: Evidence, fit: Fit, composite: Composite) -> list[FieldModel]:
    """Finish on the full likelihood where that is cheap, or where the composite one is weak."""
    models, largest = fit.models, evidence.largest.values.size
    # Near data screen far ones poorly when they are mostly noise.
    finest = np.exp(2 * np.median(fit.innovations.log_deviation[-200:]))
    is_noisy = np.median(models[0].noise_variance) > finest / 2
    # The other solvers adapt to the covariance, so their likelihood has steps.
    is_smooth = fit.covariance.screens or largest <= EXACT_DATA
    limit = _POLISHED_IF_NOISY if is_noisy else _ALWAYS_POLISHED
    if largest > WHOLE and is_smooth and evidence.count <= limit:
        steps = 8 if evidence.count <= EXACT_DATA else 2
        models = polish(fit, composite, steps, evidence.workers)
    is_negligible = evidence.noises is None and models[0].noise_variance < 1e-4 * finest
    if is_negligible and not any(problem.has_repeats for problem in evidence.problems):
        return [replace(model, noise_variance=0.0) for model in models]
    return models
