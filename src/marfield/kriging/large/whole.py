"""Layers that are solved in one piece, just as they are in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from marfield._core.arrays import Bools, Floats
from marfield.kriging.exclusion import within_reach
from marfield.kriging.large.job import Fitted, Job, Solved, Source, facts_of
from marfield.kriging.large.parts import Cells, Piece
from marfield.kriging.large.tasks import task
from marfield.kriging.problem import Problem


@dataclass(frozen=True, eq=False)
class WholeLayer:
    """`shared` stands for the job in tasks."""

    shared: Any
    source: Source
    layer: int
    fitted: Fitted | None
    workers: int

    def solving(self, part: int) -> Any:
        piece = self.source.piece(self.layer, part)
        return task(_solve_layer, self.shared, self.layer, self.fitted, self.workers, piece)


def fit(job: Job, layers: Sequence[int], workers: int, *pieces: Piece) -> Fitted:
    """Fit the transform to these layers, and the rest of the model too if they share it."""
    problems, _, noises = zip(*(_posed(job, piece) for piece in pieces), strict=True)
    noise = np.concatenate(noises) if job.noise_per_datum else job.noise_variance
    with job.about(layers[0]):
        method = job.method.with_power(problems, noise, workers)
        return Fitted(method, method.fit(problems, noise, workers) if job.shared_fit else None)


def _posed(job: Job, piece: Piece) -> tuple[Problem, Bools, float | Floats | None]:
    assert isinstance(job.ground, Cells)
    data, keep, values = job.ground.unpack(0, piece)[0], piece["keep"], piece["values"]
    if job.max_distance is not None:
        keep = keep & within_reach(job.ground.level, keep & ~np.isnan(values), job.max_distance)
    problem = Problem.on_grid(job.ground.grid, values, keep)
    terms = piece["covariates"][keep] if "covariates" in piece else problem.target_covariates
    problem = replace(problem, covariates=terms[problem.rows], target_covariates=terms)
    return replace(problem, rows=data.rows), keep, job.noise_of(data)


def _solve_layer(job: Job, layer: int, fitted: Fitted | None, workers: int, piece: Piece) -> Solved:
    if not job.checked(layer, 0, piece)[0].values.size:
        if job.layers == 1:
            raise job.no_data()
        return Solved({})
    problem, keep, noise = _posed(job, piece)
    with job.about(layer):
        method, model = fitted or (job.method, None)
        model = model or method.fit([problem], noise, workers)
        if job.noise_per_datum:
            model = replace(model, noise_variance=piece["noise"].ravel()[problem.rows])
        result = method.solve(problem, model, workers).scattered(keep)
    if job.keep_observed:
        values = piece["values"]
        result = result.with_mean(np.where(keep & ~np.isnan(values), values, result.mean))
    return Solved(result.maps(), facts=facts_of(result))
