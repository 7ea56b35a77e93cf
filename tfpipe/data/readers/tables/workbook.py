"""Excel workbooks. Rows have the numbers that Excel shows."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, time
from itertools import chain, islice
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
import pyarrow as pa

from tfpipe.data.limits import ROW_BYTES, SHEET_CELLS
from tfpipe.data.readers.tables.file import CHUNK_BYTES, TableFile
from tfpipe.data.readers.tables.grid import SAMPLE_ROWS, find_layout
from tfpipe.data.table.table import Table
from tfpipe.errors import input_error, listing
from tfpipe.extras import require_extra

_LAST_ROW = 1 << 20
_WIDE = 256  # columns, past which a chunk gets no shorter: each has a fixed cost


def read_workbook(file: TableFile) -> Iterator[Table]:
    file.allow_only("a workbook", "columns", "decimal", "skip", "sheet")
    require_extra("excel", f"reading {file.origin}", file.at)
    import openpyxl

    with file.open() as content:
        try:
            _refuse_long_cells(file, content)
            with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
                book = openpyxl.load_workbook(content, read_only=True, data_only=True)
            with closing(book):
                yield from _tables(file, _sheet(file, book.worksheets))
        except (LookupError, ValueError, SyntaxError, TypeError, RuntimeError):
            hint = "Save a workbook again, unpack any other archive, or end NumPy's name in .npz."
            raise file.error(" is a zip file, but no complete .xlsx workbook", hint) from None


def _sheet(file: TableFile, sheets: list[Any]) -> Any:
    for sheet in sheets:
        sheet.reset_dimensions()  # some programs state too small a range, which would cut rows off
    if given := file.reading.sheet:
        for number, sheet in enumerate(sheets, 1):
            if given.value in (sheet.title, number):
                return sheet
        hint = f"The sheets are {listing(repr(sheet.title) for sheet in sheets)}."
        raise input_error(given.at, f"{file.origin} has no sheet {given.value!r}", hint)
    filled = [sheet for sheet in sheets if any(_rows(file, sheet, "."))]
    if len(filled) > 1:
        names = listing(repr(sheet.title) for sheet in filled)
        raise file.error(f" has {len(filled)} sheets: {names}", "Choose one with 'sheet'.")
    return (filled or sheets)[0]


def _tables(file: TableFile, sheet: Any) -> Iterator[Table]:
    above = file.reading.skip.value if file.reading.skip else 0
    decimal = file.reading.decimal.value if file.reading.decimal else "."
    rows: Iterator[list[str]] = islice(_rows(file, sheet, decimal), above, None)
    sample = list(islice(rows, SAMPLE_ROWS))
    width = max(map(len, sample), default=0)
    if file.reading.columns:
        width = len(file.reading.columns.value)
    layout = find_layout(file, [_widened(row, width) for row in sample], above + 1, "plain")
    numbered = enumerate(chain(sample[layout.rows_above :], rows), above + layout.rows_above + 1)
    # An empty row is a missing value in a lone column, and otherwise no row.
    filled = ((number, row) for number, row in numbered if row or width == 1)
    size = max(CHUNK_BYTES // (64 * min(width, _WIDE)), 1)
    chunk = dict(islice(filled, size))
    while True:
        for number, row in chunk.items():
            if len(row) > width:
                raise file.error(f", row {number}: {row[-1]!r} is to the right of every column")
        widened = [_widened(row, width) for row in chunk.values()]
        cells = [pa.array([row[i] for row in widened], pa.string()) for i in range(width)]
        yield layout.table(cells, np.array(list(chunk), np.int64))
        if not (chunk := dict(islice(filled, size))):
            return


def _rows(file: TableFile, sheet: Any, decimal: str) -> Iterator[list[str]]:
    """Without the empty cells that end a row, or the empty rows that end the sheet."""
    last, width, most = 0, 0, SHEET_CELLS.most(file.at)
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        if number > _LAST_ROW:
            raise file.damaged(f"a sheet has no row past {_LAST_ROW:,}")
        if values.count(None) == len(values):
            continue
        row = ["" if value is None else _written(value, decimal) for value in values]
        while row and not row[-1]:
            row.pop()
        if not row:
            continue
        if number * (width := max(width, len(row))) > most:
            raise SHEET_CELLS.error(
                file.at,
                f"{file.origin}: {sheet.title!r}, of {number:,} rows by {width:,} columns,",
                "Look for a stray cell far from the table: Ctrl+End goes to the last.",
            )
        yield from ([] for _ in range(number - last - 1))
        yield row
        last = number


def _refuse_long_cells(file: TableFile, content: IO[bytes]) -> None:
    """From the XML, since openpyxl holds all of a workbook's text before it gives a row."""
    most = ROW_BYTES.most(file.at)
    with ZipFile(content) as archive:
        for member in archive.infolist():
            if member.file_size <= most or not member.filename.endswith(".xml"):
                continue
            with archive.open(member) as xml:
                length = 0  # since the last tag
                while chunk := xml.read(min(CHUNK_BYTES, most)):
                    length += len(chunk.partition(b"<")[0])
                    ROW_BYTES.check(length, file.at, f"{file.origin}: a cell")
                    if b"<" in chunk:
                        length = len(chunk.rpartition(b"<")[2])


def _widened(row: list[str], width: int) -> list[str]:
    return row + [""] * (width - len(row))


def _written(value: object, decimal: str) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return repr(value).replace(".", decimal)
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return str(value)
