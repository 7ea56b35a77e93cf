"""CSV, TSV and whitespace-aligned text. Rows are numbered as a spreadsheet shows them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tfpipe.data.limits import COLUMNS, ROW_BYTES
from tfpipe.data.readers.tables.dialect import WHITESPACE, Dialect, find_delimiter, is_padded
from tfpipe.data.readers.tables.file import CHUNK_BYTES, TableFile, chunk_bytes
from tfpipe.data.readers.tables.grid import SAMPLE_ROWS, Layout, find_layout, usual_width
from tfpipe.data.table.notation import Notation
from tfpipe.data.table.table import Table

_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t ]*\n', re.IGNORECASE)


def read_delimited(file: TableFile) -> Iterator[Table]:
    file.allow_only("text, not a workbook", "columns", "delimiter", "decimal", "encoding", "skip")
    lines, above, delimiter = _head(file)
    dialect = Dialect(delimiter)
    if delimiter == "\t" and _has_bare_quotes(file, above):
        dialect = replace(dialect, quoted=False)
    records = dialect.records(lines)
    sample = [dialect.split(record) for record in records]
    widest = max(map(len, sample), default=0)
    COLUMNS.check(widest, file.at, f"{file.origin}: a row of {widest:,} cells")
    if delimiter == WHITESPACE:  # NumPy writes its header as a comment
        sample = [row[1:] if row[:1] == ["#"] else row for row in sample]
    # Semicolons are what a spreadsheet writes where the comma is the decimal mark.
    notation: Notation = "unknown" if delimiter == ";" else "plain"
    layout = find_layout(file, sample, above + 1, notation)
    if file.reading.columns and (width := usual_width(sample)) != len(layout.names):
        raise file.error(
            f" has {width} cells a row, but 'columns' has {len(layout.names)} names",
            "Name every column. If the rows are cut wrongly, set 'delimiter' or 'skip'.",
        )
    dialect = replace(dialect, padded=is_padded(records[layout.rows_above :], delimiter))
    line = above + sum(record.count("\n") for record in records[: layout.rows_above])
    number = above + layout.rows_above + 1
    for text in _chunks(file, dialect, line, chunk_bytes(CHUNK_BYTES, widest)):
        table, count = _parse(text, dialect, layout, number)
        number += count
        yield table


def _head(file: TableFile) -> tuple[list[str], int, str]:
    """The first lines that count, how many lie above them, and the delimiter."""
    above = file.reading.skip.value if file.reading.skip else 0
    with file.open_text() as text:
        declared = _SEP_LINE.fullmatch(text.readline(100))
    above = max(above, 1 if declared else 0)
    with _opened_below(file, above) as text:
        lines = [line.removesuffix("\n") + "\n" for line in text.readlines(1 << 20)[:SAMPLE_ROWS]]
    if any("\0" in line for line in lines):
        raise file.not_text()
    if given := file.reading.delimiter:
        return lines, above, "\t" if given.value == "tab" else given.value
    return lines, above, declared[1] if declared else find_delimiter(lines, file.suffix)


def _opened_below(file: TableFile, lines: int) -> IO[str]:
    text = file.open_lines()
    for _ in islice(text, lines):
        pass
    return text


def _has_bare_quotes(file: TableFile, above: int) -> bool:
    """Many a TSV has no quoting: its quotes are text. Only the whole file can tell."""
    dialect, longest = Dialect("\t"), ROW_BYTES.most(file.at)
    with _opened_below(file, above) as text:
        for line in text:
            if '"' not in line:
                continue
            lines = [line.removesuffix("\n") + "\n"]
            size = 0
            while not dialect.whole_rows("".join(lines)):
                more = _up_to_a_quote(text)
                size += sum(map(len, more))
                if not more or size > longest or len(lines) > SAMPLE_ROWS:
                    return True
                lines += more
            # Lines that are each as wide as a row are rows, even if their quotes pair up.
            if len(lines) > 1 and len({each.count("\t") for each in lines}) == 1:
                cells = len(dialect.split("".join(lines)))
                if cells == line.count("\t") + 1 > 1:
                    return True
    return False


def _up_to_a_quote(text: IO[str]) -> list[str]:
    lines = []
    for line in islice(text, SAMPLE_ROWS):
        lines.append(line.removesuffix("\n") + "\n")
        if '"' in line:
            break
    return lines


def _chunks(file: TableFile, dialect: Dialect, line: int, size: int) -> Iterator[str]:
    """Chunks of whole rows. Empty lines at the end of the file are no rows."""
    rest, longest = "", ROW_BYTES.most(file.at)
    with _opened_below(file, line) as text:
        chunk = text.read(size)
        while True:
            rest, chunk = rest + chunk, text.read(size)
            if not chunk and (rest := rest.rstrip("\n")):
                rest += "\n"
            end = dialect.whole_rows(rest.rstrip("\n") if chunk else rest)
            line += rest.count("\n", 0, end)
            # After a stray quote, Arrow would take the rows that follow for the text of one cell.
            if len(rest) - end > (longest if chunk else 0):
                if '"' not in rest[end:]:
                    raise file.long_row(line + 1)
                larger = f" For a cell of over {longest:,} bytes, raise {ROW_BYTES.variable}."
                raise file.error(
                    f", line {line + 1}: a cell starts with a quote, but does not end with one",
                    "Within a quoted cell, write a quote as \"\". Or set 'delimiter'."
                    + (larger if chunk else ""),
                )
            if end or not chunk:
                yield rest[:end]
            if not chunk:
                return
            rest = rest[end:]


def _parse(text: str, dialect: Dialect, layout: Layout, first: int) -> tuple[Table, int]:
    """The table, and how many rows of the file it took."""
    keys = [str(index) for index in range(len(layout.names))]
    if not text:
        return layout.table([pa.array([], pa.string())] * len(keys), np.arange(0)), 0
    blank, ragged = [], []

    def on_invalid_row(row: Any) -> str:
        if row.text.strip(f" \t{dialect.separator}"):
            ragged.append(row)
            return "error"
        blank.append(row.number - 1)
        return "skip"

    content = dialect.tidy(text).encode()
    try:
        parsed = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            # With threads, Arrow does not know the number of a ragged row.
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(content) + 1, column_names=keys
            ),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.separator,
                quote_char='"' if dialect.quoted else False,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_invalid_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        )
    except pa.ArrowInvalid:
        if not ragged:
            raise
        row, namer = ragged[0], "'columns'" if layout.file.reading.columns else "the header"
        raise layout.file.error(
            f", row {first + row.number - 1}: the number of cells is {row.actual_columns}, "
            f"but {namer} has {row.expected_columns}",
            f"Cells were cut at {dialect.delimiter!r}; one that holds it needs quotes. "
            "If the cut or the header is wrong, set 'delimiter' or 'skip'.",
        ) from None
    cells = [column.combine_chunks() for column in parsed.columns]
    if dialect.padded:
        cells = [pc.ascii_trim(each, " ") for each in cells]
    count = parsed.num_rows + len(blank)
    return layout.table(cells, first + np.delete(np.arange(count), blank)), count
