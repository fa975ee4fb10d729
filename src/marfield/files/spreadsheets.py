"""Excel and OpenDocument workbooks."""

import fnmatch
import re
import zipfile
from pathlib import Path

import pandas as pd

from marfield.files.extras import require_extra
from marfield.files.header import SAMPLE_ROWS, find_header
from marfield.files.limits import check_size
from marfield.files.names import find_name, listed
from marfield.files.table import Dialect, Table

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"[^>]*(?<!/)>')


def read_spreadsheet(path: Path, dialect: Dialect) -> Table:
    """Read the sheet that is named, or the only one with numbers, or with a table of words."""
    require_extra("python_calamine", "excel", path)
    from python_calamine import CalamineError

    try:
        if zipfile.is_zipfile(path):
            _check_workbook_size(path)
        with pd.ExcelFile(path, engine="calamine") as book:
            names = [str(name) for name in book.sheet_names]
            if dialect.sheet is not None:
                names = [names[find_name(dialect.sheet, names, "sheet", path)]]
            sheets = pd.read_excel(book, names, header=None, dtype=object, na_filter=False)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} cannot be read as a spreadsheet: {error}") from error
    tables = {name: _sheet_table(path, cells, dialect) for name, cells in sheets.items()}
    found = {name: table for name, table in tables.items() if not table.cells.empty}
    found = {
        name: table for name, table in found.items() if any(map(table.has_values, table.cells))
    } or found
    if len(found) > 1:
        raise ValueError(f"{path} has tables in sheets {listed([*found])}. Choose with --sheet.")
    return next(iter((found or tables).values()))


def _check_workbook_size(path: Path) -> None:
    """Check the unpacked size, and each sheet's extent, since even its empty cells are held."""
    with zipfile.ZipFile(path) as archive:
        check_size(path, sum(member.file_size for member in archive.infolist()))
        for member in fnmatch.filter(archive.namelist(), "xl/worksheets/*.xml"):
            cells = _FILLED_CELL.findall(archive.read(member))
            last = max({column for column, _ in cells}, key=lambda x: (len(x), x), default=b"")
            columns = sum(26**i * (code - ord("@")) for i, code in enumerate(last[::-1]))
            check_size(path, columns * max((int(row) for _, row in cells), default=0))


def _sheet_table(path: Path, sheet: pd.DataFrame, dialect: Dialect) -> Table:
    cells = sheet.map(_as_text, decimal=dialect.decimal or ".").astype("string")
    cells.index += 1
    rows = cells.head(SAMPLE_ROWS).to_numpy().tolist()
    header, start = find_header(rows)
    body = cells.iloc[start:]
    names = None if header is None else rows[header]
    return Table.of_text(path, body[(body != "").any(axis=1)], names, dialect, "row")


def _as_text(cell: object, decimal: str) -> str:
    """Spell a cell. A true number, such as 1.234, must not come to look like grouped digits."""
    if not isinstance(cell, float):
        return str(cell).strip()
    return re.sub(r"\.\d{3}$", r"\g<0>0", repr(float(cell))).replace(".", decimal)


def write_spreadsheet(frame: pd.DataFrame, path: Path) -> None:
    """Write an .xlsx file, in which text stays text."""
    options = {"options": {"strings_to_formulas": False, "strings_to_urls": False}}
    with pd.ExcelWriter(path, engine="xlsxwriter", engine_kwargs=options) as writer:
        sheet = writer.book.add_worksheet("marfield")
        # The option leaves {=...} a formula; this handler does not.
        sheet.add_write_handler(str, type(sheet).write_string)
        frame.to_excel(writer, sheet_name="marfield", index=False)
