"""A table as it was read, whose columns are parsed on demand and whose rows know their place."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from marfield._core.arrays import Bools, Floats
from marfield.files.dates import looks_like_dates, parse_dates
from marfield.files.header import SAMPLE_ROWS, is_value
from marfield.files.names import find_name, listed, matching
from marfield.files.numbers import (
    CellError,
    decimal_marks,
    parse_angles,
    parse_numbers,
)
from marfield.files.sentinels import blanked, undeclared_sentinel

_ROWS_FOR_MARKS = 2000


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """What a user says about a table. Whatever is None is found from the file."""

    separator: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    nodata: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"The decimal mark must be '.' or ','; got {self.decimal!r}.")


@dataclass(frozen=True, eq=False)
class Table:
    """The rows of a file.

    Attributes
    ----------
    cells : DataFrame
        Columns are numbered from zero. The index holds each row's number in the file.
    names : tuple of str
        The header. A column without a name is called by its number, from 1.
    row_word : str
        "line" or "row": what the file's own editor counts.
    """

    path: Path
    cells: pd.DataFrame
    names: tuple[str, ...]
    dialect: Dialect
    row_word: str

    @classmethod
    def of_text(
        cls,
        path: Path,
        cells: pd.DataFrame,
        header: Sequence[str] | None,
        dialect: Dialect,
        row_word: str,
    ) -> Table:
        """Make a table of stripped text, without the blank columns on either side."""
        given = dict(enumerate(header or ()))
        used = [column for column in cells if given.get(column) or _is_used(cells[column])]
        kept = list(range(min(used, default=0), max(used, default=-1) + 1))
        names = tuple(given.get(column) or str(number) for number, column in enumerate(kept, 1))
        return cls(path, cells[kept].set_axis(range(len(kept)), axis=1), names, dialect, row_word)

    @property
    def has_header(self) -> bool:
        return self.names != tuple(str(number + 1) for number in range(len(self.names)))

    def column(self, name: str) -> int:
        """Find a column by its name, by its name less the unit, or by its number from 1."""
        short = [re.split(r"[\s(\[]", each)[0] for each in self.names]
        abridged = not matching(name, self.names) and matching(name, short)
        return find_name(name, short if abridged else self.names, "column", self.path)

    def numbers(self, column: int) -> Floats:
        """Return a column as floats, with NaN for missing values."""
        cells = self.cells[column]
        if cells.dtype.kind in "iufb":
            values: Floats = cells.to_numpy(np.float64, copy=True, na_value=np.nan)
        else:
            decimal = self.dialect.decimal
            values = self._parsed(column, lambda text: parse_numbers(text, decimal, self._marks))
        return blanked(values, self.dialect.nodata)

    def measurements(self, column: int) -> Floats:
        """Do as `numbers`, but refuse infinities, and what looks like a code for a gap."""
        values = self.numbers(column)
        self.refuse(np.isinf(values), "the value is infinite.", column)
        if found := undeclared_sentinel(values, self.dialect.nodata):
            self.refuse(values == found.value, found.reason, column)
        return values

    def has_values(self, column: int) -> bool:
        """Tell whether a column starts with any numbers, dates or angles."""
        return any(is_value(str(cell)) for cell in self.cells[column].head(SAMPLE_ROWS))

    def value_column(self, name: str | None, taken: Collection[int | None]) -> int:
        """Find a column by its name, or without one, as the only one left that is not words."""
        if name is not None:
            return self.column(name)
        free = [column for column in range(len(self.names)) if column not in taken]
        free = list(filter(self.has_values, free)) or free
        if len(free) != 1:
            raise ValueError(
                f"Name the values of {self.path} with --value, from: {listed(self.names)}."
            )
        return free[0]

    def plain_numbers(self, column: int) -> Floats | None:
        """Return a column as floats, unless that would spoil text or codes such as 007."""
        if self._text(column).str.match(r"0\d|\d{16}|\+").any():
            return None
        try:
            return self.numbers(column)
        except ValueError:
            return None

    def angles(self, column: int) -> Floats:
        """Return a column of longitudes or latitudes in degrees, however they are written."""
        try:
            return self.numbers(column)
        except ValueError:
            return np.asarray(self._parsed(column, parse_angles))

    def dates_or_numbers(self, column: int) -> NDArray[Any]:
        """Return a column as datetime64 in UTC if it holds dates, else as floats."""
        date_format = self.dialect.date_format
        if date_format or looks_like_dates(self._text(column), self.names[column]):
            return self._parsed(column, lambda text: parse_dates(text, date_format))
        return self.numbers(column)

    def error(self, rows: Sequence[int], reason: str, column: int | None = None) -> ValueError:
        """Return an error that points to rows, counted from zero, as they lie in the file."""
        numbers = " and ".join(str(self.cells.index[row]) for row in rows)
        where = f"{self.path}, {self.row_word}{'s' if len(rows) > 1 else ''} {numbers}"
        if column is not None:
            where += f", column {self.names[column]!r}"
        return ValueError(f"{where}: {reason}")

    def refuse(
        self, bad: Bools, reason: str, column: int | None, among: Bools | None = None
    ) -> None:
        """Raise an error for the first `bad` row, of those `among` if that is given."""
        rows = np.flatnonzero(bad if among is None else bad & among)
        if rows.size:
            raise self.error([int(rows[0])], reason, column)

    def _text(self, column: int) -> pd.Series:
        return self.cells[column].astype("string").fillna("")

    def _parsed(self, column: int, parse: Callable[[pd.Series], NDArray[Any]]) -> NDArray[Any]:
        try:
            return parse(self._text(column))
        except CellError as error:
            raise self.error([error.position], str(error), column) from error

    @cached_property
    def _marks(self) -> frozenset[str]:
        top = self.cells.head(_ROWS_FOR_MARKS).select_dtypes(exclude=["number", "datetime"])
        cells = pd.Series(top.to_numpy().ravel(), dtype="string").dropna()
        # Without any comma there is nothing to settle.
        return frozenset(decimal_marks(cells) if cells.str.contains(",", regex=False).any() else ())


def _is_used(cells: pd.Series) -> bool:
    return bool((cells.notna() if cells.dtype.kind in "if" else cells != "").any())


def whole_if_can(numbers: pd.Series) -> pd.Series:
    is_whole = (numbers.isna() | ((numbers % 1 == 0) & (numbers.abs() < 2**53))).all()
    return numbers.astype("Int64") if is_whole else numbers
