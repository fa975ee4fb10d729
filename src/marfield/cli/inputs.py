"""Option values that can mean more than one thing."""

from pathlib import Path

from marfield.files.rasters import RASTER_SUFFIXES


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
    return text.lower().endswith(RASTER_SUFFIXES)
