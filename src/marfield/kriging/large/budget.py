"""How many threads a budget of memory can feed. The figures are measured peaks, with a margin."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from marfield._core.threads import worker_count
from marfield.kriging.large.local import tile_size
from marfield.kriging.large.plan import Plan
from marfield.solvers.routes import LARGEST_TREE

_PROGRAM = 0.50e9  # Python, the libraries and the compiled kernels.
PART_BYTES = 0.35e9  # A thread that fits, or that solves a part with a usual halo.
WRITING_BYTES = 0.25e9
_PER_SITE_AND_LINE = 2400.0
_PER_WHOLE_CELL = 6000.0
_PER_PLAN, _PER_PLANNED_DATUM, _LARGEST_PLAN = 12e6, 2.0, 0.5e9


@dataclass(frozen=True)
class Budget:
    """So many bytes for this process, of which `held` are taken throughout."""

    size: float
    workers: int | None
    held: float = 0.0

    def allows(self, per_thread: float) -> bool:
        return _PROGRAM + self.held + per_thread <= self.size

    def too_small(self, per_thread: float) -> str:
        least = math.floor((_PROGRAM + self.held + per_thread) / 1e7 + 1) / 100
        return f"{self.size / 1e9:.3g} GB of memory: it takes at least --memory {least:g}GB"

    def ruled_out(self, options: Sequence[str], on_cluster: bool, per_thread: float) -> ValueError:
        where = "--scheduler" if on_cluster else self.too_small(per_thread)
        return ValueError(
            f"With {' and '.join(options)} all the data must be in this machine's memory at once, "
            f"which rules out {where}."
        )

    def threads(self, per_thread: float) -> int:
        if not self.allows(per_thread):
            raise ValueError(f"The work cannot be done with {self.too_small(per_thread)}.")
        fed = int((self.size - _PROGRAM - self.held) // per_thread)
        return max(min(fed, worker_count(self.workers)), 1)


def whole_bytes(sites: int) -> float:
    """Return what a thread needs for the tree of a problem that is held in memory."""
    return min(_PER_WHOLE_CELL * sites, LARGEST_TREE) + 0.1e9


def reading_bytes(block_cells: int) -> float:
    """Return what a thread needs to read a file that unpacks so many cells at a time."""
    return 0.2e9 + 24.0 * block_cells


def plan_bytes(data: int) -> float:
    return _PER_PLAN + min(_PER_PLANNED_DATUM * data, _LARGEST_PLAN)


def part_bytes(plan: Plan) -> float:
    """Return what a thread needs for a part, which noisy data raise by their wider halo."""
    if plan.thickness is None:
        return PART_BYTES
    dimension, grading = plan.trend.basis.problem.dimension, plan.grading
    side = tile_size(plan.thickness, dimension) ** (1 / dimension)
    sites = (side + 2 * grading.sure[0] / grading.typical) ** dimension
    separator = plan.thickness.lines * sites ** (1 - 1 / dimension)
    return max(PART_BYTES, float(_PER_SITE_AND_LINE * separator**2))
