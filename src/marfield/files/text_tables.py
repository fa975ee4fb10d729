"""Delimited text, whitespace tables and GeoEAS files, as cells of text."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from marfield.files.header import SAMPLE_ROWS, find_header, is_value
from marfield.files.table import Dialect, Table, check_size, size_limit, whole_if_can
from marfield.kriging.axis_names import axis_role

_BATCH = 2**23  # Characters. Text takes many times its size while it is parsed.
_TEXT_PER_CELL = 20
_SPACE = " "  # Any run of spaces and tabs.
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": _SPACE, "comma": ",", "semicolon": ";"}
# A spreadsheet's #N/A or #DIV/0! is a cell, and not the start of a comment.
_COMMENT = re.compile(r"^[ \t]*#(?!N/A|[A-Z/0]+[!?]).*", re.M)
_SEPARATOR_HINT = re.compile(r'\A"?sep=(.)"?[;,\t]*$', re.I | re.M)
_TWO_NUMBERS = re.compile(r"[-+\d.,e]*\d[ \t]+[-+.]*\d[-+\d.,e \t]*", re.I)
_GROUPED_DIGITS = re.compile(r"-?\d{1,3}( \d{3})+([.,]\d+)?")


def read_text_table(path: Path, dialect: Dialect) -> Table:
    """Read a text file, gzipped or not, finding its separator and header."""
    with _opened(path, dialect.encoding) as file:
        batches = _batches(path, file)
        text, more = next(batches, ""), next(batches, None)
    layout, lines = _layout(path, text.removeprefix("\ufeff"), dialect)
    cells = (
        _cells(path, lines, layout.start, layout) if more is None else _long(path, dialect, layout)
    )
    return Table.of_text(path, cells, layout.names, dialect, "line")


class _Layout(NamedTuple):
    separator: str
    names: list[str] | None
    start: int  # The lines above the data.
    width: int


def _layout(path: Path, text: str, dialect: Dialect) -> tuple[_Layout, list[str]]:
    """Return what the top of a table says about it, and its lines of data."""
    top = text.split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS]
    text = _COMMENT.sub("", text)
    separator = dialect.separator and _checked_separator(dialect.separator)
    if hint := _SEPARATOR_HINT.match(text):
        separator, text = separator or hint[1], text[hint.end() :]
    lines = text.split("\n")

    names, start = _geoeas_header(lines)
    sample = lines[start : start + SAMPLE_ROWS]
    separator = separator or _find_separator(sample)
    rows = [_split(line, separator) for line in sample]
    if names is None:
        header, start = find_header(rows)
        names = _commented_header(top, rows, start, separator) if header is None else rows[header]
        rows = rows[start:]
    if not any(map(any, rows)):
        raise ValueError(f"{path} has no rows of numbers.")
    return _Layout(separator, names, start, max(map(len, [*rows, names or []]))), lines[start:]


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
    cells = cells[(cells != "").any(axis=1)]
    if not cells.empty:
        _check_row_lengths(path, cells, lines, start, layout.names, layout.separator)
    return cells


def _long(path: Path, dialect: Dialect, layout: _Layout) -> pd.DataFrame:
    """Read a batch of lines at a time, keeping as numbers the columns that hold nothing else."""
    numeric, plain = set(range(layout.width)), replace(dialect, nodata=())
    names = tuple(map(str, range(layout.width + 1)))
    frames: list[pd.DataFrame] = []
    start, size = layout.start, 0
    with _opened(path, dialect.encoding) as file:
        for number, text in enumerate(_batches(path, file)):
            lines = (
                _COMMENT.sub("", text.removeprefix("\ufeff"))
                .removesuffix("\n")
                .split("\n")[layout.start * (number == 0) :]
            )
            cells, start = _cells(path, lines, start, layout), start + len(lines)
            table, columns = Table(path, cells, names, plain, "line"), {}
            for column in cells:
                found = table.plain_numbers(column) if column in numeric else None
                if found is None and column in numeric and frames:
                    # Too late for the earlier batches, whose numbers are spelt out instead.
                    for frame in frames:
                        frame[column] = whole_if_can(frame[column]).astype("string").fillna("")
                if found is None:
                    numeric.discard(column)
                columns[column] = cells[column] if found is None else found
            frames.append(pd.DataFrame(columns, cells.index).drop(columns=layout.width))
            size += (
                len(cells) * len(numeric)
                + len(text) * (layout.width - len(numeric)) // layout.width
            )
            check_size(path, size)
    joined = pd.concat(frames)
    frames.clear()
    for column in numeric:
        joined[column] = whole_if_can(joined[column])
    return joined


def read_text(path: Path, encoding: str) -> str:
    """Return the text of a file, gzipped or not, unless it is too large."""
    check_size(path, path.stat().st_size)
    with _opened(path, encoding) as file:
        return _checked(path, file.read(size_limit() + 1)).removeprefix("\ufeff")


@contextmanager
def _opened(path: Path, encoding: str) -> Iterator[Any]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding) as file:
            yield file
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding} text. Name its encoding, "
            "as in --encoding cp1252 or --encoding utf-16."
        ) from error
    except (OSError, EOFError, LookupError, zlib.error) as error:
        raise ValueError(f"{path} cannot be read: {error}") from error


def _checked(path: Path, text: str) -> str:
    check_size(path, len(text))
    if "\0" in text:  # pandas would end a cell there without a word.
        raise ValueError(f"{path} holds NUL bytes: it is damaged, or needs another --encoding.")
    return text


def _batches(path: Path, file: Any) -> Iterator[str]:
    """Yield runs of whole lines, which do not end within quotes if they can help it."""
    total = 0
    while text := file.read(_BATCH):
        lines = [text + file.readline(size_limit() + 1)]
        is_open = lines[0].count('"') % 2
        while is_open and len(lines) < SAMPLE_ROWS:
            lines.append(file.readline(_BATCH))
            is_open ^= lines[-1].count('"') % 2
        yield _checked(path, text := "".join(lines))
        total += len(text)
        check_size(path, total // _TEXT_PER_CELL)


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
        run_together = any(
            _TWO_NUMBERS.fullmatch(cell)
            and (separator == "," or not _GROUPED_DIGITS.fullmatch(cell))
            for cell in cells
        )
        freed = len(cells) > 1 and any(map(is_value, cells))
        return freed and not run_together

    for separator in "\t;|,":
        if 2 * sum(separates(line, separator) for line in later) >= max(len(later), 1):
            return separator
    return _SPACE


def _geoeas_header(lines: list[str]) -> tuple[list[str] | None, int]:
    """Read a title, a count, and a line for each name. Returns the names and the lines used."""
    count = re.fullmatch(r"\s*([1-9]\d{0,3})(\s+\d+)*\s*", lines[1]) if len(lines) > 1 else None
    end = 2 + int(count[1]) if count else 0
    described = [line.strip() for line in lines[2:end]]
    first_row = next((line for line in lines[end : end + SAMPLE_ROWS] if line.strip()), "")
    cells = first_row.replace(",", " ").split() if " " not in first_row else first_row.split()
    if len(cells) != len(described) or not all(re.match(r"[^\W\d]", each) for each in described):
        return None, 0
    # After a wide gap comes a comment.
    return [re.split(r"\s{2,}|\t", line)[0] for line in described] or None, end


def _commented_header(
    top: list[str], rows: list[list[str]], start: int, separator: str
) -> list[str] | None:
    """Return the names in the last comment above the data, as NumPy and GMT write them."""
    comments = [line.strip().lstrip("#") for line in top[:start] if _COMMENT.match(line)]
    if not comments or start >= len(rows):
        return None
    for names in (_split(comments[-1], separator), comments[-1].split()):
        worded = all(re.fullmatch(r"[^\W\d][^:=]*", name) for name in names)
        if worded and len(names) == _filled_width(rows[start]):
            return names
    return None


def _filled_width(row: list[str]) -> int:
    return max((column + 1 for column, cell in enumerate(row) if cell), default=0)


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
    widths = filled.shape[1] - np.argmax(filled[:, ::-1], axis=1)
    usual = int(np.bincount(widths).argmax())
    fewest, most = (_filled_width(names), len(names)) if names else (usual, usual)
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
