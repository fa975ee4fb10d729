"""Completing the model of several sources from their data.

The largest source chooses the family and the trend. Unless it is point data that outweigh the
rest, all sources then refine the covariance together. Last, each other source's noise is fitted.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from marfield._core.arrays import Floats, Ints
from marfield._core.threads import blas_threads, worker_count
from marfield.covariance.base import Covariance
from marfield.covariance.pairs import MatrixFunction
from marfield.domain.sites import Sites, distinct_points
from marfield.kriging.areas.nodes import Nodes
from marfield.kriging.areas.placement import data_nodes
from marfield.kriging.fitting.choice import choose_model
from marfield.kriging.fitting.evidence import Evidence
from marfield.kriging.fitting.families import FAMILIES
from marfield.kriging.fitting.likelihood import Composite, Search, fit_composite, polish
from marfield.kriging.fitting.parameters import Form
from marfield.kriging.fitting.selection import select
from marfield.kriging.fusion.groups import MixedGroups, spread_evenly
from marfield.kriging.fusion.noise import source_noise
from marfield.kriging.model import FieldModel
from marfield.kriging.problem import Problem
from marfield.kriging.trend import Trend
from marfield.solvers.routes import EXACT_DATA

_FEW_DATA = 30  # A largest source with fewer does not choose the family alone.
_SMOOTHEST = 1.5
_DOMINANT = 0.9  # The share of the data at which point data need no help.
_SCREENING_PAIRS, _FINAL_PAIRS = 1.2e6, 8e6
_POLISHED_NODES = 5000  # Up to so many points under the data, the full likelihood is cheap.
_MOST_SURVEYED = 20_000  # Data that tell of spacings and extents.


def fit_sources(
    problem: Problem,
    source: Ints,
    noise: Floats,
    *,
    covariance: Covariance | MatrixFunction | None,
    family: str | Covariance | None,
    trend: str | None,
    workers: int | None,
) -> FieldModel:
    """Fit what is left out. `source` and `noise` are per datum, with NaN for a noise to fit."""
    workers, noise, given = worker_count(workers), noise.copy(), noise
    counts = np.bincount(source)
    lead = np.flatnonzero(source == counts.argmax())
    is_pointwise = lead[-1] < problem.datum_site.size
    is_alone = lead.size == source.size
    with blas_threads(1):
        if is_pointwise and (is_alone or lead.size >= _FEW_DATA):
            model = choose_model(
                [_points_only(problem, lead)],
                covariance=covariance,
                family=family,
                noise_variance=None if np.isnan(given[lead[0]]) else given[lead],
                trend=trend,
                workers=workers,
            )
            noise[lead] = model.noise_variance
            needs_all = not is_alone and not _outweighs(problem, lead)
        elif covariance is None and (family in (None, *FAMILIES) or isinstance(family, Covariance)):
            lead = lead if lead.size >= _FEW_DATA else np.arange(source.size)
            model = _selected(
                _with_rows(problem, lead), source[lead], given[lead], family, trend, workers
            )
            needs_all = True
        else:  # Either nothing is left to choose, or this refuses the family.
            model = choose_model(
                [problem], covariance=covariance, family=family, noise_variance=0.0, trend=trend
            )
        if covariance is None and needs_all:
            model, fitted = _refined(problem, source, given, model, family == "matern", workers)
            # Only the largest source is sure to be well sampled there.
            noise = np.where(np.isnan(given) & (source == counts.argmax()), fitted, given)

        if np.isnan(noise).any():
            data, columns = data_nodes(problem), Trend.of(problem, model.trend).columns()[0]
            on_sites = problem.on_sites(model.covariance, model.trend)
            for index in np.argsort(-counts, kind="stable"):
                own = np.flatnonzero(source == index)
                if np.isnan(noise[own[0]]):
                    noise[own] = source_noise(on_sites, data, columns, noise, own, workers)
    return replace(model, noise_variance=noise)


class _AreaEvidence(Evidence):
    """Evidence whose spacings are those of the data's centres, and whose likelihood is theirs."""

    def __init__(
        self, problem: Problem, source: Ints, given: Floats, trend: str | None, workers: int
    ) -> None:
        self._whole, self._source, self._given = problem, source, given
        self._data = data_nodes(problem)
        super().__init__([_at_centres(problem, self._data)], None, trend, None, workers)
        self.count = source.size
        self.noises = None if np.isnan(given).any() else [float(given.max())]

    def sample(self, pairs: float) -> Composite:
        groups: Any = MixedGroups(self._data, self._source, self._given, pairs)
        return Composite([self._whole], [(groups, np.ones(groups.scored_count))])

    @cached_property
    def screening(self) -> Composite:
        return self.sample(_SCREENING_PAIRS)

    def validate(self, models: Any, trend_weights: Any, workers: int) -> tuple[Floats, Floats]:
        """Score the likelihood's own predictions, since hiding areas too would cost much."""
        found = self.screening.innovations(models, workers)
        deviation = np.exp(found.log_deviation)
        return found.residual * deviation, deviation


@dataclass(frozen=True, eq=False)
class _SourceSearch(Search):
    """A search with a noise for each source that is `unknown`."""

    unknown: Ints
    source: Ints  # Of each datum.
    given: Floats

    def start(self, noise: float) -> tuple[Floats, Floats, Floats]:
        vector, low, high = (
            np.append(part[:-1], np.repeat(part[-1], self.unknown.size))
            for part in super().start(noise)
        )
        return vector, low, high

    def models(self, vector: Floats, layers: int) -> list[FieldModel]:
        noises = np.zeros(self.source.max() + 1)
        noises[self.unknown] = np.exp(vector[vector.size - self.unknown.size :])
        return [replace(model, noise_variance=noises) for model in super().models(vector, layers)]

    def by_datum(self, model: FieldModel) -> FieldModel:
        fitted = np.asarray(model.noise_variance)[self.source]
        return replace(model, noise_variance=np.where(np.isnan(self.given), fitted, self.given))


class _DatumSearch(_SourceSearch):
    """The same search for the full likelihood, which takes a noise for each datum."""

    def models(self, vector: Floats, layers: int) -> list[FieldModel]:
        return [self.by_datum(model) for model in super().models(vector, layers)]


def _selected(
    problem: Problem,
    source: Ints,
    given: Floats,
    family: str | Covariance | None,
    trend: str | None,
    workers: int,
) -> FieldModel:
    evidence = _AreaEvidence(problem, source, given, trend, workers)
    if evidence.is_flat:
        return choose_model(evidence.problems, family=family, trend=trend, workers=workers)
    model = select(evidence, family).models[0]
    # Averages hide the finest detail, so a very smooth family would promise too much about it.
    is_smooth = getattr(model.covariance, "smoothness", 0) > _SMOOTHEST
    if family is None and is_smooth and problem.functionals is not None:
        rougher = replace(model.covariance, smoothness=_SMOOTHEST)  # type: ignore[type-var]
        return replace(model, covariance=rougher)
    return model


def _refined(
    problem: Problem,
    source: Ints,
    given: Floats,
    model: FieldModel,
    any_smoothness: bool,
    workers: int,
) -> tuple[FieldModel, Floats]:
    """Fit the covariance's parameters to all sources. Also return each datum's noise."""
    evidence = _AreaEvidence(problem, source, given, model.trend, workers)
    covariance = model.covariance
    if evidence.is_flat:
        return model, np.zeros(source.size)
    sill = problem.on_sites(covariance, model.trend).diagonal(problem.sites.points[:64]).mean()
    if sill < 1e-12 * evidence.variance:  # The largest source was flat.
        covariance = covariance.scaled(evidence.variance / sill)
    form = Form(covariance, evidence.scales, any_smoothness)
    unknown = np.unique(source[np.isnan(given)])
    search = _SourceSearch(form, model.trend, None, evidence.variance, unknown, source, given)
    noise = max(float(np.mean(model.noise_variance)), 1e-3 * evidence.variance)
    composite = evidence.sample(_FINAL_PAIRS)
    fit = fit_composite(composite, search, noise, workers)
    fitted = search.by_datum(fit.models[0])
    if source.size <= EXACT_DATA and len(data_nodes(problem).points) <= _POLISHED_NODES:
        whole = fit._replace(search=_DatumSearch(**vars(search)), models=[fitted])
        (fitted,) = polish(whole, composite, 2, workers)
    return FieldModel(fitted.covariance, 0.0, model.trend), np.asarray(fitted.noise_variance)


def _outweighs(problem: Problem, lead: Ints) -> bool:
    """Whether these point data are most of the data, and span most of the region."""
    points = problem.sites.points.take(problem.datum_site[lead], axis=0)
    extent = np.linalg.norm([np.ptp(axis) for axis in points.T])
    return bool(lead.size >= _DOMINANT * problem.values.size and extent > problem.diameter / 3)


def _with_rows(problem: Problem, rows: Ints) -> Problem:
    """Keep these data. The targets take their covariates, which others need not determine."""
    points, covariates = problem.datum_site.size, problem.covariates[rows]
    sums = rows[rows >= points] - points
    return replace(
        problem,
        datum_site=problem.datum_site[rows[rows < points]],
        functionals=problem.functionals[sums] if sums.size else None,
        values=problem.values[rows],
        covariates=covariates,
        target_covariates=np.broadcast_to(covariates.mean(axis=0), problem.target_covariates.shape),
        rows=problem.rows[rows],
    )


def _points_only(problem: Problem, rows: Ints) -> Problem:
    """Keep these point data. The nodes of wanted areas stand for the gaps that matter."""
    part = _with_rows(problem, rows)
    if part.target_functionals is None:
        return part
    site, counts = part.target_functionals.indices, np.diff(part.target_functionals.indptr)
    covariates = np.repeat(part.target_covariates, counts, axis=0)
    return replace(
        part,
        target_site=site.astype(np.int64),
        target_covariates=covariates,
        target_functionals=None,
    )


def _at_centres(problem: Problem, data: Nodes) -> Problem:
    """Pose the problem as if each datum were a point, with some of the targets."""
    pointwise = _points_only(problem, np.arange(len(data)))
    rows = spread_evenly(np.arange(len(data)), _MOST_SURVEYED)
    wanted = spread_evenly(np.arange(pointwise.target_site.size), _MOST_SURVEYED)
    targets = problem.sites.points[pointwise.target_site[wanted]]
    points, site = distinct_points(np.vstack([data.take(rows).centres(), targets]))
    return Problem(
        Sites(points),
        site[: rows.size],
        problem.values[rows],
        site[rows.size :],
        pointwise.covariates[rows],
        pointwise.target_covariates[wanted],
        problem.rows[rows],
        problem.frame,
    )
