"""Handing work to Dask, which does all the scheduling."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

import dask.threaded
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.optimization import cull
from dask.task_spec import DataNode, Task, TaskRef

from marfield._core.threads import worker_count

# Work in rounds: it yields independent tasks, and is sent their results.
type Rounds[Outcome] = Generator[list[Task], list[Any], Outcome]


def task(function: Callable[..., Any], *arguments: Any) -> Task:
    """Defer a call. Arguments may be tasks themselves, or come from `Runner.share`."""
    return Task(f"{function.__name__.strip('_')}-{uuid4().hex}", function, *arguments)


@dataclass(eq=False)
class Runner:
    """Runs tasks on a `distributed` client, on so many threads, or else as Dask is configured."""

    client: Any = None
    threads: int | None = None
    graph: dict[Any, Any] = field(default_factory=dict)  # What tasks may refer to.

    @property
    def threads_in_task(self) -> int:
        """The threads of a task that has nothing to run beside it. A worker lends it one."""
        return 1 if self.client is not None else worker_count(self.threads)

    def share(self, value: Any) -> TaskRef:
        """Return a stand-in for a value, so that it travels once to each worker."""
        key = f"{type(value).__name__.lower()}-{uuid4().hex}"
        self.graph[key] = DataNode(key, value)
        return TaskRef(key)

    def run(
        self, tasks: Sequence[Task], progress: Callable[[float], None] | None = None
    ) -> list[Any]:
        if not tasks:
            return []
        keys = [each.key for each in tasks]
        graph, _ = cull(self.graph | dict(zip(keys, tasks, strict=True)), keys)
        pending = set(keys)

        def finished(key: Any, *_: Any) -> None:
            pending.discard(key)
            if progress:
                progress(1 - len(pending) / len(keys))

        if self.client is not None:
            return _on_cluster(self.client, graph, keys, finished)
        if self.threads is not None:
            callbacks = [Callback(posttask=finished)._callback]
            return list(
                dask.threaded.get(graph, keys, num_workers=self.threads, callbacks=callbacks)
            )
        return list((get_scheduler() or dask.threaded.get)(graph, keys))

    def in_charge(self) -> AbstractContextManager[Any]:
        """Have Dask's collections computed in the same way."""
        if self.client is not None:
            return dask.config.set(scheduler=self.client.get)
        threaded = {"scheduler": "threads", "num_workers": self.threads}
        return dask.config.set(threaded if self.threads else {})

    def run_together[Outcome](self, works: Sequence[Rounds[Outcome]]) -> list[Outcome]:
        """Take several works through their rounds in step, so that all their tasks run at once."""
        outcomes: dict[int, Outcome] = {}
        replies: dict[int, Any] = dict.fromkeys(range(len(works)))
        while replies:
            asked = {}
            for index, reply in replies.items():
                try:
                    asked[index] = works[index].send(reply)
                except StopIteration as stop:
                    outcomes[index] = stop.value
            results = iter(self.run([each for tasks in asked.values() for each in tasks]))
            replies = {index: [next(results) for _ in tasks] for index, tasks in asked.items()}
        return [outcomes[index] for index in range(len(works))]


def _on_cluster(
    client: Any, graph: Mapping[Any, Any], keys: list[Any], finished: Callable[[Any], None]
) -> list[Any]:
    from distributed import as_completed

    futures, results = client.get(graph, keys, sync=False), {}
    try:
        for future, result in as_completed(futures, client.loop, with_results=True):
            results[future.key] = result
            future.release()  # Or a lost worker would have it done again.
            finished(future.key)
    finally:
        client.cancel(futures)
    return [results[key] for key in keys]
