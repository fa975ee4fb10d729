"""``marfield gallery``."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from marfield.cli import options
from marfield.gallery import ENTRIES


def gallery(
    name: Annotated[
        str | None, Argument(metavar="[NAME]", help="The example. Without one, list them.")
    ] = None,
    output: Annotated[Path, options.output("The folder for the figures.", "DIR")] = Path("gallery"),
    full: Annotated[bool, Option("--full", help="Run at the published size.")] = False,
    small: Annotated[bool, Option("--small", help="Run at a size for a quick look.")] = False,
    data: Annotated[
        Path | None, Option(metavar="FILE", help="Your own data, for an example that takes some.")
    ] = None,
    nodata: options.Nodata = None,
    workers: options.Workers = None,
) -> None:
    """Run a worked example: write its figures, and print its numbers beside the published ones."""
    if name is None:
        width = max((len(entry.name) for entry in ENTRIES), default=0)
        for entry in ENTRIES:
            takes = f" --data takes {entry.takes}." if entry.takes else ""
            typer.echo(f"{entry.name:{width}}  {entry.summary}{takes}")
        return
    if full and small:
        raise ValueError("Give --full or --small, not both.")

    from marfield.gallery.page import Size, run_entry

    size: Size = "full" if full else "small" if small else "default"
    gaps = tuple(nodata or ())
    run_entry(name, output, size=size, file=data, nodata=gaps, workers=workers, echo=typer.echo)
