"""Reads a table as people save it, in chunks of a few megabytes."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from gzip import BadGzipFile
from pathlib import Path
from zipfile import BadZipFile

import pyarrow as pa

from tfpipe.data.readers.tables import other_formats
from tfpipe.data.readers.tables.delimited import read_delimited
from tfpipe.data.readers.tables.file import TableFile
from tfpipe.data.readers.tables.grid import ends_in_totals
from tfpipe.data.readers.tables.json_array import read_json_array
from tfpipe.data.readers.tables.jsonl import read_jsonl
from tfpipe.data.readers.tables.parquet import read_parquet
from tfpipe.data.readers.tables.partitions import with_partitions
from tfpipe.data.readers.tables.workbook import read_workbook
from tfpipe.data.table.table import Table
from tfpipe.errors import Position
from tfpipe.spec.types import ReadOptions

Parser = Callable[[TableFile], Iterator[Table]]


@dataclass(frozen=True)
class TableReader:
    """Reads CSV, Parquet, a workbook or JSON. A file's first bytes overrule `parser`."""

    parser: Parser | None = None  # None for text, whose format is told from its content
    uses: Callable[[str], bool] = lambda name: True  # whether a column has to be read

    def __call__(
        self, path: Path, origin: str, at: Position, reading: ReadOptions
    ) -> Iterator[Table]:
        """At least one chunk. All have the same columns, and only a lone one can have no rows."""
        file = TableFile(path, origin, at, reading, self.uses)
        try:
            read, last = _choose_parser(file, self.parser), None
            warning = (
                file.warning() if read in (read_delimited, read_jsonl, read_json_array) else None
            )
            for chunk in with_partitions(read(file), path, reading):
                if chunk.count:
                    yield (last := replace(chunk, warning=warning))
            if last is None:
                yield chunk
            elif ends_in_totals(last, read(file)):
                cause = (
                    f", row {last.columns[0].row_numbers[-1]}: this row holds the others' totals"
                )
                raise file.error(cause, "It is not an example. Remove it from the file.")
        except UnicodeError:
            line = file.undecodable_line(file.encoding)
            raise file.error(
                f", line {line}: the text is not {file.encoding.upper().removesuffix('-SIG')}",
                "Name its encoding, as in encoding: cp1251, or save the file as UTF-8.",
            ) from None
        except (EOFError, BadGzipFile, BadZipFile, zlib.error, pa.ArrowException) as error:
            raise file.damaged(error) from None
        except OSError as error:
            raise file.error(f" cannot be read: {error.strerror or error}") from None


def _choose_parser(file: TableFile, by_suffix: Parser | None) -> Parser:
    other_formats.refuse_saved_dataset(file)
    other_formats.refuse_code(file)
    with file.open() as content:
        head = content.read(other_formats.HEAD_BYTES)
    if head.startswith(b"PAR1\x15"):
        return read_parquet
    if head.startswith(b"PK\x03\x04"):
        return read_workbook
    if head.startswith(b"\xd0\xcf\x11\xe0"):
        raise file.error(" is an old or encrypted workbook", "Save it as plain .xlsx or as CSV.")
    other_formats.refuse_by_start(file, head)
    if by_suffix not in (None, read_jsonl):
        return by_suffix
    if not by_suffix and b"\0" in head[:256] and not file.encoding.startswith(("utf-16", "utf-32")):
        raise file.not_text()
    with file.open_text() as text:
        start = text.read(1024)
    if file.suffix == ".json" and re.match(r"\s*(//|/\*|```)", start):
        raise file.error(" starts with a comment or a code fence", "JSON has neither. Remove it.")
    # A header may start with a bracket too, as in `[m],[s]`.
    if re.match(r"\s*\[" if file.suffix == ".json" else r'\s*\[\s*\{\s*"', start):
        return read_json_array
    return by_suffix or (read_jsonl if re.match(r'\s*\{\s*"', start) else read_delimited)
