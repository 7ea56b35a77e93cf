"""TFRecord files of `tf.train.Example`: each feature is a column, and each record a row.

A record is a length and content, each followed by its CRC-32C.
TensorFlow is not used, since its first op would fix its thread count before a run has set it.
"""

from __future__ import annotations

import gzip
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from io import BufferedIOBase
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from tfpipe.data.limits import ROW_BYTES
from tfpipe.data.readers import typed
from tfpipe.data.readers.typed import allow_only
from tfpipe.data.table.columns import (
    Array,
    BytesColumn,
    Column,
    TypedColumn,
    UnusableColumn,
    decoded,
)
from tfpipe.data.table.ragged import RaggedColumn
from tfpipe.data.table.table import Table
from tfpipe.errors import InputError, Position, input_error
from tfpipe.runs.tensorboard import masked_crc32c
from tfpipe.spec.types import ReadOptions

_HEADER = struct.Struct("<Q4s")
SUFFIXES = (".tfrecord", ".tfrecords", ".tfrec")

_DTYPES = {"bytes_list": object, "float_list": np.float32, "int64_list": np.int64}


def read_records(
    path: Path, origin: str, at: Position | None, verify: bool = True
) -> Iterator[list[bytes]]:
    """Chunks of records of bounded size. Without `verify`, only their lengths are checked."""
    done = 0

    def damaged(index: int, cause: str, hint: str = typed.WRITE_AGAIN) -> InputError:
        return input_error(at, f"{origin}, record {done + index + 1}: {cause}", hint)

    with _open(path) as file:
        while True:
            records: list[bytes] = []
            try:
                _read_chunk(file, records, verify, ROW_BYTES.most(at))
            except _TooLong:
                subject = f"{origin}, record {done + len(records) + 1}: the record"
                raise ROW_BYTES.error(at, subject) from None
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


def is_tfrecord(path: Path) -> bool:
    """Whether it starts with a record's length and checksum, plain or in gzip."""
    with suppress(OSError, EOFError, zlib.error), _open(path) as file:
        return _length(file.read(_HEADER.size).ljust(_HEADER.size, b"\0")) is not None
    return False


class _BadContent(Exception):
    pass


class _TooLong(Exception):
    pass


class _BadLength(Exception):
    pass


def _open(path: Path) -> BufferedIOBase:
    with path.open("rb") as file:
        start = file.read(_HEADER.size).ljust(_HEADER.size, b"\0")
    # The length of a plain record can begin as gzip does.
    zipped = start.startswith(b"\x1f\x8b") and _length(start) is None
    return gzip.open(path) if zipped else path.open("rb")


def _read_chunk(file: BufferedIOBase, records: list[bytes], verify: bool, most: int) -> None:
    size = 0
    while size < typed.CHUNK_BYTES and len(records) < typed.CHUNK_ROWS:
        if not (header := file.read(_HEADER.size)):
            return
        if len(header) < _HEADER.size:
            raise EOFError
        if (length := _length(header)) is None:
            raise _BadLength("its length fails the checksum")
        if length > most:
            raise _TooLong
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


def read_tfrecord(path: Path, origin: str, at: Position, reading: ReadOptions) -> Iterator[Table]:
    allow_only(reading, ("missing",), origin, "a TFRecord file")
    features = _infer_columns(path, origin, at)
    done = 0
    for records in read_records(path, origin, at):
        for row, record in enumerate(records):
            for name, stored in _parse(record, origin, done + row + 1, at).items():
                features[name].add(row, stored, done + row + 1)
        numbers = np.arange(done + 1, done + len(records) + 1)
        # Sorted, as a record's features are in no fixed order.
        yield Table(origin, [features[name].column(numbers, reading) for name in sorted(features)])
        done += len(records)
    if not done:
        yield Table(origin, [])


def _infer_columns(path: Path, origin: str, at: Position) -> dict[str, _Feature]:
    """A feature may first appear in the last record, so a first pass finds the columns."""
    features: dict[str, _Feature] = {}
    inferred: set[str] = set()
    records = chain.from_iterable(read_records(path, origin, at, verify=False))
    for number, record in enumerate(records, 1):
        try:
            stored = _example_class().FromString(record).features.feature
        except message.DecodeError:
            continue  # the second pass tells whether it is corrupt or another message
        for name in set(stored) - inferred:
            feature = features.setdefault(name, _Feature(name, origin, at))
            if feature.infer(stored[name], number):
                inferred.add(name)
    return features


class _Feature:
    """Gathers one feature's values. Its first value fixes its type and length for the file."""

    def __init__(self, name: str, origin: str, at: Position) -> None:
        self.name, self.origin, self.at = name, origin, at
        self.kind, self.length, self.first = "", 0, 0
        self.fault = self.uneven = ""
        self.rows: list[int] = []
        self.values: list[Any] = []

    def infer(self, stored: Any, number: int) -> bool:
        """False if the record holds no value to go by."""
        kind = stored.WhichOneof("kind")
        if kind and (values := getattr(stored, kind).value):
            self.kind, self.length, self.first = kind, len(values), number
        return bool(self.kind)

    def add(self, row: int, stored: Any, number: int) -> None:
        kind = stored.WhichOneof("kind")
        if not kind or not (values := getattr(stored, kind).value):
            return
        if kind == self.kind:
            self.rows.append(row)
            self.values.append(values[0] if len(values) == 1 else np.array(values, _DTYPES[kind]))
            if len(values) == self.length or self.uneven:
                return
        cause = (
            f"{self.origin}, record {number}: {self.name!r} is {kind}[{len(values)}], "
            f"but {self.kind}[{self.length}] in record {self.first}"
        )
        if kind == self.kind:
            self.uneven = cause
        else:
            self.fault = self.fault or cause

    def column(self, numbers: Array, reading: ReadOptions) -> Column:
        """What was gathered since the last call."""
        if self.uneven and not self.fault:
            lists = [np.array(value, _DTYPES[self.kind], ndmin=1) for value in self.values]
            lengths = np.zeros(len(numbers), np.int64)
            lengths[self.rows] = [*map(len, lists)]
            cells = np.concatenate([np.empty(0, _DTYPES[self.kind]), *lists])
            items = self._typed(cells, np.repeat(numbers, lengths), reading)
            column: Column = RaggedColumn.of(items, lengths, numbers, self.uneven)
        else:
            cells = np.empty(0) if self.fault else self._cells(len(numbers))
            column = self._typed(cells, numbers, reading)
        self.rows, self.values = [], []
        return column

    def _typed(self, cells: Array, numbers: Array, reading: ReadOptions) -> Column:
        place = (self.name, self.origin, numbers, self.at)
        if self.fault:
            hint = "Write it with one type and one length in every record, padded if need be."
            return UnusableColumn(*place, self.fault, hint)
        if cells.dtype == object:
            try:
                cells = decoded(cells)
            except UnicodeDecodeError:
                return BytesColumn(*place, cells)
        what = f"{self.origin}: {self.name!r}"
        return TypedColumn(*place, typed.blank_missing(cells, reading, what))

    def _cells(self, count: int) -> Array:
        row_shape = (self.length,) if self.length > 1 else ()
        present = np.array(self.values, _DTYPES.get(self.kind, np.float32)).reshape(-1, *row_shape)
        if len(present) == count:
            return present
        if present.dtype == object:
            cells = np.full((count, *row_shape), b"", object)
        else:
            cells = np.full((count, *row_shape), np.nan, np.result_type(present, np.float32))
            if not typed.exact_as_floats(present):
                cause = "has missing values among integers too large for a float"
                self.fault = f"{self.origin}: {self.name!r} {cause}"
        cells[self.rows] = present
        return cells


def _parse(record: bytes, origin: str, number: int, at: Position) -> Any:
    try:
        example = _example_class().FromString(record)
    except message.DecodeError:
        raise input_error(at, f"{origin}, record {number}: it is not a tf.train.Example") from None
    if example.HasField("feature_lists"):
        cause = "it is a tf.train.SequenceExample, and only tf.train.Example can be read"
        raise input_error(at, f"{origin}, record {number}: {cause}")
    return example.features.feature


@cache
def _example_class() -> Any:
    """The message's layout, stated here because importing TensorFlow's takes seconds."""
    types = descriptor_pb2.FieldDescriptorProto
    many = types.LABEL_REPEATED
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    feature = file.message_type.add(name="Feature", oneof_decl=[{"name": "kind"}])
    scalars = (types.TYPE_BYTES, types.TYPE_FLOAT, types.TYPE_INT64)
    for number, (kind, scalar) in enumerate(zip(_DTYPES, scalars, strict=True), 1):
        file.message_type.add(name=kind).field.add(name="value", number=1, type=scalar, label=many)
        feature.field.add(name=kind, number=number, type_name=f".{kind}", oneof_index=0)
    features = file.message_type.add(name="Features")
    entry = features.nested_type.add(name="FeatureEntry", options={"map_entry": True})
    entry.field.add(name="key", number=1, type=types.TYPE_STRING)
    entry.field.add(name="value", number=2, type_name=".Feature")
    features.field.add(name="feature", number=1, type_name=".Features.FeatureEntry", label=many)
    example = file.message_type.add(name="Example")
    example.field.add(name="features", number=1, type_name=".Features")
    example.field.add(name="feature_lists", number=2, type_name=".Features")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))
