"""What commands say on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from marfield._core.arrays import Floats
    from marfield.kriging.result import Result

_RUN_ON = ("Trend", "Total sill", "Length", "Practical range")  # They share a line.


def say(*lines: str, quiet: bool = False) -> None:
    """Print lines, in which a file's text can neither break the line nor steer the terminal."""
    for line in () if quiet else lines:
        typer.echo("".join(char if char.isprintable() else " " for char in line), err=True)


@contextmanager
def progress_bar(quiet: bool) -> Iterator[Callable[[float], None]]:
    """Show a bar on a terminal. Yields the callback that takes the fraction done."""
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    console = Console(stderr=True)
    columns = *Progress.get_default_columns()[:-1], TimeElapsedColumn()
    hidden = quiet or not console.is_terminal
    with Progress(*columns, console=console, transient=True, disable=hidden) as bar:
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


def warn_of_sentinel(values: "Floats") -> None:
    """Point out a value that looks like an undeclared code for a gap, even when quiet."""
    from marfield.files.numbers import suspected_sentinel

    if (code := suspected_sentinel(values)) is not None:
        say(sentinel_warning(code))


def sentinel_warning(code: float) -> str:
    return f"Warning: {code:.7g} counts as data. If it marks a gap, give --nodata {code:.7g}."


def counted(count: int, noun: str) -> str:
    """Write "1 cell" or "1,200 cells"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
