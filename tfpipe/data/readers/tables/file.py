"""A table's file: its bytes, its text, and errors that name it."""

from __future__ import annotations

import codecs
import gzip
import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any, cast

import chardet

from tfpipe.data.limits import ROW_BYTES
from tfpipe.data.readers.typed import WRITE_AGAIN, allow_only
from tfpipe.errors import Diagnostic, InputError, Position, input_error
from tfpipe.spec.types import Located, ReadOptions

CHUNK_BYTES = 1 << 22

_SAMPLE_BYTES = 1 << 16
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def checked_encoding(given: Located[str]) -> str:
    try:
        "".encode(given.value)
    except (LookupError, ValueError):
        hint = "Common ones are utf-8, utf-16, cp1252, cp1251 and shift_jis."
        raise input_error(given.at, f"unknown encoding {given.value!r}", hint) from None
    return given.value


def chunk_bytes(usual: int, columns: int) -> int:
    """Each column of a chunk has a fixed cost, so a wide table takes larger chunks."""
    return usual * min(1 + columns // 1000, 8)


@dataclass(frozen=True)
class TableFile:
    path: Path
    origin: str
    at: Position
    reading: ReadOptions
    uses: Callable[[str], bool] = lambda name: True  # whether a column has to be read

    @property
    def suffix(self) -> str:
        return Path(self.path.name.lower().removesuffix(".gz")).suffix

    @property
    def also_missing(self) -> tuple[object, ...]:
        return self.reading.missing.value if self.reading.missing else ()

    def error(self, cause: str, hint: str = "") -> InputError:
        """`cause` is appended to the file's name."""
        return input_error(self.at, self.origin + cause, hint)

    def damaged(self, cause: object) -> InputError:
        first_line = str(cause).partition("\n")[0]
        return self.error(f" is damaged or cut short: {first_line}", WRITE_AGAIN)

    def not_text(self) -> InputError:
        return self.error(
            " is not a table of text, as it holds NUL bytes",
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

    def open_text(self, content: IO[bytes] | None = None) -> IO[str]:
        """Without its byte order mark, and with every line ending in `\\n`."""
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        return io.TextIOWrapper(content or self.open(), encoding)

    def open_lines(self) -> IO[str]:
        """The text, for a reader that holds a line at a time: one that is too long is refused."""
        return self.open_text(io.BufferedReader(_BoundedLines(self)))

    def long_row(self, line: int) -> InputError:
        advice = "Check that the file is a table, with a row on each line."
        return ROW_BYTES.error(self.at, f"{self.origin}, line {line}: the row", advice)

    @cached_property
    def encoding(self) -> str:
        if given := self.reading.encoding:
            return codecs.lookup(checked_encoding(given)).name
        found = chardet.detect(self._sample, include_encodings=_ENCODINGS)["encoding"]
        return codecs.lookup(found or "utf-8").name

    @cached_property
    def _sample(self) -> bytes:
        """Its start, and the first chunk that is not ASCII: a file may not fit in memory."""
        with self.open() as file:
            start, chunks = file.read(_SAMPLE_BYTES), iter(lambda: file.read(_SAMPLE_BYTES), b"")
            more = (chunk for chunk in chunks if not (start.isascii() and chunk.isascii()))
            return start + next(more, b"")

    def warning(self) -> Diagnostic | None:
        """No bytes tell one 8-bit encoding from another, so the user is shown the guess."""
        if self.reading.encoding or self.encoding != "cp1252" or self._sample.isascii():
            return None
        words = re.split(r"[\s,;|]", self._sample.decode(self.encoding, "replace"), flags=re.ASCII)
        shown = next(word for word in words if not word.isascii())[:40]
        message = f"{self.origin} is not UTF-8, and was read as cp1252, which gives {shown!r}"
        hint = "If that is right, set encoding: cp1252. If not, name another, such as cp1250."
        return Diagnostic(self.at, message, hint, "warning")

    def undecodable_line(self, encoding: str) -> int | None:
        decoder, line = codecs.getincrementaldecoder(encoding)(), 1
        with self.open() as file:
            try:
                while chunk := file.read(CHUNK_BYTES):
                    line += decoder.decode(chunk).count("\n")
                decoder.decode(b"", final=True)
            except UnicodeDecodeError as error:
                return line + error.object[: error.start].count(b"\n")
            except UnicodeError:
                return line
        return None


class _BoundedLines(io.RawIOBase):
    """A file's bytes, up to a line that is too long: that is refused before it is held."""

    def __init__(self, file: TableFile) -> None:
        self._file, self._most = file, ROW_BYTES.most(file.at)
        self._content = file.open()
        self._line, self._length = 1, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        # No more than the limit, so that only the first line here can pass it.
        chunk = self._content.read(min(len(buffer), self._most))
        ends = [end for end in (chunk.find(b"\n"), chunk.find(b"\r")) if end >= 0]
        self._length += min(ends, default=len(chunk))
        if self._length > self._most:
            raise self._file.long_row(self._line)
        if ends:
            self._length = len(chunk) - 1 - max(chunk.rfind(b"\n"), chunk.rfind(b"\r"))
            self._line += chunk.count(b"\n")
        buffer[: len(chunk)] = chunk
        return len(chunk)

    def close(self) -> None:
        if hasattr(self, "_content"):
            self._content.close()
        super().close()
