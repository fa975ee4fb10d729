"""What a gallery entry is given: its size and input, and where its numbers and figures go."""

import difflib
import importlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter
from numpy.typing import ArrayLike

from marfield.files.paths import check_readable, check_writable, staged
from marfield.gallery import ENTRIES

Size = Literal["small", "default", "full"]

_STYLE: Any = {"text.parse_math": False, "text.usetex": False, "font.size": 9}
_GAP_COLOR = "0.85"


@dataclass(frozen=True)
class Page:
    """One run of an entry. Its figures are named ``folder/entry-figure.png``."""

    name: str
    folder: Path
    size: Size
    file: Path | None
    workers: int | None
    echo: Callable[[str], None]
    nodata: tuple[float, ...] = ()  # The codes for a gap in `file`.

    def pick[Choice](self, *, small: Choice, default: Choice, full: Choice) -> Choice:
        """Choose by size: small takes a second, default a few, and full is as published."""
        return {"small": small, "default": default, "full": full}[self.size]

    def say(self, *lines: str) -> None:
        for line in lines:
            self.echo("".join(char if char.isprintable() else " " for char in line))

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Print aligned columns. Floats get five digits, and None is a dash."""
        cells = [list(header), *([_cell(value) for value in row] for row in rows)]
        first, *rest = (max(map(len, column)) for column in zip(*cells, strict=True))
        for label, *values in cells:
            self.say("  ".join([label.ljust(first), *map(str.rjust, values, rest, strict=True)]))
        self.say("")

    def compare(
        self, title: str, rows: Iterable[tuple[str, object, object]], source: str = "Published"
    ) -> None:
        """Print rows of (what, measured, published). None means that nothing was published."""
        self.table([title, "Measured", source], rows)

    @contextmanager
    def figure(
        self, name: str, rows: int = 1, columns: int = 1, *, panel: tuple[float, float] = (4.6, 3.8)
    ) -> Iterator[Any]:
        """Yield axes as ``subplots`` gives them, each `panel` inches, and save them afterwards."""
        path = self.folder / f"{self.name}-{name}.png"
        check_writable([path], [self.file] if self.file else [])
        with matplotlib.rc_context(_STYLE):
            figure = Figure(figsize=(panel[0] * columns, panel[1] * rows), layout="constrained")
            yield figure.subplots(rows, columns)
            # Users' names must stay text, so logarithmic ticks cannot be typeset as formulas.
            for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
                if isinstance(axis.get_major_formatter(), LogFormatter):
                    axis.set_major_formatter(LogFormatter())
                if isinstance(axis.get_minor_formatter(), LogFormatter):
                    axis.set_minor_formatter(LogFormatter())
            with staged(path) as stand_in:
                figure.savefig(stand_in, dpi=110)
        self.say(f"Wrote {path}.")

    def images(self, name: str, panels: Mapping[str, ArrayLike], **style: Any) -> None:
        """Save titled 2-D arrays side by side. `style` goes to `draw_image`."""
        with self.figure(name, 1, len(panels)) as row:
            for axes, (title, values) in zip(np.atleast_1d(row), panels.items(), strict=True):
                draw_image(axes, values, title, **style)


def draw_image(axes: Any, values: ArrayLike, title: str, **style: Any) -> None:
    """Draw a 2-D array with its colour bar, and NaN in grey. `style` goes to ``imshow``."""
    image = axes.imshow(values, **{"interpolation": "nearest", **style})
    axes.set(title=title, facecolor=_GAP_COLOR)
    axes.figure.colorbar(image, ax=axes, shrink=0.8)


def run_entry(
    name: str,
    folder: Path,
    *,
    size: Size = "default",
    file: Path | None = None,
    nodata: tuple[float, ...] = (),
    workers: int | None = None,
    echo: Callable[[str], None] = print,
) -> None:
    """Run an entry, with its figures in `folder`, which is made if need be."""
    entries = {entry.name: entry for entry in ENTRIES}
    if name not in entries:
        near = "".join(f" Is it {match}?" for match in difflib.get_close_matches(name, entries, 1))
        raise ValueError(f"The gallery has no entry {name!r}.{near} 'marfield gallery' lists them.")
    if file is not None:
        if not entries[name].takes:
            raise ValueError(f"The entry {name} makes its own data and takes no file.")
        check_readable(file)
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"Cannot write figures in {folder}: it is not a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    module = importlib.import_module(f"marfield.gallery.{name.replace('-', '_')}")
    module.run(Page(name, folder, size, file, workers, echo, nodata))


def _cell(value: object) -> str:
    if isinstance(value, float | np.floating):
        return f"{value:,.0f}" if 1e5 <= abs(float(value)) < 1e10 else f"{value:.5g}"
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return f"{value:,}"
    return "-" if value is None else str(value)
