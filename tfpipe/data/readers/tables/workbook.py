"""Excel workbooks. Rows have the numbers that Excel shows."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, time
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from tfpipe.data.readers.tables.file import CHUNK_BYTES, TableFile
from tfpipe.data.readers.tables.grid import SAMPLE_ROWS, find_layout
from tfpipe.data.table.table import Table
from tfpipe.errors import input_error, listing
from tfpipe.extras import require_extra


def read_workbook(file: TableFile) -> Iterator[Table]:
    file.allow_only("a workbook", "columns", "decimal", "skip", "sheet")
    require_extra("excel", f"reading {file.origin}", file.at)
    import openpyxl

    with file.open() as content:
        try:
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
    filled = [sheet for sheet in sheets if any(_rows(sheet, "."))]
    if len(filled) > 1:
        names = listing(repr(sheet.title) for sheet in filled)
        raise file.error(f" has {len(filled)} sheets: {names}", "Choose one with 'sheet'.")
    return (filled or sheets)[0]


def _tables(file: TableFile, sheet: Any) -> Iterator[Table]:
    above = file.reading.skip.value if file.reading.skip else 0
    decimal = file.reading.decimal.value if file.reading.decimal else "."
    rows: Iterator[list[str]] = islice(_rows(sheet, decimal), above, None)
    sample = list(islice(rows, SAMPLE_ROWS))
    width = max(map(len, sample), default=0)
    if file.reading.columns:
        width = len(file.reading.columns.value)
    layout = find_layout(file, [_widened(row, width) for row in sample], above + 1, "plain")
    rows, first = chain(sample[layout.rows_above :], rows), above + layout.rows_above + 1
    size = max(CHUNK_BYTES // (64 * width), 1)
    chunk = list(islice(rows, size))
    while True:
        for number, row in enumerate(chunk, first):
            if len(row) > width:
                raise file.error(f", row {number}: {row[-1]!r} is to the right of every column")
        widened = [_widened(row, width) for row in chunk]
        cells = [pa.array([row[i] for row in widened], pa.string()) for i in range(width)]
        yield layout.table(cells, np.arange(first, first + len(chunk)))
        first += len(chunk)
        if not (chunk := list(islice(rows, size))):
            return


def _rows(sheet: Any, decimal: str) -> Iterator[list[str]]:
    """Without the empty cells that end a row, or the empty rows that end the sheet."""
    empty = 0
    for values in sheet.iter_rows(values_only=True):
        row = [_written(value, decimal) for value in values]
        while row and not row[-1]:
            row.pop()
        if row:
            yield from ([] for _ in range(empty))
            yield row
        empty = 0 if row else empty + 1


def _widened(row: list[str], width: int) -> list[str]:
    return row + [""] * (width - len(row))


def _written(value: object, decimal: str) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return repr(value).replace(".", decimal)
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return "" if value is None else str(value)
