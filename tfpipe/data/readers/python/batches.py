"""From what a plugin's function returns to Arrow batches of bounded size."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from math import prod
from os import PathLike, fspath
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from tfpipe.data.readers import typed
from tfpipe.data.table.table import found_by
from tfpipe.errors import InputError, input_error, listing
from tfpipe.spec.types import DataSource, InputDecl, Shape

Row: TypeAlias = dict[str, Any]

_AS_KERAS_NAMES_THEM = ("x", "y", "sample_weight")
_PLAIN = (bool, int, float, str, bytes, type(None))


def to_batches(result: Any, source: DataSource, inputs: Mapping[str, InputDecl]) -> Iterator[Any]:
    """A column that the spec does not use may hold anything, so it keeps only its name."""
    wanted = source.columns_used(inputs)
    uses = found_by([*wanted, *(name.partition(".")[0] for name in wanted)])
    pandas = sys.modules.get("pandas")  # whoever made a data frame has imported it
    if pandas and isinstance(result, pandas.DataFrame):
        tables = [_from_pandas(result, source, uses)]
    elif hasattr(result, "__arrow_c_stream__") and hasattr(result, "schema"):
        tables = pa.RecordBatchReader.from_stream(result)
    elif isinstance(result, Iterable) and not isinstance(result, str | bytes | Mapping | tuple):
        yield from _chunked(_examples(result, source, inputs), source, uses)
        return
    else:
        raise _error(
            source,
            f"returns {'None' if result is None else f'a {type(result).__name__}'}",
            "Return a tf.data.Dataset, a list or generator of rows, a data frame or an Arrow "
            "table. For the arrays x and y, return zip(x, y).",
        )
    if source.reading.columns:
        message = f"'columns' does not apply to {source.python}, whose table has names"
        raise input_error(source.reading.columns.at, message, "Remove the key.")
    for table in tables:
        step = max(1, typed.CHUNK_BYTES * table.num_rows // max(table.nbytes, 1))
        for start in range(0, table.num_rows, step):
            yield table.slice(start, step).replace_schema_metadata()


def _from_pandas(frame: Any, source: DataSource, uses: Callable[[str], bool]) -> Any:
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    arrays = []
    for name, cells in frame.items():
        if not uses(str(name)):
            arrays.append(pa.nulls(len(cells)))
        elif cells.dtype == object:
            values = [
                None if gap else _plain(v) for v, gap in zip(cells, cells.isna(), strict=True)
            ]
            arrays.append(_column(str(name), values, source))
        else:
            arrays.append(pa.table([cells], ["cells"])[0].combine_chunks())
    return pa.record_batch(arrays, names=list(map(str, frame.columns)))


def _examples(
    result: Iterable[Any], source: DataSource, inputs: Mapping[str, InputDecl]
) -> Iterator[Row]:
    rows = (_named(element, source) for element in result)
    if (first := next(rows, None)) is None:
        return
    is_batched = _is_batch(first, source, inputs)
    for number, row in enumerate(chain([first], rows), 1):
        if row.keys() != first.keys():
            odd = listing(map(repr, sorted(row.keys() ^ first.keys())), 4)
            cause = f"gives other columns in element {number:,} than in the first: {odd}"
            raise _error(source, cause, "Give every row the same keys, with None for no value.")
        if is_batched:
            yield from (dict(zip(row, c, strict=True)) for c in zip(*row.values(), strict=True))
        else:
            yield row


def _named(element: Any, source: DataSource) -> Row:
    """A mapping gives its keys as columns, also where it is one part of a tuple."""
    if hasattr(element, "_asdict"):
        element = element._asdict()
    parts = element if isinstance(element, tuple | list) else [element]
    given = source.reading.columns
    names = given.value if given else _AS_KERAS_NAMES_THEM[: len(parts)]
    if len(names) != len(parts) or (given and isinstance(element, Mapping)):
        if isinstance(element, Mapping):
            raise _error(source, "gives rows that have names already", "Remove `columns`.")
        hint = "Name each of them in the source's `columns`."
        raise _error(source, f"gives rows of {len(parts)} values", hint)
    row: Row = {}
    for name, part in zip(names, parts, strict=True):
        for column, cell in _cells(part if isinstance(part, Mapping) else {name: part}):
            if column in row:
                raise _error(source, f"gives two columns named {column!r}", "Rename one.")
            row[column] = cell
    return row


def _cells(mapping: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in mapping.items():
        if isinstance(value, Mapping):
            yield from _cells(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", _plain(value)


def _plain(value: Any) -> Any:
    """Lists and arrays are copied, since a generator may fill the same one again."""
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, PathLike):
        return fspath(value)
    if (tf := sys.modules.get("tensorflow")) and isinstance(value, tf.RaggedTensor):
        return value.to_list()
    if tf and isinstance(value, tf.SparseTensor):
        value = tf.sparse.to_dense(tf.sparse.reorder(value))
    if not (hasattr(value, "__array__") or hasattr(value, "__array_interface__")):
        return value
    array = np.asarray(value.numpy() if tf and tf.is_tensor(value) else value)
    if array.dtype.kind == "S":  # NumPy would drop the zeros at the end
        return _plain(value.numpy()) if tf and tf.is_tensor(value) else array.tolist()
    return array.astype(np.float32 if array.dtype.name == "bfloat16" else array.dtype)[()]


def _is_batch(row: Row, source: DataSource, inputs: Mapping[str, InputDecl]) -> bool:
    """Whether its values fit the graph's inputs only once their first axis is taken as rows."""
    shapes = {name: _shape(cell) for name, cell in row.items()}
    if len({shape[:1] for shape in shapes.values()}) != 1 or () in shapes.values():
        return False
    votes = set()
    for name, decl in inputs.items():
        column, *others = source.columns_for(name)
        if column in shapes and not others:
            binding, shape, wanted = source.inputs.get(name), shapes[column], decl.shape
            if source.window and not (binding and isinstance(binding.ahead, int)):
                wanted = wanted[1:]
            if binding and binding.pad:
                wanted = (None, *wanted[1:])
            votes.add(_fits(shape[1:], wanted) - _fits(shape, wanted))
    return votes - {0} == {1}


def _shape(cell: Any) -> tuple[int, ...]:
    if isinstance(cell, list):
        return (len(cell), *_shape(cell[0] if cell else None))
    return getattr(cell, "shape", ())


def _fits(shape: tuple[int, ...], wanted: Shape) -> bool:
    if None in wanted:
        return len(shape) == len(wanted) or (*shape, 1)[len(wanted) - 1 :] == wanted[-1:]
    return prod(shape) == prod(filter(None, wanted))


def _chunked(rows: Iterator[Row], source: DataSource, uses: Callable[[str], bool]) -> Iterator[Any]:
    while True:
        chunk, size = [], 0
        for row in rows:
            chunk.append(row)
            size += sum(map(_bytes, row.values()))
            if size >= typed.CHUNK_BYTES or len(chunk) >= typed.CHUNK_ROWS:
                break
        if not chunk:
            return
        used = {n: _column(n, [row[n] for row in chunk], source) for n in filter(uses, chunk[0])}
        yield pa.record_batch({name: used.get(name, pa.nulls(len(chunk))) for name in chunk[0]})


def _bytes(cell: Any) -> int:
    if isinstance(cell, list):
        return sum(map(_bytes, cell))
    return len(cell) if isinstance(cell, str | bytes) else getattr(cell, "nbytes", 8)


def _column(name: str, cells: list[Any], source: DataSource) -> Any:
    try:
        if not all(isinstance(cell, np.ndarray) and cell.ndim for cell in cells):
            return pa.array([c.tolist() if isinstance(c, np.ndarray) else c for c in cells])
        if len({cell.shape[1:] for cell in cells}) > 1:
            shapes = listing(dict.fromkeys(str(list(cell.shape)) for cell in cells), 3)
            raise _error(source, f"gives {name!r} the shapes {shapes}", "Resize them to one.")
        joined = np.concatenate([cell for cell in cells if len(cell)] or cells)
        items = pa.array(joined.ravel())
        for size in reversed(joined.shape[1:]):
            items = pa.FixedSizeListArray.from_arrays(items, size)
        return pa.LargeListArray.from_arrays(np.cumsum([0, *map(len, cells)]), items)
    except (pa.ArrowException, OverflowError, TypeError) as error:
        cause = f"gives {name!r} values that make no column: {error}"
        raise _error(source, cause, "Give only numbers, only text, or lists of either.") from None


def _error(source: DataSource, cause: str, hint: str) -> InputError:
    assert source.python
    return input_error(source.python.at, f"{source.python} {cause}", hint)
