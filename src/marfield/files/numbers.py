"""Numbers as people type them: either decimal mark, grouped digits, degrees and minutes."""

import numpy as np
import pandas as pd

from marfield._core.arrays import Bools, Floats

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan", "nat", "null", "none", "missing"}
    | {"nodata", "-", "--", "\u2013", "\u2014", ".", "?", "*"}
)
_OTHER_MARK = {".": ",", ",": "."}
_ANGLE = (
    r"(?i)^(?P<before>[-+NSEW])? ?(?P<degrees>\d+(?:\.\d+)?) ?[d°o:]? ?"
    r"(?:(?<![\d.])(?P<minutes>[0-5]?\d(?:\.\d+)?) ?['\u2032\u2019:]? ?"
    r"(?:(?<![\d.])(?P<seconds>[0-5]?\d(?:\.\d+)?) ?[\"'\u2032\u201d]{0,2})?)? ?(?P<after>[NSEW])?$"
)


class CellError(ValueError):
    """A cell cannot be read. The reader that catches this knows where `position` is."""

    def __init__(self, cells: pd.Series, bad: Bools, reason: str) -> None:
        self.position = int(np.argmax(bad))
        super().__init__(f"{str(cells.iloc[self.position])[:60]!r} {reason}")


def is_missing(cells: pd.Series) -> Bools:
    """Mark the text cells that spell a missing value."""
    return np.asarray(cells.str.lower().isin(MISSING), dtype=bool)


def decimal_marks(cells: pd.Series) -> set[str]:
    """Return the marks that some cell can only be using as a decimal mark."""
    marks = set()
    for mark in _OTHER_MARK:
        marked = cells[cells.str.contains(mark, regex=False)]
        if (_is_number(marked, mark) & ~_is_number(marked, _OTHER_MARK[mark])).any():
            marks.add(mark)
    return marks


def parse_numbers(
    cells: pd.Series, decimal: str | None = None, nearby_marks: frozenset[str] = frozenset()
) -> Floats:
    """Parse a column of text, with NaN for missing values.

    The column's own cells decide the decimal mark. Where they could go either way, as 1,234
    can, the marks of `nearby_marks`, those of the table's other columns, must settle it.
    """
    text = cells.mask(is_missing(cells), "nan")
    if decimal == "." or (decimal is None and "," not in nearby_marks):
        try:
            return np.asarray(text.to_numpy(dtype=object), dtype=np.float64)
        except ValueError:
            pass  # Not plain numbers: take the slower way, which also finds the culprit.
    text = text.str.normalize("NFKC").str.replace("\u2212", "-")
    mark = decimal or _decimal_mark(text, nearby_marks)
    bad = ~_is_number(text, mark) & (text != "nan").to_numpy(dtype=bool)
    if bad.any():
        mixed = _is_number(text[bad].iloc[:1], _OTHER_MARK[mark]).all()
        reason = (
            f"is not a number with {mark!r} as its decimal mark." if mixed else "is not a number."
        )
        raise CellError(cells, bad, reason)
    plain = text.str.replace(f"[{_OTHER_MARK[mark]} ']", "", regex=True).str.replace(",", ".")
    return np.asarray(plain.to_numpy(dtype=object), dtype=np.float64)


def parse_angles(cells: pd.Series) -> Floats:
    """Parse longitudes or latitudes such as 51d56'N, 10°15'30"W or -8,25, as degrees."""
    text = cells.str.normalize("NFKC").str.replace(",", ".").str.replace("\u2212", "-")
    parts = text.astype(object).str.extract(_ANGLE)
    bad = parts["degrees"].isna().to_numpy() & ~is_missing(cells)
    if bad.any():
        raise CellError(cells, bad, "is not a number or an angle.")
    degrees, minutes, seconds = parts[["degrees", "minutes", "seconds"]].to_numpy(np.float64).T
    size = degrees + np.nan_to_num(minutes) / 60 + np.nan_to_num(seconds) / 3600
    negative = parts[["before", "after"]].isin([*"-SWsw"]).any(axis=1)
    return np.asarray(np.where(negative, -size, size))


def _is_number(cells: pd.Series, mark: str) -> Bools:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{_OTHER_MARK[mark]} ']\d{{3}})+)"
    number = rf"[-+]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    return np.asarray(cells.str.fullmatch(number), dtype=bool)


def _decimal_mark(cells: pd.Series, nearby_marks: frozenset[str]) -> str:
    if own := decimal_marks(cells):
        return max(sorted(own), key=lambda mark: _is_number(cells, mark).sum())
    either = _is_number(cells, ".") & _is_number(cells, ",")
    for mark, other in _OTHER_MARK.items():
        unclear = either & cells.str.contains(mark, regex=False).to_numpy(dtype=bool)
        if unclear.any():
            if (nearby_marks or {"."}) == {mark}:
                return mark
            if cells.str.count(f"[{mark}]").max() > 1:
                return other
            reason = f"is ambiguous: {mark!r} may mark decimals or thousands. Give --decimal."
            raise CellError(cells, unclear, reason)
    return "."
