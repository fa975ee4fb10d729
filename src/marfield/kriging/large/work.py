"""A job's layers, each made ready to be solved part by part."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np

from marfield.kriging.large import sample, whole
from marfield.kriging.large.job import Fitted, Job, Source, facts_in
from marfield.kriging.large.planning import PlannedLayer, planned
from marfield.kriging.large.tasks import Rounds, Runner, task
from marfield.kriging.result import Result
from marfield.kriging.warp import Warp

_MOST_LAYERS = 16  # As many as a shared fit looks at in memory.

ReadyLayer = PlannedLayer | whole.WholeLayer | None  # None has no data.


@dataclass(frozen=True, eq=False)
class Work:
    """The job is read from `source`, and its tasks go to `runner`."""

    job: Job
    source: Source
    runner: Runner

    def ready(self, layers: Sequence[int]) -> list[ReadyLayer]:
        """Fit and plan these layers side by side. Those that are solved whole are not yet read."""
        job, common = self.job, self._common
        threads = max(self.runner.threads_in_task // len(layers), 1)
        if job.is_whole:
            return [whole.WholeLayer(self._shared, self.source, i, common, threads) for i in layers]

        def prepare(layer: int) -> Rounds[ReadyLayer]:
            survey = yield from sample.survey(job, self._shared, self.source, layer)
            if not survey.counts.any():
                if job.layers == 1:
                    raise job.no_data()
                return None
            return (
                yield from planned(job, self.source, layer, survey, common, self.runner, threads)
            )

        return self.runner.run_together([prepare(layer) for layer in layers])

    @contextmanager
    def for_a_while(self) -> Iterator[None]:
        """Let go of the plans that are made within."""
        self._shared, self._common  # noqa: B018  (these two must stay)
        before = dict(self.runner.graph)
        yield
        self.runner.graph = before

    def facts(self, layer: int) -> Result | None:
        """Return a layer's model, as a result without maps."""
        (ready,) = self.ready([layer])
        if isinstance(ready, whole.WholeLayer):
            return cast(Result | None, self.runner.run([task(facts_in, ready.solving(0))])[0])
        return ready.facts if ready else None

    @property
    def warp(self) -> Warp:
        return (self._common or self.job).method.warp

    @cached_property
    def _shared(self) -> Any:
        return self.runner.share(self.job)

    @cached_property
    def _common(self) -> Fitted | None:
        """Fit what the layers of a stack have in common: the transform, and perhaps the model."""
        job, source, run = self.job, self.source, self.runner.run
        if not ((job.shared_fit and job.layers > 1) or job.method.fits_power):
            return None
        counting = [
            task(_count, self._shared, layer, part, source.piece(layer, part))
            for layer in range(job.layers)
            for part in range(len(job.ground))
        ]
        counts = np.reshape(run(counting), (job.layers, -1)).sum(axis=1)
        occupied = np.flatnonzero(counts)
        if not occupied.size:
            raise job.no_data()
        spread = np.linspace(0, occupied.size - 1, _MOST_LAYERS).round().astype(int)
        chosen = np.unique(occupied[spread]) if job.shared_fit else [counts.argmax()]
        layers, threads = [int(layer) for layer in chosen], self.runner.threads_in_task
        if job.is_whole:
            pieces = [source.piece(layer, 0) for layer in layers]
            fitting = task(whole.fit, job, layers, threads, *pieces)
        else:
            surveys = [sample.survey(job, self._shared, source, layer) for layer in layers]
            found = self.runner.run_together(surveys)
            fitting = task(sample.fit, job, layers[0], found, job.shared_fit, threads)
        fitted: Fitted = run([fitting])[0]
        return fitted


def _count(job: Job, layer: int, part: int, piece: Any) -> int:
    return int(job.checked(layer, part, piece)[0].values.size)
