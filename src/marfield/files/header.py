"""Finding a table's header among the titles, notes and units above its data."""

import re
from collections import Counter
from collections.abc import Sequence

from marfield.files.numbers import MISSING
from marfield.kriging.axis_names import axis_role

SAMPLE_ROWS = 300

# A number, a date or an angle, or what stands in for one. This only tells values from words.
_VALUE = re.compile(
    r"[-+\u2212<>]? ?[.,]?\d[-+\d.,:/'\"°\sedtznsw]*|\d{1,2}[- ][a-z]{3,9}[- ]\d{2,4}.*"
    r"|[-+]?inf|#[a-z/0]+[!?]",
    re.I,
)
_UNIT = re.compile(r"[(\[].*|[^(\[]*[/%°].*|[kcmµ]?[mg]|ft|pp[mb]|deg\w*|h?pa|[ks]", re.I)
_MOST_WORDS = 0.25  # As a share of a column of numbers.


def is_value(cell: str) -> bool:
    """Tell whether a stripped cell looks like a number, a date or an angle."""
    return _VALUE.fullmatch(cell) is not None


def filled_width(row: Sequence[str]) -> int:
    """Return the length of a row, less the empty cells at its end."""
    return max((column + 1 for column, cell in enumerate(row) if cell), default=0)


def find_header(rows: Sequence[Sequence[str]]) -> tuple[int | None, int]:
    """Return the index of the header, or None, and that of the first row of data.

    `rows` are the first rows of a table, with their cells stripped.
    """
    valued = [index for index, row in enumerate(rows) if any(map(is_value, row))]
    numeric = _numeric_columns(rows, valued)
    if not numeric:  # A table of words starts with its first full row.
        widths = list(map(filled_width, rows))
        if not any(widths):
            return None, 0
        return (header := widths.index(max(widths))), header + 1
    width = Counter(len(rows[i]) for i in valued[len(valued) // 2 :]).most_common(1)[0][0]

    def cells(index: int) -> list[str]:
        return [rows[index][column] for column in numeric if column < len(rows[index])]

    def words(index: int) -> set[str]:
        return set(filter(_is_word, cells(index)))

    def known_names(index: int) -> int:
        return sum(axis_role(word) is not None for word in words(index))

    def is_data(index: int) -> bool:
        return 2 * sum(map(is_value, cells(index))) > len(numeric) and not known_names(index)

    def is_gap(index: int) -> bool:
        """Tell whether a row is data whose numbers are all missing."""
        row = rows[index]
        return len(row) > max(numeric) and not words(index) and (any(row) or width == 1)

    def could_name(index: int) -> bool:
        if len(rows[index]) <= max(numeric):  # Too short, which the reader will then point out.
            return len(rows[index]) > 1 and bool(known_names(index))
        return bool(known_names(index)) or 2 * len(words(index)) >= min(len(numeric), 3)

    def merit(index: int) -> tuple[int, ...]:
        names = [word for word in words(index) if not _UNIT.fullmatch(word)]
        fits = max(numeric) < len(rows[index]) <= width + 1
        return fits, known_names(index), bool(names), len(words(index)), index

    first_clean = next((i for i in valued if is_data(i) and not words(i)), valued[-1])
    above = [i for i in range(first_clean) if words(i) and not is_data(i) and could_name(i)]
    if not above:
        start = next(filter(is_data, valued), valued[0])
        while start and is_gap(start - 1) and all(map(str.strip, cells(start - 1))):
            start -= 1
        return None, start
    header = max(above, key=merit)
    # Units or a rule may lie under the header. A row with any value is data, however dirty.
    below = (i for i in range(header + 1, len(rows)) if i in valued or is_gap(i))
    return header, next(below, len(rows))


def _is_word(cell: str) -> bool:
    return not is_value(cell) and cell.lower() not in MISSING


def _numeric_columns(rows: Sequence[Sequence[str]], valued: list[int]) -> list[int]:
    """The later rows show which columns hold numbers, since titles come first."""
    if not valued:
        return []
    # A stray number or two among many full rows of words make no column.
    first = valued[len(valued) // 2]
    wordy = [row for row in rows if len(row) == len(rows[first]) and all(map(_is_word, row))]
    if len(wordy) > 2 * len(valued) + 10:
        return []
    later = rows[first:]
    values = Counter(c for row in later for c, cell in enumerate(row) if is_value(cell))
    words = Counter(c for row in later for c, cell in enumerate(row) if _is_word(cell))
    usual = [column for column in values if words[column] <= _MOST_WORDS * values[column] + 1]
    return [c for c in usual if 2 * values[c] > len(valued) - len(valued) // 2] or usual
