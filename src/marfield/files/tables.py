"""Table files of any format, chosen by suffix."""

import re
import sys
from functools import partial
from pathlib import Path

import pandas as pd

from marfield.files.extras import require_extra
from marfield.files.limits import check_size
from marfield.files.names import matching
from marfield.files.paths import check_readable, write_together
from marfield.files.spreadsheets import read_spreadsheet, write_spreadsheet
from marfield.files.suffixes import PARQUET, RASTERS, SPREADSHEETS, TABLE_FORMATS, has_suffix
from marfield.files.table import Dialect, Table
from marfield.files.text_tables import read_text_table

_TABBED = (".tsv", ".tsv.gz", ".txt", ".txt.gz")
_EXCEL_ROWS = 2**20 - 1
# What a spreadsheet would run as a formula. A signed number is harmless.
_FORMULA = r"(?s)^([=@\t\r].*|[-+].*[^-+\d.,eE].*)$"
_SUMMARY = re.compile(r"((grand |sub-?)?totals?|sum|mean|average):?", re.I)


def read_table(path: Path, dialect: Dialect) -> Table:
    """Read a spreadsheet, a Parquet file, or under any other suffix, text."""
    check_readable(path)
    if has_suffix(path, RASTERS) and not has_suffix(path, ".asc"):  # That may be any text.
        raise ValueError(f"{path} is a raster, and a table is needed here.")
    if has_suffix(path, SPREADSHEETS):
        table = read_spreadsheet(path, dialect)
    elif has_suffix(path, PARQUET):
        table = _read_parquet(path, dialect)
    else:
        table = read_text_table(path, dialect)
    if table.cells.empty:
        raise ValueError(f"{path} has no rows of data.")
    _check_last_row(table)
    return table


def is_table_output(path: Path) -> bool:
    """Tell whether `write_table` knows this suffix."""
    return has_suffix(path, (".csv", ".csv.gz", *_TABBED, ".xlsx", *PARQUET))


def check_table_output(path: Path, rows: int = 0, others: str = "") -> None:
    """Refuse an unknown suffix, a missing package, or too many rows. `others` would also do."""
    if not is_table_output(path):
        choices = f"{others}, or {TABLE_FORMATS}" if others else TABLE_FORMATS
        raise ValueError(f"The suffix of {path} names no output format. Use {choices}.")
    if has_suffix(path, PARQUET):
        require_extra("pyarrow", "parquet", path)
    elif has_suffix(path, ".xlsx"):
        require_extra("xlsxwriter", "excel", path)
        if rows > _EXCEL_ROWS:
            raise ValueError(f"Excel holds {_EXCEL_ROWS:,} rows, not {rows:,}. Write .csv instead.")


def write_table(frame: pd.DataFrame, path: Path | None) -> None:
    """Write a table, or without a path, print it as CSV. Text never becomes a formula."""
    if has_suffix(path, PARQUET):
        frame.to_parquet(path, index=False)
    elif path and has_suffix(path, ".xlsx"):
        write_spreadsheet(frame, path)
    else:
        inert = frame.apply(_inert).set_axis(_inert(frame.columns.to_series()), axis=1)
        separator = "\t" if has_suffix(path, _TABBED) else ","
        inert.to_csv(path or sys.stdout, sep=separator, index=False, lineterminator="\n")


def save_table(frame: pd.DataFrame, path: Path | None) -> list[Path]:
    """Do as `write_table`, but whole or not at all. Returns the file, if there is one."""
    if path is None:
        write_table(frame, None)
        return []
    check_table_output(path, len(frame))
    return write_together({path: partial(write_table, frame)})


def _check_last_row(table: Table) -> None:
    """Refuse a row of totals, which would pass for data. In a matrix it names a variable."""
    last = table.cells.iloc[-1]
    for column, cell in last.items():
        if isinstance(cell, str) and _SUMMARY.fullmatch(cell) and not matching(cell, table.names):
            is_alone = (table.cells[column] == cell).sum() == 1
            if is_alone and any(map(table.has_values, table.cells)):
                reason = f"{cell!r} seems to sum up the other rows. Delete that row, or rename it."
                raise table.error([-1], reason)


def _inert(column: pd.Series) -> pd.Series:
    if column.dtype.kind in "iufbMm":
        return column
    return column.astype("string").str.replace(_FORMULA, r"'\1", regex=True)


def _read_parquet(path: Path, dialect: Dialect) -> Table:
    require_extra("pyarrow", "parquet", path)
    import pyarrow.parquet

    try:
        header = pyarrow.parquet.read_metadata(path)
        check_size(path, header.num_rows * header.num_columns)
        frame = pd.read_parquet(path, engine="pyarrow")
    except (pyarrow.ArrowException, OSError) as error:
        raise ValueError(f"{path} cannot be read as Parquet: {error}") from error
    frame = frame.reset_index(drop=not any(frame.index.names))
    names = tuple(str(name).strip() or str(number) for number, name in enumerate(frame, 1))
    cells = frame.set_axis(range(len(names)), axis=1).set_axis(frame.index + 1)
    return Table(path, cells, names, dialect, "row")
