"""`pad`: lists of any length, padded or cut at the end to the length of an input."""

from __future__ import annotations

from dataclasses import replace
from math import prod

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfpipe.data import storage
from tfpipe.data.binding.convert import convert, numpy_dtype
from tfpipe.data.table.columns import Array, Column, TypedColumn, WrittenColumn
from tfpipe.data.table.ragged import RaggedColumn, places_in_lists
from tfpipe.errors import Diagnostic, InputError, input_error, suggest
from tfpipe.spec.schema.messages import written_shape
from tfpipe.spec.types import InputDecl, Located, Scalar
from tfpipe.wording import counted

_BYTES_AT_ONCE = 2**24


def as_lists(column: Column) -> RaggedColumn:
    """Text is split at spaces, and a row with no value at all is an empty list."""
    if isinstance(column, RaggedColumn):
        return replace(column, items=replace(column.items, at=column.at))
    count, is_text = len(column.row_numbers), _is_text(column)
    if is_text and not column.row_shape:
        return _split(column)
    length, *inner = column.row_shape or (1,)
    numbers = np.repeat(column.row_numbers, length)
    items: Column
    if isinstance(column, WrittenColumn):
        items = replace(column, row_numbers=numbers, shape=tuple(inner))
    else:
        assert isinstance(column, TypedColumn)
        shape = (count * length, *inner)
        absent = None if column.absent is None else column.absent.reshape(shape)
        items = replace(
            column, row_numbers=numbers, cells=column.cells.reshape(shape), absent=absent
        )
    gaps = column.texts() == "" if is_text else column.missing()
    is_empty = gaps.all(axis=tuple(range(1, gaps.ndim)))
    if is_empty.any():
        items = items.take(np.flatnonzero(np.repeat(~is_empty, length)))
    return RaggedColumn.of(items, np.where(is_empty, 0, length), column.row_numbers)


def _is_text(column: Column) -> bool:
    return isinstance(column, WrittenColumn) or column.kind() == "text"


def _split(column: Column) -> RaggedColumn:
    texts = pc.ascii_trim_whitespace(pa.array(column.texts(), pa.string()))
    lists = pc.ascii_split_whitespace(pc.if_else(pc.equal(texts, ""), None, texts))
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    numbers = np.repeat(column.row_numbers, lengths)
    if isinstance(column, WrittenColumn):
        items = replace(column, row_numbers=numbers, cells=lists.flatten())
    else:
        items = WrittenColumn(column.name, column.origin, numbers, column.at, lists.flatten())
    return RaggedColumn.of(items, lengths, column.row_numbers)


class Padder:
    """Pads one input along its first axis, and counts the rows that it cuts."""

    def __init__(self, name: str, decl: InputDecl, pad: Located[Scalar]) -> None:
        if not decl.shape or None in decl.shape[1:]:
            raise input_error(
                pad.at,
                f"`pad` works along the first axis, but the input {name!r} has the shape "
                f"{written_shape(decl.shape)}",
                "Give it a length, such as shape: [64], or shape: [null] for the longest row's.",
            )
        self._name, self._decl, self._pad = name, decl, pad
        self.length = decl.shape[0]  # None until all rows are read
        self.item_shape = tuple(size or 0 for size in decl.shape[1:])
        self._lengths: list[Array] = []

    def add(self, items: Array, lengths: Array, classes: tuple[Scalar, ...] | None) -> Array:
        """What to store: the padded rows, or the bare items while the length is unknown."""
        if self.length is None:
            self._lengths.append(lengths)
            return items
        if (lengths > self.length).any():
            items = items[places_in_lists(lengths) < self.length]
        return self._padded(items, np.minimum(lengths, self.length), self.length, classes)

    def finish(
        self, store: storage.Store, classes: tuple[Scalar, ...] | None, stream: bool | None
    ) -> storage.Store:
        """With a null axis, pads the stored items to the longest row."""
        if self.length is not None:
            return store
        lengths = np.concatenate(self._lengths)
        longest, ends = max(1, int(lengths.max())), np.cumsum(lengths)
        row_bytes = longest * prod(self.item_shape) * store.dtype.itemsize
        padded = storage.Store(np.empty((0, longest, *self.item_shape), store.dtype))
        is_large = store.on_disk or row_bytes * len(lengths) > storage.MOST_BYTES_IN_MEMORY
        if is_large if stream is None else stream:
            padded.move_to_disk()
        step = max(1, _BYTES_AT_ONCE // row_bytes)
        for start in range(0, len(lengths), step):
            some, first = lengths[start : start + step], ends[start] - lengths[start]
            items = store.take(np.arange(first, first + some.sum()))
            padded.append(self._padded(items, some, longest, classes))
        return padded

    def cut_note(self, cut: int, rows: int) -> Diagnostic:
        message = (
            f"cut {cut:,} of {counted(rows, 'row')} to the length {self.length} of {self._name!r}"
        )
        return Diagnostic(self._pad.at, message, "To keep more, give it a longer shape.", "note")

    def _padded(
        self, items: Array, lengths: Array, length: int, classes: tuple[Scalar, ...] | None
    ) -> Array:
        shape = (len(lengths), length, *self.item_shape)
        rows = np.full(shape, self._value(classes), numpy_dtype(self._decl.dtype))
        rows[np.arange(length) < lengths[:, None]] = items
        return rows

    def _value(self, classes: tuple[Scalar, ...] | None) -> object:
        value, at, dtype = self._pad.value, self._pad.at, self._decl.dtype
        if classes and isinstance(value, str):
            if value not in classes:
                hint = suggest(value, map(str, classes), "classes")
                raise input_error(at, f"{value!r} is not one of the classes", hint)
            return classes.index(value)
        cells = np.array([value], object if isinstance(value, str) else None)
        try:
            if isinstance(value, str) == (dtype == "string"):
                return convert(TypedColumn("pad", "", np.ones(1), at, cells), dtype, True)[0]
        except InputError:
            pass
        example = '""' if dtype == "string" else "0"
        message = f"the input {self._name!r} is {dtype}, and cannot be padded with {value!r}"
        raise input_error(at, message, f"Give a value of that dtype, such as pad: {example}.")
