"""What commands say on standard error."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from marfield.kriging.result import Result

_MOST_FILES_LISTED, _MOST_LAYERS_LISTED = 8, 24
_RUN_ON = ("Trend", "Total sill", "Length", "Practical range")  # They share a line.


def say(*lines: str, quiet: bool = False) -> None:
    """Print lines, in which a file's text can neither break the line nor steer the terminal."""
    for line in () if quiet else lines:
        typer.echo("".join(char if char.isprintable() else " " for char in line), err=True)


@contextmanager
def progress_bar(quiet: bool) -> Iterator[Callable[[float], None] | None]:
    """Show a bar on a terminal. Yields the callback that takes the fraction done."""
    if quiet or not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = *Progress.get_default_columns()[:-1], TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Fitting", total=None)
        yield lambda done: bar.update(task, description="Estimating", total=1, completed=done)


def model_lines(result: "Result") -> list[str]:
    """Describe the model behind a result, and how well it predicted hidden data."""
    from marfield.kriging.display.facts import model_facts

    lines: list[str] = []
    for label, text in model_facts(result):
        if label in _RUN_ON:
            lines[-1] += f". {label}: {text}"
        else:
            lines.append(f"{label}: {text}")
    return lines


def wrote(files: Sequence[Path]) -> list[str]:
    """Say which files were written, if any."""
    if len(files) > _MOST_FILES_LISTED:
        return [f"Wrote {len(files)} files, from {files[0]} to {files[-1]}."]
    return [f"Wrote {', '.join(map(str, files))}."] if files else []


def abridged(lines: list[str]) -> list[str]:
    """Cut short a list with a line for each layer."""
    unlisted = len(lines) - _MOST_LAYERS_LISTED
    more = [f"And {counted(unlisted, 'more layer')}."] if unlisted > 0 else []
    return lines[:_MOST_LAYERS_LISTED] + more


def counted(count: int, noun: str) -> str:
    """Write "1 cell" or "1,200 cells"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
