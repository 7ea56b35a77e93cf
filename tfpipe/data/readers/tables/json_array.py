"""A JSON array of objects, read an object at a time. Rows count from 1."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import IO

from tfpipe.data.limits import ROW_BYTES
from tfpipe.data.readers.tables.file import CHUNK_BYTES, TableFile
from tfpipe.data.readers.tables.jsonl import Row, check_text, decoder, tables_of
from tfpipe.data.table.table import Table

_SPACE = re.compile(r"\s*")
_HINT = 'The file holds one array of objects, such as [{"x": 1.5, "label": "a"}, ...].'


def read_json_array(file: TableFile) -> Iterator[Table]:
    file.allow_only("a JSON array", "encoding")
    return tables_of(file, _chunks)


def _chunks(file: TableFile) -> Iterator[dict[int, Row]]:
    rows: dict[int, Row] = {}
    number = size = 0
    with file.open_text() as text:
        scanner = _Scanner(text, ROW_BYTES.most(file.at))
        scanner.take("[")
        more = not scanner.take("]")
        while more:
            number += 1
            try:
                rows[number], length = scanner.row()
            except OverflowError:
                raise ROW_BYTES.error(file.at, f"{file.origin}, row {number}") from None
            except UnicodeDecodeError:
                raise
            except (ValueError, RecursionError) as error:
                raise file.error(f", row {number}: {error}", _HINT) from None
            if not (more := scanner.take(",")) and not scanner.take("]"):
                cause = "expected , or ]" if scanner.peek() else "the file is cut short"
                raise file.error(f", after row {number}: {cause}", _HINT)
            if more and scanner.peek() == "]":
                raise file.error(f", after row {number}: a comma ends the array", "Remove it.")
            if (size := size + length) >= CHUNK_BYTES and more:
                yield rows
                rows, size = {}, 0
        if scanner.peek():
            raise file.error(" goes on after the end of its array", _HINT)
    yield rows


class _Scanner:
    """Holds only a chunk of the text, as the whole array is often one line."""

    def __init__(self, text: IO[str], longest_row: int) -> None:
        self._text, self._held, self._place = text, "", 0
        self._decoder, self._longest_row = decoder(), longest_row

    def peek(self) -> str:
        """The next character that is not a space, or none at the end."""
        while True:
            space = _SPACE.match(self._held, self._place)
            self._place = space.end() if space else self._place
            if self._place < len(self._held) or not self._read_more():
                return self._held[self._place : self._place + 1]

    def take(self, mark: str) -> bool:
        found = self.peek() == mark
        self._place += found
        return found

    def row(self) -> tuple[Row, int]:
        """The next object, and its length."""
        if (first := self.peek()) != "{":
            raise ValueError("this is not a JSON object" if first else "the file is cut short")
        while True:
            try:
                row, end = self._decoder.raw_decode(self._held, self._place)
            except json.JSONDecodeError as error:
                cause = f"not JSON at character {error.pos - self._place + 1} ({error.msg})"
                # Only a string can fail far from the end of what is held, and yet be whole.
                may_go_on = "Unterminated" in error.msg or error.pos > len(self._held) - 16
                if may_go_on and len(self._held) - self._place > self._longest_row:
                    raise OverflowError from None
                if not (may_go_on and self._read_more()):
                    raise ValueError(cause) from None
                continue
            if end - self._place > self._longest_row:
                raise OverflowError
            written, self._place = self._held[self._place : end], end
            check_text(row, written)
            return row, len(written)

    def _read_more(self) -> bool:
        rest = self._held[self._place :]
        more = self._text.read(max(CHUNK_BYTES, len(rest)))
        self._held, self._place = rest + more, 0
        return bool(more)
