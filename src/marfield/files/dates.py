"""Dates as people type them."""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

from marfield.files.numbers import CellError, is_missing

_DATE = r"\d{4}[-/]\d\d?(?!\d).*|\d{1,4}([-/.])\d\d?\1\d\d?.*|.*[A-Za-z]{3}.*\d\d.*"
_COMPACT_DATE = r"[12]\d{3}(0[1-9]|1[0-2])[0-3]\d"
_NUMERIC_DATE = re.compile(r"\d\d?([-/.])\d\d?\1(\d{4}|\d\d)\b")
_LATE = np.datetime64("2050")  # pandas takes the year 61 for 2061, and 69 for 1969.


def looks_like_dates(cells: pd.Series, name: str) -> bool:
    """Tell whether most of a column's first cells are dates. 20240131 needs a fitting `name`."""
    top = cells.head(100)
    pattern = f"{_DATE}|{_COMPACT_DATE}" if re.search("date|day|time", name, re.I) else _DATE
    dated = [re.fullmatch(pattern, cell) is not None for cell in top[~is_missing(top)]]
    return 2 * sum(dated) > len(dated)


def parse_dates(cells: pd.Series, date_format: str | None = None) -> NDArray[Any]:
    """Parse a column in one format, as datetime64 in UTC, with NaT for missing values.

    Dates that read in several orders are refused, unless a format is given.
    """
    missing = is_missing(cells)
    formats = [date_format] if date_format else _likely_formats(cells[~missing].iloc[0])
    readings = [
        pd.to_datetime(cells.mask(missing), format=each, errors="coerce", utc=True)
        .dt.tz_localize(None)
        .to_numpy("datetime64[us]")
        for each in formats
    ]
    failures = [np.isnat(reading) & ~missing for reading in readings]
    whole = [
        reading for reading, failed in zip(readings, failures, strict=True) if not failed.any()
    ]
    if not whole:
        reason = "is not a date like the others. Correct it, or give --date-format."
        raise CellError(cells, min(failures, key=np.count_nonzero), reason)
    if (differs := (np.array(whole) != whole[0]).any(axis=0) & ~missing).any():
        reason = "may have its day, month and year in another order. Give --date-format, such as"
        raise CellError(cells, differs, f"{reason} %d/%m/%Y.")
    if "%y" in formats[0] and (is_late := whole[0] >= _LATE).any():
        raise CellError(cells, is_late, "may be in either century. Write years with four digits.")
    return np.asarray(whole[0])


def _likely_formats(example: str) -> list[str]:
    numeric = _NUMERIC_DATE.match(example)
    if numeric is None:
        iso = re.match(r"\d{4}(-\d\d|\d{4})", example)
        return ["ISO8601" if iso else _guess(example)]
    # The time of day is guessed behind a date that can only be read one way.
    clock = _guess("2000-12-31" + example[numeric.end() :]).removeprefix("%Y-%m-%d")
    mark, year = numeric[1], "%Y" if len(numeric[2]) == 4 else "%y"
    orders = [("%d", "%m", year)] if mark == "." else [("%d", "%m", year), ("%m", "%d", year)]
    orders += [(year, "%m", "%d")] * (mark + year == "-%y")
    return [mark.join(order) + clock.removeprefix("ISO8601") for order in orders]


def _guess(example: str) -> str:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        return guess_datetime_format(example) or "ISO8601"
