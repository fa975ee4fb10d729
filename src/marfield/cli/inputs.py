"""The text of options, as lists, numbers, reference systems and rasters."""

from pathlib import Path

import pyproj

from marfield.files.rasters import RASTER_SUFFIXES


def names(text: str | None) -> list[str] | None:
    """Split A,B."""
    return None if text is None else [name.strip() for name in text.split(",")]


def numbers(text: str | None, option: str) -> list[float] | None:
    """Split 1.5,2."""
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError as error:
        raise ValueError(f"{option} takes numbers; got {text!r}.") from error


def parse_crs(text: str | None) -> pyproj.CRS | None:
    """Read a code such as EPSG:28992, WKT or a PROJ string."""
    try:
        return None if text is None else pyproj.CRS(text)
    except pyproj.exceptions.CRSError as error:
        raise ValueError(f"{text!r} is no known reference system, such as EPSG:28992.") from error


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
