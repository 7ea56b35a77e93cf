"""NumPy's files: each array is a column, and its first axis counts the rows."""

from __future__ import annotations

import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from math import prod
from pathlib import Path
from typing import IO, TypeAlias

import numpy as np
from numpy.lib import format as npy

from tfpipe.data.readers import typed
from tfpipe.data.readers.typed import allow_only
from tfpipe.data.table.columns import Array, Column, TypedColumn, UnusableColumn
from tfpipe.data.table.table import Table
from tfpipe.errors import Diagnostic, InputError, Position, input_error
from tfpipe.spec.types import Located, ReadOptions
from tfpipe.wording import counted


def read_npz(
    path: Path, origin: str, at: Position, reading: ReadOptions, bound: Sequence[str] = ()
) -> Iterator[Table]:
    """`bound` holds the names and globs in the source's `inputs`, which tell what a row is.

    An array of another length, or one that cannot be read, is a mistake only if it is used.
    """
    allow_only(reading, ("missing",), origin, "a NumPy archive")
    if not zipfile.is_zipfile(path):
        hint = "Write it with numpy.savez(path, x=..., y=...)."
        raise input_error(at, f"{origin} is not a complete .npz archive", hint)
    with _reporting_damage(origin, at), ExitStack() as stack:
        archive = stack.enter_context(zipfile.ZipFile(path))
        members: dict[str, _Member] = {}
        for member in archive.namelist():
            name = member.removesuffix(".npy")
            file = stack.enter_context(archive.open(member))
            try:
                members[name] = _OpenArray(file, f"{origin}: {name!r}", at)
            except InputError as error:
                members[name] = error.diagnostics[0]
        if members:
            yield from _chunks(_of_one_length(members, bound), origin, at, reading)


def read_npy(path: Path, origin: str, at: Position, reading: ReadOptions) -> Iterator[Table]:
    """One column, named after the file, unless `columns` names each place of the second axis."""
    allow_only(reading, ("missing", "columns"), origin, "a NumPy array")
    with _reporting_damage(origin, at), path.open("rb") as file:
        for chunk in _chunks({path.stem: _OpenArray(file, origin, at)}, origin, at, reading):
            yield _named(chunk, reading.columns) if reading.columns else chunk


class _OpenArray:
    """An array in an open file, read from its first row to its last."""

    def __init__(self, file: IO[bytes], what: str, at: Position) -> None:
        self.file, self.what, self.at = file, what, at
        if file.read(len(npy.MAGIC_PREFIX)) != npy.MAGIC_PREFIX:
            raise input_error(at, f"{what} is not an array of rows", "Write it with NumPy.")
        first_version = file.read(2)[:1] == b"\1"
        read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        self.shape, self.by_column, self.dtype = read_header(file)
        self.row_bytes = prod(self.shape[1:]) * self.dtype.itemsize
        self._whole: Array | None = None
        self._check()

    def rows(self, start: int, stop: int) -> Array:
        if not self.by_column:
            cells = self._read((stop - start, *self.shape[1:]))
        else:  # in Fortran's order, a row is spread over the whole file
            if self._whole is None:
                self._whole = self._read(self.shape[::-1]).T
            cells = np.ascontiguousarray(self._whole[start:stop])
        if stop == self.shape[0] and self.file.read(1):
            message = f"{self.what} goes on after the {counted(stop, 'row')} of its header"
            hint = "If arrays were appended to it, join them and save once. Else copy it again."
            raise input_error(self.at, message, hint)
        return self._decoded(cells)

    def _check(self) -> None:
        if self.dtype.hasobject:
            message = f"{self.what} holds pickled objects, and loading those can run code"
            hint = "Save numbers or text instead: array.astype(float) or array.astype(str)."
            raise input_error(self.at, message, hint)
        if not self.shape:
            raise input_error(self.at, f"{self.what} is not an array of rows", "Leave it out.")
        if self.dtype.kind not in "biufSUM":
            message = f"{self.what} holds {self.dtype}, not real numbers, flags or text"
            raise input_error(self.at, message, "Convert it with array.astype(...), and save it.")

    def _read(self, shape: tuple[int, ...]) -> Array:
        size = prod(shape) * self.dtype.itemsize
        content = self.file.read(size)
        if len(content) < size:
            message = f"{self.what} is cut short: its header promises {self.shape[0]:,} rows"
            raise input_error(self.at, message, typed.WRITE_AGAIN)
        return np.frombuffer(content, self.dtype).reshape(shape)

    def _decoded(self, array: Array) -> Array:
        if array.dtype.kind == "M":  # ISO text, as in a table
            return np.where(np.isnat(array), "", np.datetime_as_string(array)).astype(object)
        if array.dtype.kind not in "SU":
            return array.astype(array.dtype.newbyteorder("="))
        try:
            texts = np.strings.decode(array, "utf-8") if array.dtype.kind == "S" else array
        except UnicodeDecodeError:
            message = f"{self.what} holds bytes that are not UTF-8 text"
            raise input_error(self.at, message, "Decode them, and save text.") from None
        return texts.astype(object)


_Member: TypeAlias = _OpenArray | Diagnostic  # an array, or why it is of no use


def _of_one_length(members: Mapping[str, _Member], bound: Sequence[str]) -> dict[str, _Member]:
    """The length is that of the first array that is bound, or else the most common one."""
    arrays = {name: each for name, each in members.items() if isinstance(each, _OpenArray)}
    if not arrays:
        raise InputError(next(each for each in members.values() if isinstance(each, Diagnostic)))
    lengths = {name: array.shape[0] for name, array in arrays.items()}
    shared_by = Counter(lengths.values())
    named = (name for glob in bound for name in arrays if name == glob or fnmatchcase(name, glob))
    first = next(named, max(arrays, key=lambda name: (shared_by[lengths[name]], lengths[name])))
    others = {
        name: Diagnostic(
            array.at,
            f"{array.what} has {counted(lengths[name], 'row')}, "
            f"but {first!r} has {lengths[first]:,}",
            "Declare a source for each length, and name its arrays under `inputs`.",
        )
        for name, array in arrays.items()
        if lengths[name] != lengths[first]
    }
    return {**members, **others}


def _chunks(
    members: Mapping[str, _Member], origin: str, at: Position, reading: ReadOptions
) -> Iterator[Table]:
    arrays = [each for each in members.values() if isinstance(each, _OpenArray)]
    count, row_bytes = arrays[0].shape[0], sum(array.row_bytes for array in arrays)
    step = max(1, typed.CHUNK_BYTES // max(1, row_bytes))
    for start in range(0, max(count, 1), step):
        stop = min(start + step, count)
        place = (origin, np.arange(start + 1, stop + 1), at)
        columns: list[Column] = []
        for name, member in members.items():
            if isinstance(member, Diagnostic):
                columns.append(UnusableColumn(name, *place, member.message, member.hint))
            else:
                cells = typed.blank_missing(member.rows(start, stop), reading, member.what)
                columns.append(TypedColumn(name, *place, cells))
        yield Table(origin, columns)


def _named(chunk: Table, names: Located[tuple[str, ...]]) -> Table:
    (whole,) = chunk.columns
    assert isinstance(whole, TypedColumn)
    cells = whole.cells if whole.row_shape else whole.cells[:, None]
    if len(names.value) != cells.shape[1]:
        message = f"'columns' has {len(names.value)} names, but {chunk.origin} needs"
        hint = "Give one name for each place of the array's second axis."
        raise input_error(names.at, f"{message} {cells.shape[1]}", hint)
    columns = [replace(whole, name=name, cells=cells[:, i]) for i, name in enumerate(names.value)]
    return Table(chunk.origin, columns)


@contextmanager
def _reporting_damage(origin: str, at: Position) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # damage surfaces as errors of zipfile, zlib, tokenize and NumPy
        raise input_error(at, f"cannot read {origin}: {error}", typed.WRITE_AGAIN) from None
