"""Delimited text, whitespace tables and GeoEAS files, as cells of text."""

import csv
import gzip
import io
import re
import zlib
from pathlib import Path

import numpy as np
import pandas as pd

from marfield.files.header import SAMPLE_ROWS, find_header, is_value
from marfield.files.table import Dialect, Table, check_size, size_limit
from marfield.kriging.axis_names import axis_role

_SPACE = " "  # Any run of spaces and tabs.
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": _SPACE, "comma": ",", "semicolon": ";"}
# A spreadsheet's #N/A or #DIV/0! is a cell, and not the start of a comment.
_COMMENT = re.compile(r"^[ \t]*#(?!N/A|[A-Z/0]+[!?]).*", re.M)
_SEPARATOR_HINT = re.compile(r'\A"?sep=(.)"?[;,\t]*$', re.I | re.M)
_TWO_NUMBERS = re.compile(r"[-+\d.,e]*\d[ \t]+[-+.]*\d[-+\d.,e \t]*", re.I)
_GROUPED_DIGITS = re.compile(r"-?\d{1,3}( \d{3})+([.,]\d+)?")


def read_text_table(path: Path, dialect: Dialect) -> Table:
    """Read a text file, gzipped or not, finding its separator and header."""
    text = read_text(path, dialect.encoding)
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
    width = max(map(len, [*rows, names or []]))
    check_size(path, width * len(lines))  # One very wide line pads all the others.
    cells = _parse(path, lines, start, separator, width)

    # A quoted cell may run over several lines.
    spans = np.ones(len(cells), dtype=np.int64)
    if '"' in text:
        spans += sum(cells[column].str.count("\n").to_numpy(np.int64) for column in cells)
    cells.index = start + 1 + np.cumsum(spans) - spans
    cells = cells.apply(lambda column: column.str.strip())
    cells = cells[(cells != "").any(axis=1)]
    _check_row_lengths(path, cells, lines, names, separator)
    return Table.of_text(path, cells, names, dialect, "line")


def read_text(path: Path, encoding: str) -> str:
    """Return the text of a file, gzipped or not, unless it is too large."""
    check_size(path, path.stat().st_size)
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding) as file:
            text: str = file.read(size_limit() + 1)
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding} text. Name its encoding, "
            "as in --encoding cp1252 or --encoding utf-16."
        ) from error
    except (OSError, EOFError, LookupError, zlib.error) as error:
        raise ValueError(f"{path} cannot be read: {error}") from error
    check_size(path, len(text))
    if "\0" in text:  # pandas would end a cell there without a word.
        raise ValueError(f"{path} holds NUL bytes: it is damaged, or needs another --encoding.")
    return text.removeprefix("\ufeff")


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
            io.StringIO("\n".join(lines[start:])),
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
    path: Path, cells: pd.DataFrame, lines: list[str], names: list[str] | None, separator: str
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
            min(lines[line - 1].count(separator) + 1, fewest) for line in cells.index[short]
        ]
        most = most if names else len(_split(lines[cells.index[0] - 1], separator))
    if (wrong := (widths < fewest) | (widths > most)).any():
        row = int(np.argmax(wrong))
        plural = "s" if widths[row] > 1 else ""
        raise ValueError(
            f"{path}, line {cells.index[row]}: it has {widths[row]} cell{plural}, "
            f"where {'the header has' if names else 'others have'} {fewest}."
        )
