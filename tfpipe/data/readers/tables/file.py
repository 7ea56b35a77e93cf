"""A table's file: its bytes, its text, and errors that name it."""

from __future__ import annotations

import codecs
import gzip
import io
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, cast

from tfpipe.data.readers.typed import WRITE_AGAIN, allow_only
from tfpipe.errors import InputError, Position, input_error
from tfpipe.spec.types import Reading

PIECE_BYTES = 1 << 22

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16",
}  # fmt: skip
# Western text has its accents one or two at a time, and no character of UTF-8.
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{4}|[\xc2-\xc5][\x80-\xbf]|[\x81\x8d\x8f\x90\x9d]")


@dataclass(frozen=True)
class TableFile:
    path: Path
    origin: str
    at: Position
    reading: Reading

    @property
    def suffix(self) -> str:
        return Path(self.path.name.lower().removesuffix(".gz")).suffix

    @property
    def also_missing(self) -> tuple[object, ...]:
        return self.reading.missing.value if self.reading.missing else ()

    def error(self, cause: str, hint: str = "") -> InputError:
        """`cause` goes on from the file's name."""
        return input_error(self.at, self.origin + cause, hint)

    def damaged(self, cause: object) -> InputError:
        first_line = str(cause).partition("\n")[0]
        return self.error(f" is damaged or cut short: {first_line}", WRITE_AGAIN)

    def not_text(self) -> InputError:
        return self.error(
            " is not a table of text",
            "A NumPy or TFRecord file is told by its suffix: .npy, .npz or .tfrecord. "
            "If this is text after all, set 'encoding'.",
        )

    def allow_only(self, kind: str, *keys: str) -> None:
        """Every kind of table takes `missing` too."""
        allow_only(self.reading, ("missing", *keys), self.origin, kind)

    def open(self) -> IO[bytes]:
        with self.path.open("rb") as raw:
            packed = raw.read(2) == b"\x1f\x8b"
        return cast(IO[bytes], gzip.open(self.path)) if packed else self.path.open("rb")

    def open_text(self) -> IO[str]:
        """Without its byte order mark, and with every line ending in `\\n`."""
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        return io.TextIOWrapper(self.open(), encoding)

    @cached_property
    def encoding(self) -> str:
        if given := self.reading.encoding:
            try:
                "".encode(given.value)
            except (LookupError, ValueError):
                hint = "Common ones are utf-8, utf-16, cp1252, cp1251 and shift_jis."
                raise input_error(given.at, f"unknown encoding {given.value!r}", hint) from None
            return codecs.lookup(given.value).name
        with self.open() as file:
            head = file.read(256)
        for mark, name in _MARKS.items():
            if head.startswith(mark):
                return name
        for name, high_bytes in (("utf-16-le", head[1::2]), ("utf-16-be", head[::2])):
            if high_bytes.count(0) > len(head) / 4:
                return name
        return "utf-8" if self.undecodable_line("utf-8") is None or self._foreign() else "cp1252"

    def undecodable_line(self, encoding: str) -> int | None:
        decoder, line = codecs.getincrementaldecoder(encoding)(), 1
        with self.open() as file:
            try:
                while block := file.read(PIECE_BYTES):
                    line += decoder.decode(block).count("\n")
                decoder.decode(b"", final=True)
            except UnicodeDecodeError as error:
                return line + error.object[: error.start].count(b"\n")
            except UnicodeError:
                return line
        return None

    def _foreign(self) -> bool:
        with self.open() as file:
            return any(map(_NOT_WESTERN.search, iter(lambda: file.read(PIECE_BYTES), b"")))
