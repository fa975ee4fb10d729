"""What the benchmarks share: timing, peak memory, and one way to print a comparison."""

import multiprocessing
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

DATA = Path(os.environ.get("MARFIELD_DATA", "../shared/data")).resolve()
MARFIELD = Path(sys.executable).with_name("marfield")
_ENOUGH = 8.0  # Seconds. Work is repeated until it has run this long, or `repeats` times.


@dataclass(frozen=True)
class Run:
    seconds: float  # The best of the repeats.
    gigabytes: float  # The peak, over this process and its children, above the start.
    value: Any
    finished: bool = True


def _resident() -> int:
    this, total = psutil.Process(), 0
    for process in [this, *this.children(recursive=True)]:
        try:
            total += process.memory_info().rss
        except psutil.NoSuchProcess:
            continue
    return total


def measure(work: Callable[[], Any], repeats: int = 5) -> Run:
    """Time `work`. Call it on a small input first, if compilation should not count."""
    before, finished = _resident(), threading.Event()
    peak = [before]

    def watch() -> None:
        while not finished.wait(0.05):
            peak[0] = max(peak[0], _resident())

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    times: list[float] = []
    try:
        while len(times) < repeats and sum(times) < _ENOUGH:
            value = None  # So that two results are never held at once.
            start = time.perf_counter()
            value = work()
            times.append(time.perf_counter() - start)
    finally:
        finished.set()
        watcher.join()
    return Run(min(times), (peak[0] - before) / 1e9, value)


def limited(work: Callable[[], Any], seconds: float) -> Run:
    """Time `work` once, in a process of its own, and give up on it after so many seconds."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            return pool.apply_async(measure, (work, 1)).get(seconds)
        except multiprocessing.TimeoutError:
            return Run(seconds, float("nan"), None, finished=False)


def command(arguments: Sequence[object], repeats: int = 5) -> Run:
    """Time a whole command, from start-up to exit."""
    words = [str(argument) for argument in arguments]
    return measure(lambda: subprocess.run(words, check=True, capture_output=True).stdout, repeats)


def report(
    job: str, ours: Run, peer_name: str = "", peer: Run | None = None, note: str = ""
) -> None:
    """Print a row. The ratio is the peer's time over ours, and `note` is for the errors."""
    row = f"{job:<46}{ours.seconds:9.4f} s{ours.gigabytes:6.2f} GB"
    if peer is not None:
        row += f" | {peer_name:<13}{peer.seconds:9.4f} s{peer.gigabytes:6.2f} GB"
        row += f" |{peer.seconds / ours.seconds:7.2f}x" + " or more" * (not peer.finished)
    print(f"{row} | {note}" if note else row, flush=True)


def run_parts(usual: Sequence[Callable[..., None]], others: Sequence[Callable[..., None]] = ()):
    """Run the parts named on the command line, each with the words after it, or the usual ones."""
    parts = {part.__name__.replace("_", "-"): part for part in (*usual, *others)}
    calls: list[list[Any]] = []
    for word in sys.argv[1:]:
        if word in parts:
            calls.append([parts[word]])
        elif calls:
            calls[-1].append(int(word) if word.isdigit() else word)
        else:
            sys.exit(f"There is no part {word!r}. The parts are: {', '.join(parts)}.")
    for part, *arguments in calls or [[part] for part in usual]:
        part(*arguments)
