"""What `fill` returns for a raster on Dask."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import dask.array as da
import dask.threaded
import numpy as np
from dask.base import compute, get_scheduler
from dask.highlevelgraph import HighLevelGraph
from dask.optimization import cull
from dask.task_spec import Task, TaskRef
from numpy.typing import ArrayLike, NDArray

from marfield._core.arrays import Floats
from marfield._core.threads import worker_count
from marfield.kriging.estimate import Estimate, blank, checked_probability
from marfield.kriging.labelled import labelled_like
from marfield.kriging.large.arrays import raster_job
from marfield.kriging.large.job import Solved, facts_in, no_samples
from marfield.kriging.large.overview import Overview
from marfield.kriging.large.parts import Cells
from marfield.kriging.large.planning import PlannedLayer
from marfield.kriging.large.tasks import Runner, task
from marfield.kriging.large.work import Work
from marfield.kriging.layers import Layers
from marfield.kriging.model import KrigingModel
from marfield.kriging.result import Result
from marfield.kriging.stack import StackResult
from marfield.kriging.warp import Warp


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LazyResult(Estimate):
    """Maps on Dask. They are computed when they are asked for or written, and not kept.

    For a stack, the attributes that describe the model are tuples with an entry for each layer.
    Small layers are fitted as they are filled, so asking for their model does all the work.
    """

    describe: Callable[[], Sequence[Result | None]]
    weigh: Callable[[], float] = lambda: np.nan
    draw: Callable[[int, np.random.Generator], Floats] = no_samples

    @cached_property
    def layers(self) -> tuple[Result | None, ...]:
        """Each layer's model, as a `Result` without maps, or None for a layer without data."""
        return tuple(self.describe())

    @cached_property
    def log_likelihood(self) -> float:
        """The sum over the layers. It takes one more pass over the data."""
        return self.weigh()

    @property
    def covariance(self) -> Any:
        return self._of_layers("covariance")

    @property
    def noise_variance(self) -> Any:
        """The median, where each datum has its own."""
        return self._of_layers("noise_variance")

    @property
    def trend(self) -> Any:
        return self._of_layers("trend")

    @property
    def coefficients(self) -> Any:
        return self._of_layers("coefficients")

    @property
    def validation(self) -> Any:
        return self._of_layers("validation")

    @property
    def model(self) -> KrigingModel:
        return StackResult(**self.maps(), draw=self.draw, layers=self.layers).model

    def _of_layers(self, name: str) -> Any:
        found = tuple(layer and getattr(layer, name) for layer in self.layers)
        return found[0] if len(found) == 1 else found

    def compute(self, **options: Any) -> Self:
        """Load all the maps in one pass. `options` go to ``dask.compute``."""
        return replace(self, **compute(self.maps(), **options)[0])

    def quantile(self, probability: float, *, predictive: bool = False) -> Any:
        name = f"quantile_{checked_probability(probability):.10g}"
        ask = partial(Estimate.quantile, probability=probability, predictive=predictive)
        return labelled_like(self.mean, self._by_block(ask), name)

    def exceedance(self, threshold: ArrayLike, *, predictive: bool = False) -> Any:
        if np.ndim(threshold) or np.isnan(threshold):
            return super().exceedance(threshold, predictive=predictive)
        ask = partial(Estimate.exceedance, threshold=threshold, predictive=predictive)
        name = f"exceedance_{np.asarray(threshold):.10g}"
        return labelled_like(self.mean, self._by_block(ask), name, unitless=True)

    def _by_block(self, ask: Callable[[Estimate], Any]) -> Any:
        maps = {name: da.asarray(values) for name, values in self.maps().items()}
        return da.map_blocks(
            partial(_asked, ask, self.warp, tuple(maps)), *maps.values(), dtype=float
        )

    def __repr__(self) -> str:
        return f"LazyResult(shape={self.mean.shape})"

    def _repr_html_(self) -> str:
        return f"<code>{self!r}</code>"


def _asked(ask: Callable[[Estimate], Any], warp: Warp, names: Sequence[str], *blocks: Any) -> Any:
    return ask(Estimate(**dict(zip(names, blocks, strict=True)), draw=no_samples, warp=warp))


def fill_lazily(layers: Layers, **arguments: Any) -> LazyResult:
    """Take the arguments of `fill`. Fit large layers now, and leave all solving to Dask."""
    workers, is_local = arguments["workers"], get_scheduler() in (None, dask.threaded.get)
    runner = Runner(threads=worker_count(workers) if workers is not None and is_local else None)
    job, source = raster_job(layers, runner, **arguments)
    work = Work(job, source, runner)
    ready = work.ready(range(job.layers))
    if not any(ready):
        raise job.no_data()
    tasks = [[layer and layer.solving(part) for part in range(len(job.ground))] for layer in ready]
    planned = [layer for layer in ready if isinstance(layer, PlannedLayer)]

    def describe() -> list[Result | None]:
        if job.is_whole:
            return runner.run([task(facts_in, solving) for (solving,) in tasks])
        return [layer.facts if isinstance(layer, PlannedLayer) else None for layer in ready]

    def weigh() -> float:
        if job.is_whole:
            return sum(layer.log_likelihood for layer in result.layers if layer)
        return sum(runner.run_together([layer.log_likelihood() for layer in planned]))

    maps = assembled(layers, job.ground, job.map_names, tasks, runner.graph)
    result = LazyResult(
        **maps, warp=work.warp, layout=Overview(layers), describe=describe, weigh=weigh
    )
    return result


def assembled(
    layers: Layers,
    cells: Any,
    names: Sequence[str],
    tasks: Sequence[Sequence[Any]],
    graph: dict[Any, Any],
) -> dict[str, Any]:
    """Make maps of the tasks, by layer and part, that give a `Solved`. None leaves a part empty."""
    assert isinstance(cells, Cells)
    solving = {each.key: each for row in tasks for each in row if each is not None}
    base = str(task(assembled).key)
    needed = cull(graph | solving, list(solving))[0]
    shape = (len(tasks), *cells.grid.shape)
    chunks = da.core.normalize_chunks((1, *cells.side), shape)
    maps = {}
    for name in names:
        label, dtype = f"{name}-{base}", np.dtype(bool if name == "informed" else float)
        picks: dict[Any, Task] = {}
        for part, block in enumerate(np.ndindex(cells.counts)):
            for layer, row in enumerate(tasks):
                key, solved = (label, layer, *block), row[part] and TaskRef(row[part].key)
                picks[key] = Task(key, _pick, solved, name, cells.shape_of(part), dtype)
        both = HighLevelGraph({base: needed, label: picks}, {base: set(), label: {base}})
        pile: Any = da.Array(both, label, chunks, dtype)
        maps[name] = layers.like_input(pile, name)
    return maps


def _pick(solved: Solved | None, name: str, shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    found = solved.maps.get(name) if solved else None
    return (blank(shape, dtype) if found is None else found)[None]
