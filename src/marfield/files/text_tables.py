"""Delimited text, whitespace tables and GeoEAS files, as cells of text."""

import csv
import io
import itertools
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from marfield.files.header import SAMPLE_ROWS, filled_width, find_header, is_value
from marfield.files.limits import check_size
from marfield.files.numbers import MISSING
from marfield.files.table import Dialect, Table, whole_if_can
from marfield.files.text import batches
from marfield.kriging.axis_names import axis_role

_BATCH = 2**23  # Characters. Text takes many times its size while it is parsed.
_MARKS = "\t;|,"
_SPACE = " "  # Any run of spaces and tabs.
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": _SPACE, "comma": ",", "semicolon": ";"}
# A spreadsheet's #N/A or #DIV/0! is a cell, and not the start of a comment.
_COMMENT = re.compile(r"^[ \t]*#(?!N/A|[A-Z/0]+[!?]).*", re.M)
_SEPARATOR_HINT = re.compile(r'\A"?sep=(.)"?[;,\t]*$', re.I | re.M)
_TWO_NUMBERS = re.compile(r"[-+\d.,e]*\d[ \t]+[-+.]*\d[-+\d.,e \t]*", re.I)
_GROUPED_DIGITS = re.compile(r"-?\d{1,3}( \d{3})+([.,]\d+)?")


def read_text_table(path: Path, dialect: Dialect) -> Table:
    """Read a text file, gzipped or not, finding its separator and header."""
    texts = batches(path, dialect.encoding, _BATCH)
    text, more = next(texts, ""), next(texts, None)
    layout, lines = _layout(path, text, dialect)
    if more is None:
        cells = _cells(path, lines, layout.start, layout)
    else:
        later = (_lines(each) for each in itertools.chain([more], texts))
        cells = _long(path, itertools.chain([lines], later), layout, dialect)
    return Table.of_text(path, cells, layout.names, dialect, "line")


class _Layout(NamedTuple):
    separator: str
    names: list[str] | None
    start: int  # The lines above the data.
    width: int


def _layout(path: Path, text: str, dialect: Dialect) -> tuple[_Layout, list[str]]:
    """Return what the top of a table says about it, and its lines of data."""
    top = text.split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS]
    separator = dialect.separator and _checked_separator(dialect.separator)
    if hint := _SEPARATOR_HINT.match(text):
        separator, text = separator or hint[1], text[hint.end() :]
    lines = _lines(text)

    names, start = _geoeas_header(lines)
    sample = lines[start : start + SAMPLE_ROWS]
    separator = separator or _find_separator(sample)
    rows = [_split(line, separator) for line in sample]
    if names is None:
        if _has_row_names(sample, rows):
            rows[0].insert(0, "")
        header, start = find_header(rows)
        names = _commented_header(top, rows, start, separator) if header is None else rows[header]
        rows = rows[start:]
    if not any(map(any, rows)):
        raise ValueError(f"{path} has no rows of data.")
    return _Layout(separator, names, start, max(map(len, [*rows, names or []]))), lines[start:]


def _lines(text: str) -> list[str]:
    """Split text into lines, with the comments left empty so that the others keep their numbers."""
    return _COMMENT.sub("", text.removesuffix("\n")).split("\n")


def _has_row_names(lines: list[str], rows: list[list[str]]) -> bool:
    """Recognise R's write.table, whose header passes over the column of quoted row names."""
    quoted = [line.startswith('"') for line in lines[:2]] == [True, True]
    return quoted and len(rows[1]) == len(rows[0]) + 1 > 2


def _cells(path: Path, lines: list[str], start: int, layout: _Layout) -> pd.DataFrame:
    """Split lines, above which the file has `start` others, into stripped cells."""
    check_size(path, layout.width * len(lines))  # One very wide line pads all the others.
    cells = _parse(path, lines, start, layout.separator, layout.width)

    # A quoted cell may run over several lines.
    spans = np.ones(len(cells), dtype=np.int64)
    if any('"' in line for line in lines):
        spans += sum(cells[column].str.count("\n").to_numpy(np.int64) for column in cells)
    cells.index = start + 1 + np.cumsum(spans) - spans
    cells = cells.apply(lambda column: column.str.strip())
    used = (cells != "").any(axis=1)
    if layout.width == 1:  # That is how a lone column spells a missing value.
        used |= np.array([lines[line - start - 1] == '""' for line in cells.index], dtype=bool)
    cells = cells[used]
    if not cells.empty:
        _check_row_lengths(path, cells, lines, start, layout.names, layout.separator)
    return cells


def _long(path: Path, runs: Iterable[list[str]], layout: _Layout, dialect: Dialect) -> pd.DataFrame:
    """Read a run of lines at a time, keeping as numbers the columns that hold nothing else."""
    numeric, plain = set(range(layout.width)), replace(dialect, nodata=())
    names = tuple(map(str, range(layout.width + 1)))
    frames: list[pd.DataFrame] = []
    start, size = layout.start, 0
    for lines in runs:
        cells, start = _cells(path, lines, start, layout), start + len(lines)
        table, columns = Table(path, cells, names, plain, "line"), {}
        for column in cells:
            found = table.plain_numbers(column) if column in numeric else None
            if found is None and column in numeric:
                numeric.remove(column)
                # Too late for the earlier runs, whose numbers are spelt out instead.
                for frame in frames:
                    frame[column] = whole_if_can(frame[column]).astype("string").fillna("")
            columns[column] = cells[column] if found is None else found
        frames.append(pd.DataFrame(columns, cells.index).drop(columns=layout.width))
        share_of_text = 1 - len(numeric) / layout.width
        size += len(cells) * len(numeric) + int(sum(map(len, lines)) * share_of_text)
        check_size(path, size)
    joined = pd.concat(frames)
    frames.clear()
    for column in numeric:
        joined[column] = whole_if_can(joined[column])
    return joined


def _checked_separator(given: str) -> str:
    separator = _SEPARATOR_NAMES.get(given.lower(), given)
    if len(separator) != 1:
        raise ValueError(f"The separator must be one character, tab or space; got {given!r}.")
    return separator


def _split(line: str, separator: str) -> list[str]:
    if separator == _SPACE:
        line = line.replace("\t", " ").strip()
    try:
        row = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        row = [line]
    return [cell.strip() for cell in row]


def _find_separator(lines: list[str]) -> str:
    """Return the first separator that frees a value in most lines and leaves none run together."""
    numbered = [line for line in lines if re.search(r"\d", line)]
    later = numbered[len(numbered) // 2 :]
    heading = "".join(lines[: lines.index(numbered[0])]).strip() if numbered else ""
    if heading.isidentifier() and axis_role(heading):
        return "\t"  # A single column, whose commas and spaces belong to its cells.

    def separates(line: str, separator: str) -> bool:
        cells = _split(line, separator)
        freed = len(cells) > 1 and any(map(is_value, cells))
        return freed and not any(_is_run_together(cell, separator) for cell in cells)

    for separator in _MARKS:
        if 2 * sum(separates(line, separator) for line in later) >= max(len(later), 1):
            return separator
    filled = [line for line in lines if line.strip()]
    filled = filled[len(filled) // 2 :]
    if 2 * sum(any(map(is_value, line.split())) for line in filled) > len(filled):
        return _SPACE
    # Words alone. Spaces separate them only if nothing else does.
    counts = {mark: sum(mark in line for line in filled) for mark in _MARKS}
    mark = max(counts, key=counts.__getitem__)
    return mark if 2 * counts[mark] > len(filled) else _SPACE


def _is_run_together(cell: str, separator: str) -> bool:
    """Tell whether a cell is several numbers or gaps between spaces."""
    words = ["0" if word.lower() in MISSING else word for word in re.split(r"[ \t]+", cell)]
    is_grouped = separator != "," and _GROUPED_DIGITS.fullmatch(cell)
    return _TWO_NUMBERS.fullmatch(" ".join(words)) is not None and not is_grouped


def _geoeas_header(lines: list[str]) -> tuple[list[str] | None, int]:
    """Read a title, a count, and a line for each name. Returns the names and the lines used."""
    count = re.fullmatch(r"\s*([1-9]\d{0,3})(\s+\d+)*\s*", lines[1]) if len(lines) > 1 else None
    end = 2 + int(count[1]) if count else 0
    described = [line.strip() for line in lines[2:end]]
    first_row = next((line for line in lines[end : end + SAMPLE_ROWS] if line.strip()), "")
    cells = first_row.replace(",", " ").split() if " " not in first_row else first_row.split()
    is_worded = all(re.match(r"[^\W\d]", each) for each in described)
    if not (0 < len(cells) == len(described) and is_worded):
        return None, 0
    # After a wide gap comes a comment.
    return [re.split(r"\s{2,}|\t", line)[0] for line in described], end


def _commented_header(
    top: list[str], rows: list[list[str]], start: int, separator: str
) -> list[str] | None:
    """Return the names in the last comment above the data, as NumPy and GMT write them."""
    comments = [line.strip().lstrip("#") for line in top[:start] if _COMMENT.match(line)]
    if not comments or start >= len(rows):
        return None
    for names in (_split(comments[-1], separator), comments[-1].split()):
        worded = all(re.fullmatch(r"[^\W\d][^:=]*", name) for name in names)
        if worded and len(names) == filled_width(rows[start]):
            return names
    return None


def _parse(path: Path, lines: list[str], start: int, separator: str, width: int) -> pd.DataFrame:
    try:
        return pd.read_csv(
            io.StringIO("\n".join(lines)),
            sep=r"\s+" if separator == _SPACE else separator,
            header=None,
            names=range(width + 1),  # One to spare, for a separator at the end of a line.
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        if place := re.search(r"in line (\d+), saw (\d+)", str(error)):
            raise ValueError(
                f"{path}, line {start + int(place[1])}: it has {place[2]} cells, "
                f"where others have {width}."
            ) from error
        raise ValueError(f"{path} cannot be read as a table; is a quote left open?") from error


def _check_row_lengths(
    path: Path,
    cells: pd.DataFrame,
    lines: list[str],
    start: int,
    names: list[str] | None,
    separator: str,
) -> None:
    """Refuse rows with cells too many or too few, whose values may be in the wrong columns."""
    filled = (cells != "").to_numpy(dtype=bool)
    widths = np.where(filled.any(axis=1), filled.shape[1] - np.argmax(filled[:, ::-1], axis=1), 1)
    usual = int(np.bincount(widths).argmax())
    fewest, most = (filled_width(names), len(names)) if names else (usual, usual)
    if separator != _SPACE:
        # Here a row may end in empty cells, so count its separators.
        short = np.flatnonzero(widths < fewest)
        widths[short] = [
            min(lines[line - start - 1].count(separator) + 1, fewest) for line in cells.index[short]
        ]
        most = most if names else len(_split(lines[cells.index[0] - start - 1], separator))
    if (wrong := (widths < fewest) | (widths > most)).any():
        row = int(np.argmax(wrong))
        plural = "s" if widths[row] > 1 else ""
        raise ValueError(
            f"{path}, line {cells.index[row]}: it has {widths[row]} cell{plural}, "
            f"where {'the header has' if names else 'others have'} {fewest}."
        )
