"""The records of a TFRecord file: each has a length, content, and a CRC-32C of both."""

from __future__ import annotations

import gzip
import struct
import zlib
from collections.abc import Iterator
from functools import lru_cache
from io import BufferedIOBase
from pathlib import Path

from tfpipe.data.readers import typed
from tfpipe.errors import InputError, Position, input_error
from tfpipe.runs.tensorboard import masked_crc32c

_HEADER = struct.Struct("<Q4s")


def read_records(
    path: Path, origin: str, at: Position, verify: bool = True
) -> Iterator[list[bytes]]:
    """Runs of records of bounded size. Without `verify`, only their lengths are checked."""
    done = 0

    def damaged(index: int, cause: str, hint: str = typed.WRITE_AGAIN) -> InputError:
        return input_error(at, f"{origin}, record {done + index + 1}: {cause}", hint)

    with _open(path) as file:
        while True:
            records: list[bytes] = []
            try:
                _read_run(file, records, verify)
            except EOFError:
                raise damaged(len(records), "the file is cut short here") from None
            except _BadContent:
                raise damaged(
                    len(records), "it is corrupt (its content fails the checksum)"
                ) from None
            except (_BadLength, zlib.error, gzip.BadGzipFile) as error:
                other_kind = "Is it a TFRecord file, plain or in gzip?"
                hint = typed.WRITE_AGAIN if done or records else other_kind
                raise damaged(len(records), f"it is corrupt ({error})", hint) from None
            if not records:
                return
            yield records
            done += len(records)


class _BadContent(Exception):
    pass


class _BadLength(Exception):
    pass


def _open(path: Path) -> BufferedIOBase:
    with path.open("rb") as file:
        start = file.read(_HEADER.size).ljust(_HEADER.size, b"\0")
    # The length of a plain record can begin as gzip does.
    zipped = start.startswith(b"\x1f\x8b") and _length(start) is None
    return gzip.open(path) if zipped else path.open("rb")


def _read_run(file: BufferedIOBase, records: list[bytes], verify: bool) -> None:
    size = 0
    while size < typed.PIECE_BYTES and len(records) < typed.PIECE_ROWS:
        if not (header := file.read(_HEADER.size)):
            return
        if len(header) < _HEADER.size:
            raise EOFError
        if (length := _length(header)) is None:
            raise _BadLength("its length fails the checksum")
        content, checksum = file.read(length), file.read(4)
        if len(checksum) < 4:
            raise EOFError
        if verify and masked_crc32c(content) != checksum:
            raise _BadContent
        records.append(content)
        size += length


@lru_cache(maxsize=4096)
def _length(header: bytes) -> int | None:
    length, checksum = _HEADER.unpack(header)
    return length if masked_crc32c(header[:8]) == checksum and length < 2**31 else None
