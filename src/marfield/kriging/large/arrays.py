"""A raster on Dask, with its companions, as a job and the source of its pieces."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
from dask.base import compute, optimize
from dask.task_spec import TaskRef
from numpy.typing import NDArray

from marfield.kriging.exclusion import LONG_STACK
from marfield.kriging.large.job import Job
from marfield.kriging.large.parts import LARGEST_WHOLE, Cells, Piece
from marfield.kriging.large.tasks import Runner, task
from marfield.kriging.layers import Layers
from marfield.kriging.method import Method
from marfield.kriging.model import checked_noise
from marfield.kriging.raster_covariates import piled_covariates

_LARGEST_CHUNK = 2**22  # Cells.


@dataclass(frozen=True, eq=False)
class ArraySource:
    """Arrays of shape (layer, *grid.shape, ...), in like chunks that hold whole parts."""

    cells: Cells
    arrays: Mapping[str, Any]

    def piece(self, layer: int, part: int) -> Any:
        block, within = [], []
        cuts = (slice(layer, layer + 1), *self.cells.window(part))
        for cut, step in zip(cuts, self.arrays["values"].chunksize, strict=True):
            index, start = divmod(cut.start, step)
            block.append(index)
            within.append(slice(start, start + cut.stop - cut.start))
        chunks = [
            TaskRef((array.name, *block, *[0] * (array.ndim - len(block))))
            for array in self.arrays.values()
        ]
        return task(_cut, tuple(self.arrays), tuple(within), *chunks)


def _cut(names: tuple[str, ...], within: tuple[slice, ...], *chunks: NDArray[Any]) -> Piece:
    return {name: chunk[within][0] for name, chunk in zip(names, chunks, strict=True)}


def raster_job(
    layers: Layers,
    runner: Runner,
    *,
    noise_variance: Any = None,
    covariates: Any = None,
    mask: Any = None,
    max_distance: float | None = None,
    keep_observed: bool = False,
    shared_fit: bool = False,
    fill_always_missing: bool = False,
    workers: int | None = None,
    **choices: Any,
) -> tuple[Job, ArraySource]:
    """Take the arguments of `fill`, and add the arrays' own tasks to the runner's graph."""
    cells = Cells.of(layers.grid, layers.level)
    if max_distance is not None and not max_distance >= 0:
        raise ValueError(f"max_distance must not be negative; got {max_distance}.")
    terms = None if len(cells) > 1 else piled_covariates(layers, covariates)
    count = 0 if terms is None else terms.shape[-1]
    method = Method.of(replace(layers.space, covariates=count), **choices)
    has_covariates = covariates is not None and len(covariates) > 0
    for name, given in (("covariates", has_covariates), ("local_variance", method.local_variance)):
        if given and len(cells) > 1:
            raise ValueError(
                f"Layers of more than {LARGEST_WHOLE:,} cells cannot have {name} unless they are "
                "held in memory. Load the raster first."
            )
    values = _aligned(cells, layers.lazy_pile(layers.raster, "The raster")).astype(np.float64)
    arrays = {"values": values, "keep": da.ones_like(values, dtype=bool)}
    if mask is not None:
        arrays["keep"] = da.nan_to_num(layers.lazy_pile(mask, "The mask").astype(np.float32)) == 0
    if count:
        arrays["covariates"] = da.from_array(terms, (*values.chunks, -1), name=False)
        arrays["keep"] &= ~da.isnan(arrays["covariates"]).any(axis=-1)
    if not fill_always_missing:
        arrays["keep"] &= _ever_seen(values, layers.level.shape, runner)
    if per_datum := bool(np.ndim(noise_variance)):
        arrays["noise"] = layers.lazy_pile(noise_variance, "noise_variance").astype(np.float64)
    alike = [
        array.rechunk(values.chunks + array.chunks[values.ndim :]) for array in arrays.values()
    ]
    # Optimised together, so that a chunk that two of them need is read once.
    arrays = dict(zip(arrays, optimize(*alike), strict=True))
    for array in arrays.values():
        runner.graph.update(array.__dask_graph__())
    job = Job(
        ground=cells,
        method=method,
        layers=len(values),
        noise_variance=None
        if per_datum or noise_variance is None
        else checked_noise(noise_variance),
        noise_per_datum=per_datum,
        shared_fit=shared_fit,
        max_distance=max_distance,
        keep_observed=keep_observed,
    )
    return job, ArraySource(cells, arrays)


def _aligned(cells: Cells, values: Any) -> Any:
    """Rechunk as little as makes the chunks even, and each a whole number of parts."""
    sides = np.array(cells.side)
    if len(cells) > 1:
        sides *= np.maximum(np.rint(np.divide(values.chunksize[1:], sides)).astype(int), 1)
        if sides.prod() > _LARGEST_CHUNK:
            sides = np.minimum(sides, int(_LARGEST_CHUNK**0.5))  # A power of two, like a part.
    steps = min(values.chunksize[0], max(_LARGEST_CHUNK // int(sides.prod()), 1))
    return values.rechunk((steps, *sides.tolist()))


def _ever_seen(values: Any, level: tuple[int, ...], runner: Runner) -> Any:
    """Mark the cells of a level that some step observes, or all unless the stack is long."""
    steps = ~da.isnan(values.reshape(-1, *level))
    if len(steps) < LONG_STACK:
        return True
    seen = steps.any(axis=0)
    # It is needed again for every layer, so it is kept, at a bit a cell.
    packed_chunks = (*seen.chunks[:-1], tuple(-(-size // 8) for size in seen.chunks[-1]))
    packed = seen.map_blocks(np.packbits, axis=-1, chunks=packed_chunks, dtype=np.uint8)
    with runner.in_charge():
        bits, has_data = compute(packed, steps.any(axis=tuple(range(1, steps.ndim))))
    if has_data.sum() < LONG_STACK:
        return True
    stored = da.from_array(bits, packed_chunks, name=False)
    return stored.map_blocks(_unpacked, chunks=seen.chunks, dtype=bool)


def _unpacked(bits: NDArray[np.uint8], block_info: Any = None) -> NDArray[np.bool_]:
    count = block_info[None]["chunk-shape"][-1]
    return np.unpackbits(bits, axis=-1, count=count).view(np.bool_)
