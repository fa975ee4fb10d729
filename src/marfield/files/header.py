"""Finding a table's header among the titles, notes and units above its data."""

import re
from collections import Counter
from collections.abc import Sequence

from marfield.files.numbers import MISSING
from marfield.kriging.axis_names import axis_role

SAMPLE_ROWS = 300

# A number, a date or an angle. Parsing comes later: this only tells values from words.
_VALUE = re.compile(
    r"[-+\u2212]?[.,]?\d[-+\d.,:/'\"°\sedtznsw]*|\d{1,2}[- ][a-z]{3,9}[- ]\d{2,4}.*", re.I
)


def is_value(cell: str) -> bool:
    """Tell whether a stripped cell looks like a number, a date or an angle."""
    return _VALUE.fullmatch(cell) is not None


def find_header(rows: Sequence[Sequence[str]]) -> tuple[int | None, int]:
    """Return the index of the header, or None, and that of the first row of data.

    `rows` are the first rows of a table, with their cells stripped.
    """
    valued = [index for index, row in enumerate(rows) if any(map(is_value, row))]
    if not valued:
        return None, len(rows)
    # The later rows show which columns hold numbers, since titles come first.
    later = [rows[index] for index in valued[len(valued) // 2 :]]
    votes = Counter(column for row in later for column, cell in enumerate(row) if is_value(cell))
    numeric = [column for column, count in votes.items() if 2 * count > len(later)] or [*votes]
    width = Counter(map(len, later)).most_common(1)[0][0]

    def words(index: int) -> set[str]:
        cells = (rows[index][column] for column in numeric if column < len(rows[index]))
        return {cell for cell in cells if not is_value(cell) and cell.lower() not in MISSING}

    def known_names(index: int) -> int:
        return sum(axis_role(word) is not None for word in words(index))

    def is_data(index: int) -> bool:
        cells = [rows[index][column] for column in numeric if column < len(rows[index])]
        return 2 * sum(map(is_value, cells)) > len(numeric) and not known_names(index)

    first_clean = next((i for i in valued if is_data(i) and not words(i)), valued[-1])
    above = [index for index in range(first_clean) if words(index) and not is_data(index)]
    spanning = [index for index in above if len(rows[index]) > max(numeric)]
    named = [i for i in spanning if known_names(i) or 2 * len(words(i)) >= min(len(numeric), 3)]
    if not named:
        return None, next((index for index in valued if is_data(index)), valued[0])
    header = max(named, key=lambda i: (len(rows[i]) <= width + 1, known_names(i), len(words(i)), i))
    # Units or a rule may lie under the header. A row with any value is data, however dirty.
    return header, next((index for index in valued if index > header), len(rows))
