"""``marfield krige`` on long tables, within a budget or on a cluster."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from marfield.cli.machine import connected, in_memory_only, memory_size, resumable, stage
from marfield.cli.messages import counted, progress_bar, say
from marfield.cli.options import Machine
from marfield.cli.outputs import Outputs
from marfield.files.scratch import Saved, Scratch, check_room
from marfield.kriging.areas.targets import AreaTargets
from marfield.kriging.capacity import BYTES_PER_CELL
from marfield.kriging.columns import variances_of
from marfield.kriging.display.point_layout import PointLayout
from marfield.kriging.estimate import GAUSSIAN_MAPS, MAPS
from marfield.kriging.krige import Kriging
from marfield.kriging.labelled import labelled_like
from marfield.kriging.large import budget
from marfield.kriging.large.job import Job, Solved
from marfield.kriging.large.parts import LARGEST_WHOLE, Points
from marfield.kriging.large.planning import PlannedLayer
from marfield.kriging.large.points import SplitPoints
from marfield.kriging.large.tasks import Runner, task
from marfield.kriging.large.work import Work
from marfield.kriging.method import Method
from marfield.kriging.point_data import PointData
from marfield.kriging.result import Result
from marfield.kriging.targets import Targets

_PER_DATUM, _PER_TARGET = 130, 200  # Bytes that the tables take in this process.
_DISK_PER_POINT = 80


@dataclass(frozen=True, eq=False)
class TableRun:
    """`choices` are the arguments of `Kriging.of`."""

    data: PointData
    targets: Targets
    choices: dict[str, Any]
    outputs: Outputs
    machine: Machine

    @contextmanager
    def result(self, inputs: Sequence[Path], settings: str) -> Iterator[Result]:
        """Yield the result. Its parts are kept for a later run until it has been written."""
        data, machine, quiet = self.data, self.machine, self.outputs.products.quiet
        needs = in_memory_only(self.outputs.products, self.choices, local_variance=True)
        needs += ["--covariate"] * bool(self.choices["covariates"])
        needs += ["--block, or shapes as --at"] * isinstance(self.targets, AreaTargets)
        is_map = data.dimension == 2 and not data.time
        is_long = is_map and data.values.size > LARGEST_WHOLE
        if is_long and not needs:
            runner = Runner(threads=self._threads(budget.PART_BYTES))
            with connected(machine.scheduler, quiet) as runner.client, ExitStack() as stack:
                output = (
                    self.outputs.path
                    or Path(stack.enter_context(tempfile.TemporaryDirectory())) / "out"
                )
                check_room(output, _DISK_PER_POINT * (data.values.size + len(self.targets.points)))
                scratch = Scratch.beside(output, inputs, settings)
                with resumable(scratch, runner.client):
                    yield self._in_parts(scratch, runner)
            return
        sites = data.values.size + len(self.targets.points)
        per_thread = budget.whole_bytes(sites)
        room = budget.Budget(
            memory_size(machine.memory),
            self.choices["workers"],
            self._held + BYTES_PER_CELL * sites,
        )
        if is_long and (machine.scheduler is not None or not room.allows(per_thread)):
            raise room.ruled_out(needs, machine.scheduler is not None, per_thread)
        if machine.scheduler is None:
            choices = self.choices | {"workers": room.threads(per_thread)}
            with progress_bar(quiet) as progress:
                result = _in_one_piece(data, self.targets, choices, progress)
        else:
            with connected(machine.scheduler, quiet) as client:
                (result,) = Runner(client).run(
                    [task(_in_one_piece, data, self.targets, self.choices, None)]
                )
        yield result

    @property
    def _held(self) -> float:
        return _PER_DATUM * self.data.values.size + _PER_TARGET * len(self.targets.points)

    def _threads(self, per_part: float) -> int:
        held = self._held + budget.plan_bytes(self.data.values.size)
        room = budget.Budget(memory_size(self.machine.memory), self.choices["workers"], held)
        return room.threads(per_part if self.machine.scheduler is None else budget.WRITING_BYTES)

    def _in_parts(self, scratch: Scratch, runner: Runner) -> Result:
        data, targets, quiet = self.data, self.targets, self.outputs.products.quiet
        choices = dict(self.choices)
        noise = variances_of(
            choices.pop("noise_variance"), "noise_variance", "data", data.values.size
        )
        at_noise = choices.pop("at_noise_variance", None)
        at_noise = variances_of(at_noise, "at_noise_variance", "targets", len(targets.points))
        for name in ("covariates", "at_covariates", "workers"):
            del choices[name]
        split = SplitPoints.of(data, noise if np.ndim(noise) else None, targets.points)
        parts = range(len(split.parts))
        for part in parts:
            if not scratch.input(0, part).exists():
                scratch.input(0, part).save(split.piece(part))
        rows = [split.target_rows(part) for part in parts]
        del split
        job = Job(
            ground=Points(len(parts), data.geographic),
            method=Method.of(data.space(0), **choices),
            noise_variance=None if np.ndim(noise) else noise,
            noise_per_datum=bool(np.ndim(noise)),
        )
        wanted = [part for part in parts if rows[part].size]
        left = [part for part in wanted if not scratch.result(0, part).exists()]
        if done := len(wanted) - len(left):
            say(f"Resuming: {done:,} of {counted(len(wanted), 'part')} are done.", quiet=quiet)
        with stage("Fitting", quiet):
            (layer,) = Work(job, scratch, runner).ready([0])
        assert isinstance(layer, PlannedLayer)
        runner.threads = self._threads(budget.part_bytes(layer.plan))
        with stage("Estimating", quiet) as progress:
            runner.run(
                [task(_save, scratch.result(0, p), layer.solving(p)) for p in left], progress
            )

        # The maps before any transform, since the targets' own noise is added there.
        maps: dict[str, Any] = {}
        for name, plain in zip(MAPS, [*GAUSSIAN_MAPS, "informed"], strict=True):
            maps[name] = np.empty(len(targets.points), bool if name == "informed" else float)
            for part in wanted:
                maps[name][rows[part]] = scratch.result(0, part)[plain if job.method.warp else name]
        if at_noise is not None:
            maps["predictive_std"] = np.sqrt(maps["std"] ** 2 + at_noise)
        flat = replace(layer.facts, **maps).warped(layer.facts.warp, runner.threads)
        labelled: dict[str, Any] = {
            name: labelled_like(targets.template, values.reshape(targets.shape), name)
            for name, values in flat.maps().items()
        }
        return replace(flat, **labelled, layout=PointLayout(data, targets))


def _in_one_piece(
    data: PointData,
    targets: Targets,
    choices: dict[str, Any],
    progress: Callable[[float], None] | None,
) -> Result:
    return Kriging.of(data, targets, **choices).result(progress)


def _save(saved: Saved, solved: Solved) -> None:
    saved.save(solved.maps)
