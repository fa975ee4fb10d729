"""Where a long run works: within a budget of memory or on a cluster, with progress, resumably."""

import asyncio
import logging
import os
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from marfield._core.memory import machine_memory
from marfield.cli.messages import say
from marfield.cli.options import Products
from marfield.files.extras import require_extra

if TYPE_CHECKING:
    from marfield.files.scratch import Scratch

_DEFAULT_SHARE = 0.75  # Of the machine's memory.
_PATIENCE = 3  # Seconds, for a scheduler's answer.
_FIRST_LINE, _LATER_LINES = 5.0, 30.0  # Seconds between lines of progress in a log.


def memory_size(text: str | None) -> float:
    """Read --memory."""
    if text is None:
        return _DEFAULT_SHARE * machine_memory()
    from dask.utils import parse_bytes

    try:
        size = parse_bytes(text) if text[:1] in {*"0123456789."} else 0
    except ValueError, OverflowError:
        size = 0
    if size <= 0:
        raise ValueError(f"--memory takes a size such as 2GB or 900MB; got {text!r}.")
    return min(size, machine_memory())


def in_memory_only(
    products: Products, choices: dict[str, Any], *, local_variance: bool
) -> list[str]:
    """Name the options given that need all the data at once."""
    names = [
        "samples",
        "validate",
        "block_size",
        "residuals",
        "variogram",
        "check_approximation",
        "report",
    ]
    given = [name for name in names if getattr(products, name)]
    is_local = choices["local_variance"]
    if local_variance and (
        is_local or (is_local is None and getattr(choices["model"], "local_variance", False))
    ):
        given.append("local_variance")
    return [f"--{name.replace('_', '-')}" for name in given]


@contextmanager
def connected(address: str | None, quiet: bool) -> Iterator[Any]:
    """Yield a client of the scheduler at this address, or None without one."""
    if address is None:
        yield None
        return
    require_extra("distributed", "cluster", "--scheduler")
    from distributed import Client, rpc

    async def greet() -> None:
        async with rpc(address) as scheduler:
            await scheduler.identity()

    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", "Sending large graph")
    try:
        # A client would wait for ever on a port that is open, but silent.
        asyncio.run(asyncio.wait_for(greet(), _PATIENCE))
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"No scheduler answers at {address!r}. Start one with `dask scheduler`, "
            "and give the address that it prints, such as tcp://127.0.0.1:8786."
        ) from error
    with client:
        if not client.nthreads():
            say(f"Waiting for a worker. Start some with `dask worker {address}`.", quiet=quiet)
            client.wait_for_workers(1)
        yield client


@contextmanager
def resumable(scratch: "Scratch", client: Any) -> Iterator[None]:
    """Remove the parts once the output is written, or if bad input left nothing worth keeping."""
    advice = f"The same command resumes from {scratch.folder.parent}."
    try:
        if client and not all(client.run(os.path.isdir, str(scratch.folder)).values()):
            raise ValueError(
                f"A worker cannot see {scratch.folder.parents[1]}. "
                "The input and the output must lie on a file system that all workers share."
            )
        yield
    except KeyboardInterrupt:
        say(f"Stopped. {advice}")
        os._exit(130)  # An ordinary exit would wait for the parts in progress.
    except Exception as error:
        is_cluster = type(error).__module__.startswith(("distributed", "concurrent"))
        if isinstance(error, OSError) or is_cluster:
            cause = f"The cluster failed: {error}" if is_cluster else str(error)
            raise OSError(f"{cause.rstrip('.')}. {advice}") from error
        if not scratch.has_results():
            scratch.remove()
        raise
    scratch.remove()


@contextmanager
def stage(name: str, quiet: bool, start: float = 0.0) -> Iterator[Callable[[float], None]]:
    """Show the fraction done and the time remaining: as a bar on a terminal, else as lines."""
    from rich.console import Console
    from rich.progress import Progress

    console, began = Console(stderr=True), time.monotonic()
    due = began + _FIRST_LINE
    columns: tuple[Any, ...] = *Progress.get_default_columns()[:-1], "{task.fields[left]}"
    hidden = quiet or not console.is_terminal
    with Progress(*columns, console=console, transient=True, disable=hidden) as bar:
        row = bar.add_task(name, total=None, left="")

        def report(done: float) -> None:
            nonlocal due
            if not start < done < 1:
                return
            now = time.monotonic()
            left = (
                f"{timedelta(seconds=round((now - began) * (1 - done) / (done - start)))} remaining"
            )
            bar.update(row, total=1, completed=done, left=left)
            if hidden and now >= due:
                say(f"{name}: {done:.0%}, {left}", quiet=quiet)
                due = now + _LATER_LINES

        yield report
