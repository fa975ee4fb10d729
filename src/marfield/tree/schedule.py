"""Sharing a sweep between threads, and the working memory that it needs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from marfield._core.arrays import Bools, Floats, Ints
from marfield._core.jit import kernel
from marfield._core.threads import batches, blas_threads, run_all, worker_count
from marfield.tree.layout import Layout

_TASKS_PER_WORKER = 4
_LEAST_TASK_COST = 4e7  # Operations. Below this a thread costs more than it saves.
_NODE_OVERHEAD = 3e3  # A node's calls take as long as this many operations.
_MOST_WAVES = 24


@dataclass(frozen=True, eq=False)
class Schedule:
    """Waves of independent tasks, leaves first. A task is a rising list of nodes."""

    layout: Layout
    waves: list[list[Ints]]
    trunk: Bools  # The nodes above the subtrees of the first wave.
    workers: int

    def upward[Outcome](self, task: Callable[[Ints], Outcome]) -> list[Outcome]:
        with blas_threads(1):
            return [done for wave in self.waves for done in run_all(task, wave, self.workers)]

    def downward(self, task: Callable[[Ints], object]) -> None:
        """Run the waves from the root. Each task must walk its nodes backwards."""
        with blas_threads(1):
            for wave in reversed(self.waves):
                run_all(task, wave, self.workers)

    def workspace(self, size: Ints) -> tuple[Floats, Ints]:
        """Return memory, and where in it each node has `size` entries to itself.

        A node's slot lasts while its parent, siblings or descendants are worked on.
        """
        slot = np.empty_like(size)
        below = np.zeros((2, size.size + 1), dtype=np.int64)
        total = _assign_slots(self.layout.parent, self.trunk, size, below, slot)
        return np.empty(total), slot


def make_schedule(layout: Layout, workers: int | None) -> Schedule:
    count = worker_count(workers)
    state = layout.state_size.astype(np.float64)
    cost = (np.diff(layout.own_start) + 8) * state**2 + _NODE_OVERHEAD
    total = np.concatenate([[0.0], np.cumsum(cost)])
    budget = max(total[-1] / (_TASKS_PER_WORKER * count), _LEAST_TASK_COST)
    nodes = np.arange(cost.size)
    if count == 1 or total[-1] <= budget:
        return Schedule(layout, [[nodes]], np.zeros(cost.size, dtype=np.bool_), 1)

    subtree_cost = total[1:] - total[layout.first]
    trunk = (subtree_cost > budget) & (layout.first < nodes)
    tops = np.flatnonzero(~trunk & np.append(trunk, True)[layout.parent])
    tasks = []
    for start, stop in batches(subtree_cost[tops], budget / 2):
        span = nodes[layout.first[tops[start]] : tops[stop - 1] + 1]
        tasks.append(span[~trunk[span]])
    waves = [sorted(tasks, key=lambda task: -cost[task].sum())]

    waiting = np.flatnonzero(trunk)
    while waiting.size and len(waves) < _MOST_WAVES:
        ready = ~np.isin(waiting, layout.parent[waiting])
        waves.append(list(waiting[ready][np.argsort(-cost[waiting[ready]]), None]))
        waiting = waiting[~ready]
    if waiting.size:  # A long chain has nothing to share out.
        waves.append([waiting])
    return Schedule(layout, waves, trunk, count)


@kernel
def _assign_slots(parent: Ints, trunk: Bools, size: Ints, below: Ints, slot: Ints) -> int:
    # Siblings lie side by side. Their descendants reuse one area after them, except under the
    # trunk, where siblings' subtrees run at once. Index -1 stands for the parent of all roots.
    children, deeper = below[0], below[1]
    for node in range(parent.size):
        above, need = parent[node], children[node] + deeper[node]
        children[above] += size[node]
        apart = above < 0 or trunk[above]
        deeper[above] = deeper[above] + need if apart else max(deeper[above], need)
    total: int = children[-1] + deeper[-1]
    children[-1], deeper[-1] = 0, children[-1]
    for node in range(parent.size - 1, -1, -1):
        above, need = parent[node], children[node] + deeper[node]
        slot[node] = children[above]
        children[above] += size[node]
        children[node], deeper[node] = deeper[above], deeper[above] + children[node]
        if above < 0 or trunk[above]:
            deeper[above] += need
    return total
