"""Tables with a row per sample and a column per variable, and tables of groups."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from marfield.files.numbers import is_missing
from marfield.files.table import Dialect, Table
from marfield.files.tables import read_table


@dataclass(frozen=True, eq=False)
class SampleTable:
    """A table, and the columns of it that are variables."""

    table: Table
    used: tuple[int, ...]

    @classmethod
    def read(
        cls, path: Path, dialect: Dialect, keep: Sequence[str] = (), drop: Sequence[str] = ()
    ) -> SampleTable:
        """Use the columns to `keep`, or all but a first one of row labels, less those to `drop`."""
        table = read_table(path, dialect)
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
            discrete = not any(map(self.table.has_values, self.used))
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
        entries = {k: self.table.measurements(column) for k, column in enumerate(square.used)}
        return pd.DataFrame(entries).set_axis(square.names, axis=1)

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
                # Among categories, a code such as 999 is one more.
                is_code = discrete and not np.isinf(values).any()
                return values if is_code else self.table.measurements(column)
        return _words(self.table, column)


def read_hierarchy(path: Path, dialect: Dialect, levels: Sequence[str]) -> pd.DataFrame:
    """Read the variables' names, from the first column, and their groups at each level."""
    table = read_table(path, dialect)
    chosen = [table.column(name) for name in levels] or range(1, len(table.names))
    if not chosen:
        raise ValueError(f"{path} needs a column of variables, and a column for each level.")
    groups = {table.names[column]: _words(table, column) for column in chosen}
    return pd.DataFrame(groups).set_axis(table.cells[0].astype(str).tolist())


def _words(table: Table, column: int) -> Any:
    text = table.cells[column].astype("string").fillna("")
    # "None" and "Missing" are usual answers in a survey, so they stay categories.
    gaps = is_missing(text) & ~text.str.lower().isin(["none", "missing"]).to_numpy()
    return np.where(gaps, None, text.to_numpy(dtype=object))
