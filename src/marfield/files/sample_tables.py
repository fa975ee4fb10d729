"""Tables with a row per sample and a column per variable, and tables of groups."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from marfield.files import text_tables
from marfield.files.header import SAMPLE_ROWS, is_value
from marfield.files.numbers import is_missing
from marfield.files.table import Dialect, Table, check_size
from marfield.files.tables import read_table

_WORD_SUFFIXES = (".csv", ".tsv", ".txt", ".gz")


@dataclass(frozen=True, eq=False)
class SampleTable:
    """A table, and the columns of it that are variables."""

    table: Table
    used: tuple[int, ...]

    @classmethod
    def read(
        cls, path: Path, dialect: Dialect, keep: Sequence[str] = (), drop: Sequence[str] = ()
    ) -> "SampleTable":
        """Use the columns to `keep`, or all but a first one of row labels, less those to `drop`."""
        table = read_any_table(path, dialect)
        labelled = table.has_header and table.names[0] == "1"  # Unnamed, as pandas and R write it.
        chosen = [table.column(name) for name in keep] or range(labelled, len(table.names))
        dropped = {table.column(name) for name in drop}
        return cls(table, tuple(column for column in chosen if column not in dropped))

    @property
    def names(self) -> list[str]:
        return [self.table.names[column] for column in self.used]

    def variables(self, discrete: bool | None, text: Collection[str] = ()) -> pd.DataFrame:
        """Return numbers. Text is categories if `discrete`, or if no column has any number."""
        if discrete is None:
            top = self.table.cells.head(SAMPLE_ROWS)
            discrete = not any(is_value(str(cell)) for column in self.used for cell in top[column])
        columns = [self._variable(column, discrete, text) for column in self.used]
        return pd.DataFrame(dict(enumerate(columns))).set_axis(self.names, axis=1)

    def matrix(self) -> pd.DataFrame:
        """Return a square matrix, whose rows may start with their names."""
        rows, extra = len(self.table.cells), len(self.used) - len(self.table.cells)
        if extra not in (0, 1):
            raise ValueError(
                f"{self.table.path} is not a square matrix: it has {rows:,} rows and "
                f"{len(self.used):,} columns."
            )
        square = SampleTable(self.table, self.used[extra:])
        if self.table.has_header and len(self.table.names) == rows + 1:
            labels = self.table.cells[0].astype(str).tolist()
            if labels != square.names and sorted(labels) == sorted(square.names):
                raise ValueError(
                    f"{self.table.path} lists its rows and columns in different orders."
                )
        return square.variables(discrete=False)

    def completed(self, values: pd.DataFrame, extra: pd.DataFrame, suffix: str) -> pd.DataFrame:
        """Return the table with these `values` for its variables, and then the `extra` columns."""
        columns = {column: cells.to_numpy() for column, cells in self.table.cells.items()}
        columns |= {column: values.iloc[:, k].to_numpy() for k, column in enumerate(self.used)}
        whole = pd.DataFrame(columns).set_axis(list(self.table.names), axis=1)
        added = extra.add_suffix(suffix)
        if clash := set(added.columns) & set(whole.columns):
            raise ValueError(f"{self.table.path} already has a column {min(clash)!r}. Rename it.")
        return pd.concat([whole, added], axis=1)

    def _variable(self, column: int, discrete: bool, text: Collection[str]) -> Any:
        if self.table.names[column] not in text:
            try:
                values = self.table.numbers(column)
            except ValueError as error:
                if not discrete:
                    advice = "Mend it, leave the column out with --drop, or give --discrete."
                    raise ValueError(f"{error} {advice}") from error
            else:
                self.table.refuse(np.isinf(values), "the value is infinite.", column)
                return values
        return _words(self.table, column)


def read_hierarchy(path: Path, dialect: Dialect, levels: Sequence[str]) -> pd.DataFrame:
    """Read the variables' names, from the first column, and their groups at each level."""
    table = read_any_table(path, dialect)
    chosen = [table.column(name) for name in levels] or range(1, len(table.names))
    if not chosen:
        raise ValueError(f"{path} needs a column of variables, and a column for each level.")
    groups = {table.names[column]: _words(table, column) for column in chosen}
    return pd.DataFrame(groups).set_axis(table.cells[0].astype(str).tolist())


def read_any_table(path: Path, dialect: Dialect) -> Table:
    """Read a table, even one of words alone, whose header is then its first full row."""
    try:
        return read_table(path, dialect)
    except ValueError as error:
        if "no rows of numbers" not in str(error) or path.suffix.lower() not in _WORD_SUFFIXES:
            raise
    lines = text_tables.read_text(path, dialect.encoding).split("\n")
    top = lines[:SAMPLE_ROWS]
    separator = text_tables._checked_separator(
        dialect.separator or max("\t;|,", key=lambda mark: sum(mark in line for line in top))
    )
    rows = [text_tables._split(line, separator) for line in top]
    widths = [text_tables._filled_width(row) for row in rows]
    header = widths.index(max(widths))
    width = max(map(len, rows))
    check_size(path, width * len(lines))
    if not any(widths[header + 1 :]) or widths[header] < 2:
        raise ValueError(f"{path} has no table of samples.")
    cells = text_tables._parse(path, lines, header + 1, separator, width)
    cells = cells.apply(lambda column: column.str.strip()).set_axis(cells.index + header + 2)
    cells = cells[(cells != "").any(axis=1)]
    text_tables._check_row_lengths(path, cells, lines, rows[header], separator)
    return Table.of_text(path, cells, rows[header], dialect, "line")


def _words(table: Table, column: int) -> Any:
    text = table.cells[column].astype("string").fillna("")
    # "None" and "Missing" are usual answers in a survey, so they stay categories.
    gaps = is_missing(text) & ~text.str.lower().isin(["none", "missing"]).to_numpy()
    return np.where(gaps, None, text.to_numpy(dtype=object))
