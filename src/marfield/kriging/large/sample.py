"""A first look at every part, and the sample of windows to which the model is fitted."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from marfield._core.arrays import Floats, Ints
from marfield.kriging.large.job import Fitted, Job, Source
from marfield.kriging.large.parts import Data, Piece, Places
from marfield.kriging.large.tasks import Rounds, task
from marfield.kriging.problem import Problem

_WINDOWS, _WINDOW_DATA = 20, 3500
_WINDOW_TARGETS = 500
# Drawn from all parts, to show the long range. Few targets, as no window surrounds them.
_SPREAD_DATA, _SPREAD_TARGETS = 2500, 200


class Sample(NamedTuple):
    data: Data
    targets: Places


class Survey(NamedTuple):
    """The data and targets that each part holds, and a sample of the layer."""

    counts: Ints
    wanted: Ints
    sample: Sample
    spread_targets: Places

    @property
    def is_complete(self) -> bool:
        return bool(self.sample.data.values.size == self.counts.sum())


def survey(job: Job, shared: Any, source: Source, layer: int) -> Rounds[Survey]:
    """Check every part, then take windows where the data are. `shared` stands for the job."""
    parts = range(len(job.ground))
    glances = yield [task(_glance, shared, layer, p, source.piece(layer, p)) for p in parts]
    counts, wanted, spread = zip(*glances, strict=True)
    windows = yield [
        task(_window, shared, part, source.piece(layer, part), int(quota))
        for part, quota in enumerate(_quotas(np.array(counts)))
        if quota
    ]
    data = Data.joined(each.data for each in (*spread, *windows))
    data = data.take(np.unique(data.rows, return_index=True)[1])
    spread_targets = np.concatenate([each.targets for each in spread])
    few = spread_targets[:: len(spread_targets) // _SPREAD_TARGETS + 1]
    targets = np.concatenate([few, *(each.targets for each in windows)])
    return Survey(np.array(counts), np.array(wanted), Sample(data, targets), spread_targets)


def _glance(job: Job, layer: int, part: int, piece: Piece) -> tuple[int, int, Sample]:
    data, targets = job.checked(layer, part, piece)
    rng, count = np.random.default_rng(part), -(-_SPREAD_DATA // len(job.ground))
    spread = Sample(
        data.take(_some(len(data.places), count, rng)), targets[_some(len(targets), count, rng)]
    )
    return len(data.places), len(targets), spread


def _quotas(counts: Ints) -> Ints:
    """Share the sample among the parts: a window for each equal share of the data."""
    total, size = counts.sum(), _WINDOWS * _WINDOW_DATA
    if total <= size:
        return counts
    # Where parts hold less than a window, it takes more of them.
    windows = int(size / np.average(np.minimum(counts, _WINDOW_DATA), weights=counts))
    marks = (np.arange(windows) + np.random.default_rng(0).random(windows)) * total / windows
    chosen = np.searchsorted(counts.cumsum(), marks, side="right")
    return np.minimum(np.bincount(chosen, minlength=counts.size) * _WINDOW_DATA, counts)


def _window(job: Job, part: int, piece: Piece, quota: int) -> Sample:
    data, targets = job.ground.unpack(part, piece)
    rng, positions = np.random.default_rng([part, 1]), job.ground.positions(data.places)
    centre, unit = positions[rng.integers(len(positions))], np.ptp(positions, axis=0)

    def remoteness(places: Places) -> Floats:
        apart = (job.ground.positions(places) - centre) / np.where(unit > 0, unit, 1.0)
        return np.asarray(np.abs(apart).max(axis=1))

    distance = remoteness(data.places)
    inside = np.argsort(distance, kind="stable")[:quota]
    if quota < distance.size:
        targets = targets[remoteness(targets) <= distance[inside[-1]]]
    return Sample(data.take(inside), targets[_some(len(targets), _WINDOW_TARGETS, rng)])


def _some(size: int, count: int, rng: np.random.Generator) -> Ints:
    return np.sort(rng.choice(size, min(size, count), replace=False))


def posed(job: Job, sample: Sample) -> Problem:
    data, ground = sample.data, job.ground
    problem = Problem.at_points(
        ground.positions(data.places),
        data.values,
        ground.positions(sample.targets),
        ground.geographic,
    )
    return replace(problem, rows=data.rows)


def fit(job: Job, layer: int, surveys: Sequence[Survey], whole: bool, workers: int) -> Fitted:
    """Fit the transform to the samples of one or more layers, or with `whole`, the model too."""
    problems = [posed(job, each.sample) for each in surveys]
    noise = job.noise_of(Data.joined(each.sample.data for each in surveys))
    with job.about(layer):
        method = job.method.with_power(problems, noise, workers)
        model = method.fit(problems, noise, workers) if whole else None
    if model and not all(each.is_complete for each in surveys):
        # The spread data lie alone, so the errors there overstate those in the real gaps.
        model = replace(model, validation=None)
    return Fitted(method, model)
