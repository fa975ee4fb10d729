"""The text of options, as lists, numbers, times and names of rasters."""

from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marfield.files.suffixes import RASTERS
from marfield.kriging.times import as_dates, in_days

_MOST_TIMES = 1_000_000


def names(text: str | None) -> list[str] | None:
    """Split A,B."""
    return None if text is None else [name.strip() for name in text.split(",")]


def numbers(text: str | None, option: str) -> list[float] | None:
    """Split 1.5,2."""
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError as error:
        raise ValueError(f"{option} takes numbers; got {text!r}.") from error


def moments(texts: list[str] | None, *, dates: bool) -> NDArray[Any] | None:
    """Read each --at-time, or each START/STOP/STEP, as ISO dates with steps in days, or numbers."""

    def read(text: str) -> float:
        try:
            return float(in_days(np.array([datetime.fromisoformat(text)]))[0] if dates else text)
        except ValueError:
            kind = "dates such as 2024-01-31T12:00" if dates else "numbers"
            raise ValueError(f"--at-time takes {kind}, as the data have; got {text!r}.") from None

    found: list[float] = []
    for text in texts or ():
        if text.count("/") != 2:
            found.append(read(text.strip()))
            continue
        *ends, last = text.split("/")
        (start, stop), step = map(read, ends), number_or_name(last)
        if not (
            isinstance(step, float)
            and step > 0
            and 0 <= (count := (stop - start) / step + 1e-9) < _MOST_TIMES
        ):
            raise ValueError(f"--at-time {text} must rise, in at most {_MOST_TIMES:,} steps.")
        found.extend(start + step * np.arange(int(count) + 1))
    if not found:
        return None
    return as_dates(np.unique(found)) if dates else np.unique(found)


def number_or_name(text: str | None) -> float | str | None:
    """Return the number that `text` spells, or else `text`."""
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


def is_raster_source(text: str) -> bool:
    """Tell whether `text` is FILE or FILE:VARIABLE, rather than a bare name."""
    return any(_is_raster_path(part) for part in (text, text.rpartition(":")[0]))


def raster_source(text: str, default: Path | None = None) -> tuple[Path, str | None]:
    """Split FILE or FILE:VARIABLE. A bare name is a variable of the `default` file."""
    file, _, variable = text.rpartition(":")
    if _is_raster_path(file):
        return Path(file), variable
    if default is None or _is_raster_path(text) or Path(text).is_file():
        return Path(text), None
    return default, text


def _is_raster_path(text: str) -> bool:
    return text.lower().endswith(RASTERS)
