"""From a batch of Arrow's typed arrays to columns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfpipe.data.readers.typed import marked
from tfpipe.data.table.columns import (
    Array,
    BytesColumn,
    Column,
    TypedColumn,
    UnusableColumn,
    to_numpy,
)
from tfpipe.data.table.ragged import RaggedColumn
from tfpipe.errors import Position

Shape: TypeAlias = tuple[int, ...]

_BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())
_NUMBERS = {pa.from_numpy_dtype(np.dtype(code)).id for code in "?bBhHiIqQfd"}


class _UnevenError(Exception):
    """Carries the index of the first row whose list has another length."""


def arrow_columns(
    batch: Any,
    origin: str,
    at: Position,
    numbers: Array,
    also_missing: tuple[object, ...] = (),
    shapes: Mapping[str, Shape] | None = None,
) -> list[Column]:
    """`shapes` are those of the whole file, if it has several batches."""
    shapes = list_shapes([batch]) if shapes is None else shapes
    converter = _Converter(origin, at, also_missing)
    return [
        converter.column(name, cells, numbers, shapes.get(name, ()))
        for name, cells in flattened(batch)
    ]


def flattened(batch: Any) -> Iterator[tuple[str, Any]]:
    """The field `b` of a struct `a` is the column `a.b`."""
    for name, cells in zip(batch.schema.names, batch.columns, strict=True):
        yield from [(name, cells)] if cells.type.id in _NUMBERS else _fields(name, cells)


def _fields(name: str, cells: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(cells.type, pa.FixedShapeTensorType):
        cells = cells if _is_ambiguous(cells.type) else _nested_lists(cells)
    elif isinstance(cells.type, pa.BaseExtensionType):
        cells = cells.storage
    if not pa.types.is_struct(cells.type):
        yield name, cells
        return
    fields = list(zip((field.name for field in cells.type), cells.flatten(), strict=True))
    if (parts := dict(fields)).keys() == {"bytes", "path"}:
        # How Hugging Face stores an image or a sound: in the file, or else beside it.
        is_beside = parts["bytes"].null_count == len(cells) > parts["path"].null_count
        yield name, parts["path" if is_beside else "bytes"]
    for field, inner in fields:
        yield from _fields(f"{name}.{field}", inner)


def _is_ambiguous(kind: Any) -> bool:
    """pyarrow writes and reads a permutation as the format says only if it is its own inverse."""
    axes = list(kind.permutation or ()) if isinstance(kind, pa.FixedShapeTensorType) else []
    return axes != np.argsort(axes).tolist()


def _nested_lists(tensors: Any) -> Any:
    """Tensors are stored flat, and may have their axes in another order."""
    stored, axes = tensors.type.shape, tensors.type.permutation or range(len(tensors.type.shape))
    places = np.arange(tensors.storage.type.list_size).reshape(stored).transpose(list(axes))
    cells = _items(tensors.storage, (places.size,))
    if (np.diff(places.ravel()) < 0).any():
        cells = cells.take(
            (np.arange(len(tensors))[:, None] * places.size + places.ravel()).ravel()
        )
    for size in reversed(places.shape):
        cells = pa.FixedSizeListArray.from_arrays(cells, size)
    return cells


def list_shapes(batches: Iterable[Any]) -> dict[str, Shape]:
    """The shape of each list column, from its first row that is not null."""
    shapes: dict[str, Shape] = {}
    for batch in batches:
        lists = {name: cells for name, cells in flattened(batch) if _is_list(cells.type)}
        for name, cells in lists.items():
            if name not in shapes and len(present := cells.drop_null()):
                shapes[name] = _shape(present[0].as_py())
        if len(shapes) == len(lists):
            break
    return shapes


def _is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _shape(value: Any) -> Shape:
    return (len(value), *_shape(value[0] if value else None)) if isinstance(value, list) else ()


@dataclass(frozen=True)
class _Converter:
    origin: str
    at: Position
    also_missing: tuple[object, ...]

    def column(self, name: str, cells: Any, numbers: Array, shape: Shape) -> Column:
        place, whole = (name, self.origin, numbers, self.at), (len(numbers), *shape)
        if cells.type.id in _NUMBERS and not (cells.null_count or self.also_missing):
            return TypedColumn(*place, to_numpy(cells))  # a wide table has thousands of these
        if _is_ambiguous(cells.type):
            cause = (
                f"{self.origin}, column {name!r}: the tensors are stored with the permutation "
                f"{cells.type.permutation}, which Arrow's libraries read in different ways"
            )
            return UnusableColumn(*place, cause, "Save numpy.ascontiguousarray of the array.")
        try:
            flat = _plain(_items(cells, shape))
        except _UnevenError as uneven:
            return self._ragged(name, cells, numbers, shape, uneven.args[0])
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            cause = f"{self.origin}, column {name!r}: {cells.type} is neither numbers nor text"
            return UnusableColumn(*place, cause)
        if flat.type in _BINARY:
            return BytesColumn(*place, to_numpy(flat.fill_null(b"")).reshape(whole))
        filler = "" if pa.types.is_string(flat.type) else pa.scalar(0).cast(flat.type)
        values, absent = to_numpy(flat.fill_null(filler)), to_numpy(flat.is_null())
        if self.also_missing:
            absent = absent | marked(values, self.also_missing)
        marks = absent.reshape(whole) if absent.any() else None
        return TypedColumn(*place, values.reshape(whole), marks)

    def _ragged(self, name: str, cells: Any, numbers: Array, shape: Shape, row: int) -> Column:
        place = f"{self.origin}, row {numbers[row]}, column {name!r}"
        cause = f"{place}: the shape is not {list(shape)}, as that of the first list is"
        inner = cells.flatten()
        lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
        first = next((item.as_py() for item in inner if item.is_valid), None)
        items = self.column(name, inner, np.repeat(numbers, lengths), _shape(first))
        if isinstance(items, UnusableColumn):
            return UnusableColumn(name, self.origin, numbers, self.at, cause)
        return RaggedColumn.of(items, lengths, numbers, cause)


def _items(cells: Any, shape: Shape) -> Any:
    """The items of lists in row-major order. A null list is all nulls."""
    rows = len(cells)
    for size in shape:
        lengths = pc.list_value_length(cells).fill_null(size).to_numpy()
        if (uneven := lengths != size).any():
            raise _UnevenError(int(np.argmax(uneven)) * rows // len(cells))
        valid = np.repeat(cells.is_valid().to_numpy(zero_copy_only=False), size)
        cells = cells.flatten()
        if not valid.all():
            cells = cells.take(pa.array(np.cumsum(valid) - 1, mask=~valid))
    return cells


def _plain(cells: Any) -> Any:
    """As numbers, flags, text or bytes. Dates and times become ISO text, as in a CSV."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    kind = cells.type
    if pa.types.is_decimal(kind):  # through text, which rounds to the nearest float
        return cells.cast(pa.string()).cast(pa.float64())
    if pa.types.is_float16(kind):
        return cells.cast(pa.float32())
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return cells
    if kind in _BINARY:
        return _text_or_bytes(cells.cast(pa.large_binary()))
    text = cells.cast(pa.string())
    if pa.types.is_temporal(kind):
        return pc.replace_substring_regex(text, r"\.0+($|[Z+-])", r"\1")
    return text


def _text_or_bytes(cells: Any) -> Any:
    """Older writers do not mark their text. A dark PPM or BMP image is valid UTF-8 too."""
    try:
        text = cells.cast(pa.string())
    except pa.ArrowInvalid:
        return cells
    return (
        cells
        if pc.any(pc.match_substring_regex(text, r"^P[1-6]\n|^BM.{2,4}\x00")).as_py()
        else text
    )
