"""Table files of any format, chosen by suffix."""

import fnmatch
import importlib.util
import re
import sys
import zipfile
from pathlib import Path

import pandas as pd

from marfield.files.header import SAMPLE_ROWS, find_header, is_value
from marfield.files.names import find_name, listed
from marfield.files.paths import check_readable
from marfield.files.table import Dialect, Table, check_size
from marfield.files.text_tables import read_text_table

_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
_PARQUET = (".parquet", ".pq")
_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
_EXCEL_ROWS = 2**20 - 1
# What a spreadsheet would run as a formula. A signed number is harmless.
_FORMULA = r"(?s)^([=@\t\r].*|[-+].*[^-+\d.,eE].*)$"
TABLE_FORMATS = "a table (.csv, .tsv, .csv.gz, .xlsx, .parquet)"


def read_table(path: Path, dialect: Dialect) -> Table:
    """Read a spreadsheet, a Parquet file, or under any other suffix, text."""
    check_readable(path)
    suffix = path.suffix.lower()
    if suffix in _SPREADSHEETS:
        table = _read_spreadsheet(path, dialect)
    elif suffix in _PARQUET:
        table = _read_parquet(path, dialect)
    else:
        table = read_text_table(path, dialect)
    if table.cells.empty:
        raise ValueError(f"{path} has no rows of numbers.")
    return table


def is_table_output(path: Path) -> bool:
    """Tell whether `write_table` knows this suffix."""
    return _text_suffix(path) in _SEPARATORS or path.suffix.lower() in (".xlsx", *_PARQUET)


def check_table_output(path: Path, rows: int) -> None:
    """Refuse a format whose package is missing, or that cannot hold so many rows."""
    if path.suffix.lower() in _PARQUET:
        _require("pyarrow", "parquet", path)
    elif path.suffix.lower() == ".xlsx":
        _require("xlsxwriter", "excel", path)
        if rows > _EXCEL_ROWS:
            raise ValueError(f"Excel holds {_EXCEL_ROWS:,} rows, not {rows:,}. Write .csv instead.")


def write_table(frame: pd.DataFrame, path: Path | None) -> None:
    """Write a table, or without a path, print it as CSV. Text never becomes a formula."""
    suffix = path.suffix.lower() if path else ".csv"
    if suffix in _PARQUET:
        frame.to_parquet(path, index=False)
    elif suffix == ".xlsx":
        options = {"options": {"strings_to_formulas": False, "strings_to_urls": False}}
        with pd.ExcelWriter(path, engine="xlsxwriter", engine_kwargs=options) as writer:
            sheet = writer.book.add_worksheet("marfield")
            # The option leaves {=...} a formula; this handler does not.
            sheet.add_write_handler(str, type(sheet).write_string)
            frame.to_excel(writer, sheet_name="marfield", index=False)
    else:
        inert = frame.apply(_inert).set_axis(_inert(frame.columns.to_series()), axis=1)
        separator = _SEPARATORS[_text_suffix(path)] if path else ","
        inert.to_csv(path or sys.stdout, sep=separator, index=False, lineterminator="\n")


def _text_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _inert(column: pd.Series) -> pd.Series:
    if column.dtype.kind in "iufbMm":
        return column
    return column.astype("string").str.replace(_FORMULA, r"'\1", regex=True)


def _require(module: str, extra: str, path: Path) -> None:
    if importlib.util.find_spec(module) is None:
        raise ValueError(f"{path} needs an extra package: pip install 'marfield[{extra}]'")


def _read_spreadsheet(path: Path, dialect: Dialect) -> Table:
    _require("python_calamine", "excel", path)
    from python_calamine import CalamineError

    try:
        if zipfile.is_zipfile(path):
            _check_workbook_size(path)
        with pd.ExcelFile(path, engine="calamine") as book:
            names = [str(name) for name in book.sheet_names]
            if dialect.sheet is not None:
                names = [names[find_name(dialect.sheet, names, "sheet", path)]]
            sheets = pd.read_excel(book, names, header=None, dtype=str, na_filter=False)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} cannot be read as a spreadsheet: {error}") from error
    tables = {name: _sheet_table(path, cells, dialect) for name, cells in sheets.items()}
    found = {name: table for name, table in tables.items() if table is not None}
    if len(found) > 1:
        raise ValueError(f"{path} has tables in sheets {listed([*found])}. Choose with --sheet.")
    if not found:
        raise ValueError(f"{path} has no rows of numbers.")
    return next(iter(found.values()))


def _check_workbook_size(path: Path) -> None:
    """Check the unpacked size, and each sheet's extent, since even its empty cells are held."""
    with zipfile.ZipFile(path) as archive:
        check_size(path, sum(member.file_size for member in archive.infolist()))
        for member in fnmatch.filter(archive.namelist(), "xl/worksheets/*.xml"):
            with archive.open(member) as sheet:
                corner = re.search(rb'dimension ref="\w+:([A-Z]{1,3})(\d+)"', sheet.read(4096))
            if corner:
                columns = sum(26**i * (code - ord("@")) for i, code in enumerate(corner[1][::-1]))
                check_size(path, columns * int(corner[2]))


def _sheet_table(path: Path, sheet: pd.DataFrame, dialect: Dialect) -> Table | None:
    """Return the table in a sheet, or None if it holds only notes."""
    cells = sheet.astype("string").fillna("").apply(lambda column: column.str.strip())
    cells.index += 1
    rows = cells.head(SAMPLE_ROWS).to_numpy().tolist()
    if not any(any(map(is_value, row)) for row in rows):
        return None
    header, start = find_header(rows)
    body = cells.iloc[start:]
    names = None if header is None else rows[header]
    return Table.of_text(path, body[(body != "").any(axis=1)], names, dialect, "row")


def _read_parquet(path: Path, dialect: Dialect) -> Table:
    _require("pyarrow", "parquet", path)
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
