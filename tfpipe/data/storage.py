"""Stores converted rows in memory, or in a temporary file. Both return the same values."""

from __future__ import annotations

import marshal
import os
import tempfile
import threading
import weakref
from array import array
from math import prod

import numpy as np

from tfpipe.data.table.columns import Array
from tfpipe.errors import run_error

MOST_BYTES_IN_MEMORY = 2**29
_MAPPED_BYTES = 2**24  # mapped pages count as the process's memory, so few are mapped at once
_STRING_OVERHEAD = 56  # what Python spends on a string, beside its characters


def bytes_of(chunk: Array) -> int:
    if chunk.dtype != object:
        return chunk.nbytes
    return chunk.nbytes + sum(map(len, chunk.flat)) + _STRING_OVERHEAD * chunk.size


class Store:
    """The rows of one input: appended chunk by chunk, and then taken in any order."""

    def __init__(self, first: Array) -> None:
        self.dtype, self.shape = first.dtype, first.shape[1:]
        self.count = self.bytes = 0
        self._chunks: list[Array] = []
        self._spool: _Spool | None = None

    @property
    def on_disk(self) -> bool:
        return self._spool is not None

    def append(self, chunk: Array) -> None:
        self.count += len(chunk)
        self.bytes += bytes_of(chunk)
        if self._spool:
            self._spool.append(chunk)
        else:
            self._chunks.append(chunk)

    def move_to_disk(self) -> None:
        self._spool = self._spool or _Spool(self.dtype, self.shape)
        while self._chunks:
            self._spool.append(self._chunks.pop(0))

    def take(self, rows: Array) -> Array:
        if self._spool:
            return self._spool.take(rows)
        if len(self._chunks) > 1:
            self._chunks = [np.concatenate(self._chunks)]
        return self._chunks[0][rows]


class _Spool:
    """A file with no name, which the system removes however the process ends."""

    def __init__(self, dtype: np.dtype[np.generic], shape: tuple[int, ...]) -> None:
        self._dtype, self._shape = dtype, shape
        self._ends = array("q", [0])  # of each row of text
        self._seeking = threading.Lock()
        self._folder = _spool_folder()
        self._file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, chunk: Array) -> None:
        if self._dtype.hasobject:
            records = [marshal.dumps(row) for row in chunk.tolist()]
            self._ends.extend((self._ends[-1] + np.cumsum([*map(len, records)])).tolist())
            unwritten = memoryview(b"".join(records))
        else:
            unwritten = np.ascontiguousarray(chunk).reshape(-1).view(np.uint8).data
        try:
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
        except OSError as error:
            message = f"the rows cannot be kept in {self._folder}: {error.strerror or error}"
            raise run_error(None, message, "Make room, or set TMPDIR to another disk.") from None

    def take(self, rows: Array) -> Array:
        taken = np.empty((len(rows), *self._shape), self._dtype)
        with self._seeking:
            if self._dtype.hasobject:
                self._take_texts(rows, taken)
            elif taken.size:
                self._take_numbers(rows, taken)
        return taken

    def _take_texts(self, rows: Array, taken: Array) -> None:
        for place, row in enumerate(rows.tolist()):
            self._file.seek(self._ends[row])
            taken[place] = marshal.loads(self._file.read(self._ends[row + 1] - self._ends[row]))

    def _take_numbers(self, rows: Array, taken: Array) -> None:
        """Goes through the file once, from front to back."""
        width = prod(self._shape) * self._dtype.itemsize
        places = np.argsort(rows)
        regions = rows[places] // max(1, _MAPPED_BYTES // width)
        for near in np.split(places, np.flatnonzero(np.diff(regions)) + 1):
            first, last = int(rows[near[0]]), int(rows[near[-1]])
            shape = (last - first + 1, *self._shape)
            mapped = np.memmap(self._file, self._dtype, "r", first * width, shape)
            taken[near] = mapped[rows[near] - first]


def _spool_folder() -> str:
    """/tmp is often held in memory, and /var/tmp is not."""
    if "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK):
        return "/var/tmp"
    return tempfile.gettempdir()
