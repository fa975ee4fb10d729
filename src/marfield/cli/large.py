"""``marfield fill`` part by part: from file to file, within a budget or on a cluster."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from marfield._core.memory import machine_memory
from marfield.cli.fill_summary import Counts, layer_lines
from marfield.cli.findings import MAPS
from marfield.cli.machine import connected, in_memory_only, memory_size, resumable, stage
from marfield.cli.messages import abridged, counted, model_lines, say
from marfield.cli.options import Machine
from marfield.cli.outputs import Outputs
from marfield.files.paths import check_writable
from marfield.files.scratch import Saved, Scratch, check_room
from marfield.files.sentinels import check_sentinels
from marfield.files.suffixes import GEOTIFF, NETCDF, ZARR, has_suffix
from marfield.kriging.capacity import BYTES_PER_CELL
from marfield.kriging.estimate import blank
from marfield.kriging.labels import layer_labels
from marfield.kriging.large import budget
from marfield.kriging.large.arrays import raster_job
from marfield.kriging.large.job import Job, Solved, Source
from marfield.kriging.large.lazy import LazyResult, assembled
from marfield.kriging.large.overview import Overview
from marfield.kriging.large.parts import Cells, Piece
from marfield.kriging.large.planning import PlannedLayer
from marfield.kriging.large.tasks import Runner, task
from marfield.kriging.large.work import Work
from marfield.kriging.layers import Layers

_LONG_STACK = 2**22  # Cells. From here on a stack is worth being able to resume.
_PLANS_AT_ONCE, _PLANS_ON_CLUSTER, _WHOLE_AT_ONCE = 4, 64, 4096
_DISK_PER_CELL, _DISK_PER_MAP = 18, 16  # Bytes: the inputs, then a map as saved and as written.


def check_possible(output: Path, cells: int) -> None:
    """Refuse a raster that fits neither memory nor disk, before its windows are even listed."""
    if cells * BYTES_PER_CELL > machine_memory():
        check_writable([output], [])
        _check_disk(output, cells, len(MAPS))


def _check_disk(output: Path, cells: int, maps: int) -> None:
    check_room(output, cells * (_DISK_PER_CELL + maps * _DISK_PER_MAP))


def threads_in_memory(
    layers: Layers, outputs: Outputs, machine: Machine, choices: dict[str, Any], covariates: bool
) -> int | None:
    """Return the threads with which to fill a raster in memory, or None to go part by part.

    The budget and the cluster never move a layer between ways that give different numbers.
    """
    size, is_cut = layers.raster.size, len(Cells.of(layers.grid, layers.level)) > 1
    room = budget.Budget(memory_size(machine.memory), choices["workers"], BYTES_PER_CELL * size)
    per_thread = budget.whole_bytes(math.prod(layers.grid.shape))
    needs = in_memory_only(outputs.products, choices, local_variance=is_cut)
    needs += ["--covariate"] * (covariates and is_cut)
    if not has_suffix(outputs.path, (*NETCDF, *GEOTIFF)):
        needs.append("an output other than .nc, .tif or .zarr")
    if machine.scheduler is None and room.allows(per_thread):
        return room.threads(per_thread) if needs or not (is_cut or size > _LONG_STACK) else None
    if needs:
        raise room.ruled_out(needs, machine.scheduler is not None, per_thread)
    return None


@dataclass(frozen=True, eq=False)
class FileRun:
    """`arguments` are those of `fill`. `block_cells` is the most that a file unpacks at once."""

    layers: Layers
    arguments: dict[str, Any]
    outputs: Outputs
    machine: Machine
    block_cells: int
    nodata: tuple[float, ...]

    def run(self, inputs: Sequence[Path], settings: str) -> None:
        """Fill and write. A run with the same inputs and `settings` takes up this one's parts."""
        assert self.outputs.path is not None
        runner = Runner(threads=self._threads(0.0))
        with connected(self.machine.scheduler, self._quiet) as runner.client:
            job, source = raster_job(self.layers, runner, **self.arguments)
            _check_disk(self.outputs.path, self.layers.raster.size, len(job.map_names))
            scratch = Scratch.beside(self.outputs.path, inputs, settings)
            with resumable(scratch, runner.client):
                self._read(job, source, scratch, runner)
                work = Work(job, scratch, replace(runner, graph={}))
                self._solve(work, scratch)
                lines = self._write(work, scratch)
        say(*lines, quiet=self._quiet)

    @property
    def _quiet(self) -> bool:
        return self.outputs.products.quiet

    def _threads(self, per_part: float) -> int:
        """Return the threads that the budget allows, when a part is known to need so much."""
        layers, workers = self.layers, self.arguments["workers"]
        cells, size = math.prod(layers.grid.shape), layers.raster.size
        held = 8.0 * size * len(self.arguments["covariates"]) + cells / 8
        if len(Cells.of(layers.grid, layers.level)) > 1:
            at_once = _PLANS_AT_ONCE if self.machine.scheduler is None else _PLANS_ON_CLUSTER
            held += budget.plan_bytes(cells) * min(size // cells, at_once)
            per_thread = max(per_part, budget.PART_BYTES)
        else:
            per_thread = budget.whole_bytes(cells) + BYTES_PER_CELL * cells
        per_thread = max(per_thread, budget.reading_bytes(self.block_cells))
        room = budget.Budget(memory_size(self.machine.memory), workers, held)
        return room.threads(per_thread if self.machine.scheduler is None else budget.WRITING_BYTES)

    def _read(self, job: Job, source: Source, scratch: Scratch, runner: Runner) -> None:
        """Unpack each window once, since a part is read again for each of its neighbours."""
        tasks = [
            task(_store, scratch.input(*key), source.piece(*key), self.nodata)
            for key in np.ndindex(job.layers, len(job.ground))
            if not scratch.input(*key).exists()
        ]
        with stage("Reading", self._quiet) as progress:
            runner.run(tasks, progress)

    def _solve(self, work: Work, scratch: Scratch) -> None:
        job, runner = work.job, work.runner
        parts, total = range(len(job.ground)), job.layers * len(job.ground)
        left = {
            layer: missing
            for layer in range(job.layers)
            if (missing := [part for part in parts if not scratch.result(layer, part).exists()])
        }
        done = total - sum(map(len, left.values()))
        if done:
            say(f"Resuming: {done:,} of {counted(total, 'part')} are done.", quiet=self._quiet)
        at_once = _PLANS_ON_CLUSTER if runner.client else _PLANS_AT_ONCE
        at_once = _WHOLE_AT_ONCE if job.is_whole else at_once
        with stage("Filling", self._quiet, done / total) as progress:
            for start in range(0, len(left), at_once):
                batch = list(left)[start : start + at_once]
                with work.for_a_while():
                    ready, tasks = work.ready(batch), []
                    for layer, each in zip(batch, ready, strict=True):
                        lines = model_lines(each.facts) if isinstance(each, PlannedLayer) else []
                        for part in left[layer]:
                            solving, saved = (
                                each and each.solving(part),
                                scratch.result(layer, part),
                            )
                            tasks.append(
                                task(_finish, saved, scratch.input(layer, part), lines, solving)
                            )
                    needs = [
                        budget.part_bytes(x.plan) for x in ready if isinstance(x, PlannedLayer)
                    ]
                    runner.threads = self._threads(max(needs, default=0.0))
                    runner.run(tasks, partial(_overall, progress, done, len(tasks), total))
                done += len(tasks)

    def _write(self, work: Work, scratch: Scratch) -> list[str]:
        job, layers, runner = work.job, self.layers, work.runner
        saved = [[scratch.result(i, p) for p in range(len(job.ground))] for i in range(job.layers)]
        models = [row[0]["model"].tolist() for row in saved]
        if not any(models):
            raise job.no_data()
        first = next(index for index, lines in enumerate(models) if lines)
        tasks = [[task(_restored, each) for each in row] for row in saved]
        result = LazyResult(
            **assembled(layers, job.ground, job.map_names, tasks, {}),
            warp=work.warp,
            layout=Overview(layers, first),
            describe=lambda: [work.facts(first)],
        )
        is_shared = job.shared_fit or self.arguments["model"] is not None
        lines = layer_lines(models, layer_labels(layers.raster, layers.dims), is_shared)
        counts = Counts(
            *np.sum([each["counts"] for row in saved for each in row], 0).tolist()
        ).lines()
        # Only a Zarr store takes many writers.
        writer = runner if has_suffix(self.outputs.path, ZARR) else Runner(threads=1)
        with stage("Writing", self._quiet), writer.in_charge():
            written = self.outputs.write(result, lines, counts)
        return [*abridged(lines), *counts, *written]


def _overall(
    progress: Callable[[float], None], done: int, batch: int, total: int, share: float
) -> None:
    progress((done + share * batch) / total)


def _store(saved: Saved, piece: Piece, nodata: tuple[float, ...]) -> None:
    check_sentinels(piece["values"][piece["keep"]], nodata, "The raster")
    saved.save(piece)


def _finish(saved: Saved, piece: Saved, lines: list[str], solved: Solved | None) -> None:
    values, (maps, facts) = piece["values"], solved or Solved({})
    mean = maps.get("mean", blank(values.shape, values.dtype))
    counts = Counts.of(values, mean, maps.get("informed", np.array(False)))
    model = np.array(model_lines(facts) if facts else lines, dtype=str)
    saved.save({**maps, "counts": counts, "model": model})


def _restored(saved: Saved) -> Solved:
    return Solved(saved)
