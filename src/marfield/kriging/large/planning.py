"""From a layer's parts to the tasks that solve them, in a few cheap rounds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from marfield._core.arrays import Floats, Ints
from marfield.domain.tiles import Halo
from marfield.kriging.estimate import MAPS
from marfield.kriging.large import coarse_trend, local, pyramid, sample
from marfield.kriging.large.chart import Chart
from marfield.kriging.large.job import Fitted, Job, Share, Source, no_samples
from marfield.kriging.large.plan import Field, Plan
from marfield.kriging.large.tasks import Rounds, Runner, task
from marfield.kriging.result import Result
from marfield.solvers.routes import EXACT_DATA
from marfield.solvers.tiled import graded


@dataclass(frozen=True, eq=False)
class PlannedLayer:
    """`shared` stands for the plan in tasks. `near` lists the parts that each one reads."""

    plan: Plan
    shared: Any
    source: Source
    near: dict[int, Ints]
    survey: sample.Survey

    def solving(self, part: int) -> Any:
        """Return the task that gives a part's `Solved`, or None if it has no targets."""
        return self._on(part, local.solve_part) if self.survey.wanted[part] else None

    def _on(self, part: int, function: Callable[..., Any]) -> Any:
        near = tuple(self.near[part].tolist())
        pieces = [self.source.piece(self.plan.field.layer, other) for other in near]
        return task(function, self.shared, part, near, *pieces)

    @property
    def facts(self) -> Result:
        """The model, as a result without maps. Its log-likelihood is NaN, unless it is known."""
        plan = self.plan
        model, method = plan.field.model, plan.field.job.method
        maps: dict[str, Any] = dict.fromkeys(MAPS, np.empty(0))
        return Result(
            **maps,
            draw=no_samples,
            warp=method.warp,
            log_likelihood=np.nan if plan.log_likelihood is None else plan.log_likelihood,
            covariance=model.covariance,
            noise_variance=float(plan.prior.noise[0]),
            trend=model.trend,
            coefficients=plan.trend.coefficients,
            validation=model.validation,
            dropped=0,
            space=method.space,
        )

    def regressed(self, shares: Sequence[Share]) -> tuple[Floats, Floats, float]:
        """Return the trend's correction, a root of its covariance, and the log-likelihood."""
        field, data = self.plan.field, self.plan.pyramid.data.take(np.arange(1))
        system = field.system(field.problem(data, data.places)[0], data, np.zeros((1, 1)))
        gram, constant = (np.sum(terms, axis=0) for terms in zip(*shares, strict=True))
        # Without a level of its own, the field has one datum less.
        return replace(system, log_normaliser=-system.intrinsic * np.log(2 * np.pi)).regress(
            gram, float(constant)
        )

    def weighed(self) -> Rounds[tuple[Floats, Floats, float]]:
        """Go over all the data for the likelihood."""
        counts = self.survey.counts
        shares = yield [self._on(part, local.weigh_part) for part in self.near if counts[part]]
        return self.regressed(shares)

    def log_likelihood(self) -> Rounds[float]:
        known = self.plan.log_likelihood
        return (yield from self.weighed())[2] if known is None else known


def planned(
    job: Job,
    source: Source,
    layer: int,
    survey: sample.Survey,
    fitted: Fitted | None,
    runner: Runner,
    workers: int,
) -> Rounds[PlannedLayer]:
    """Fit the model unless that is done. The few serial tasks use so many `workers`."""
    method, model = fitted or (job.method, None)
    if model is None:
        own = replace(job, method=method)
        ((method, model),) = yield [task(sample.fit, own, layer, [survey], True, workers)]
    job = replace(job, method=method)
    if job.noise_per_datum:
        model = replace(model, noise_variance=float(np.median(survey.sample.data.noise)))
    chart = Chart.of(job.ground, sample.posed(job, survey.sample), model.covariance)
    field = Field(job, layer, model, chart, survey.spread_targets[:0])

    count, used = int(survey.counts.sum()), np.flatnonzero(survey.counts + survey.wanted).tolist()
    share, shared_chart = pyramid.pyramid_share(count), runner.share(chart)
    trials = _trial_parts(survey.counts) if count > EXACT_DATA else []
    results = yield [
        *(task(local.pilot, field, part, source.piece(layer, part)) for part in trials),
        *(task(pyramid.summit, shared_chart, p, source.piece(layer, p), share) for p in used),
    ]
    pilots, summits = results[: len(trials)], dict(zip(used, results[len(trials) :], strict=True))
    top = pyramid.Pyramid.of(chart, summits)
    rim = np.concatenate([each.outermost for each in summits.values()])
    field = replace(field, outermost=pyramid.outermost(chart, rim))

    coarsest = top.data.take(np.arange(min(top.spacing.size, coarse_trend.MOST_DATA)))
    (coarse,) = yield [
        task(coarse_trend.coarse_trend, field, coarsest, count, survey.spread_targets, workers)
    ]
    thickness = max((found for found, _ in pilots), key=lambda found: found.lines, default=None)
    floor = max([coarse.prior.floor, *(floor for _, floor in pilots)])
    prior = replace(coarse.prior, noise=np.atleast_1d(model.noise_variance)).with_floor(floor)
    lines = 0.0 if thickness is None else thickness.lines
    grading = graded(chart.geometry(rim)[0], top.census, prior, lines, job.method.tolerance)
    reach = grading.reach_of(np.maximum(top.spacing, grading.typical))
    coords = chart.coords(top.data.places)
    far_halo = Halo(coords, np.full_like(reach, 1e150) if thickness is None else reach)
    plan = Plan(
        field, prior, coarse.trend, thickness, grading, top, far_halo, coarse.log_likelihood
    )

    extra = np.zeros(len(summits))
    if job.max_distance is not None:
        # Every target of a part has some datum within this distance, so none farther matters.
        low, high = np.array([each.box for each in summits.values()]).transpose(1, 0, 2)
        enough = KDTree(coords).query(low)[0] + np.linalg.norm(high - low, axis=1)
        most, least = chart.stretches
        extra = most * np.minimum(job.max_distance, enough / least)
    near = pyramid.neighbours(summits, grading, extra)
    layout = PlannedLayer(plan, runner.share(plan), source, near, survey)
    if coarse.is_enough:
        return layout
    correction, root, log_likelihood = yield from layout.weighed()
    trend = replace(plan.trend, weights=plan.trend.weights + correction, root=root)
    plan = replace(plan, trend=trend, log_likelihood=log_likelihood)
    return replace(layout, plan=plan, shared=runner.share(plan))


def _trial_parts(counts: Ints) -> list[int]:
    """Return the fullest part, and the one at the lower quartile of the data."""
    order = np.argsort(counts, kind="stable")
    emptier = np.searchsorted(counts[order].cumsum(), counts.sum() / 4)
    return sorted({int(order[emptier]), int(order[-1])})
