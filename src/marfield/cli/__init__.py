"""The command line: arguments, messages and pictures.

Commands import NumPy and the rest only when they run, so that ``--help`` answers at once.
"""

import atexit
import gc
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from marfield._core.errors import ConvergenceError
from marfield.cli import demo, denoise, fill, fuse, gallery, krige, learn, solve
from marfield.cli.messages import say

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    fill.fill,
    krige.krige,
    fuse.fuse,
    solve.solve,
    denoise.denoise,
    learn.learn,
    gallery.gallery,
    demo.demo,
):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"marfield {version('marfield')}")
        raise typer.Exit


@app.callback()
def _marfield(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Estimate a field from gappy, noisy data, with error bars."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. A failure that the user can mend becomes one line and exit status 1."""
    if arguments is None:  # The process is the command's own.
        # Searching the libraries' objects for garbage, as they load and again at exit, would take
        # a third of a small job's time.
        gc.set_threshold(*gc.get_threshold()[:2], 1000)
        atexit.register(gc.freeze)
    try:
        app(arguments, prog_name="marfield")
    except MemoryError as error:
        cause = str(error).rstrip(".") or "The work does not fit"
        _fail(f"Out of memory. {cause}. Use fewer --workers, or a smaller input.")
    except (ValueError, ConvergenceError, OSError) as error:  # LinAlgError is a ValueError.
        _fail(str(error))


def _fail(message: str) -> None:
    say(f"Error: {message}")
    sys.exit(1)
