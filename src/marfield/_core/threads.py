"""The thread pool. Kernels are serial and release the GIL; this spreads them over cores."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy as np
import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the controller looks for it)
from threadpoolctl import ThreadpoolController

from marfield._core.arrays import Floats, Ints

_controller = cache(ThreadpoolController)
_lock = threading.Lock()
_limit = ExitStack()
_holders = 0


def worker_count(workers: int | None) -> int:
    """Return `workers`, checked, or the number of cores that this process may use."""
    if workers is None:
        return os.process_cpu_count() or 1
    if not isinstance(workers, int | np.integer) or workers < 1:
        raise ValueError(f"workers must be a whole number, at least 1; got {workers!r}.")
    return int(workers)


@contextmanager
def blas_threads(count: int = 1) -> Iterator[None]:
    """Hold BLAS to `count` threads. The limit is global, so the outermost holder sets it."""
    global _holders
    with _lock:
        if _holders == 0:
            _limit.enter_context(_controller().limit(limits=count, user_api="blas"))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if _holders == 0:
                _limit.close()


def run_all[Task, Outcome](
    function: Callable[[Task], Outcome], tasks: Iterable[Task], workers: int | None
) -> list[Outcome]:
    """Apply `function` to independent tasks, with single-threaded BLAS, keeping their order."""
    pending = list(tasks)
    count = min(worker_count(workers), len(pending))
    with blas_threads(1):
        if count <= 1:
            return [function(task) for task in pending]
        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(function, pending))


def batches(cost: Floats | Ints, budget: float) -> list[tuple[int, int]]:
    """Cut a run of items into (start, stop) ranges that each cost about `budget`."""
    before = np.cumsum(cost, dtype=np.float64) - np.asarray(cost, dtype=np.float64)
    starts = np.flatnonzero(np.diff(before // budget, prepend=-1)).tolist()
    return list(zip(starts, [*starts[1:], len(cost)], strict=False))
