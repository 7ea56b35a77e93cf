"""JSON Lines: an object a line. Rows are numbered by line."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from tfpipe.data.readers.tables.file import CHUNK_BYTES, TableFile
from tfpipe.data.table.columns import Array, Column, UnusableColumn, WrittenColumn
from tfpipe.data.table.ragged import RaggedColumn
from tfpipe.data.table.table import Table

Row: TypeAlias = dict[str, Any]
Shape: TypeAlias = tuple[int, ...]


def read_jsonl(file: TableFile) -> Iterator[Table]:
    file.allow_only("JSON Lines", "encoding", "skip")
    return tables_of(file, _chunks)


def tables_of(
    file: TableFile, chunks: Callable[[TableFile], Iterator[dict[int, Row]]]
) -> Iterator[Table]:
    """`chunks` gives the file's objects, by row number."""
    # A key may first appear on the last line, so a first pass finds the columns.
    shapes: dict[str, Shape | None] = {}
    faults: dict[str, str] = {}
    count, rows = 0, {}
    for rows in chunks(file):
        count += 1
        _infer_columns(file, rows, shapes, faults)
    if not shapes:
        raise file.error(" is empty")
    for chunk in [rows] if count == 1 else chunks(file):
        columns = [_column(file, chunk, k, shapes[k] or (), faults.get(k)) for k in shapes]
        yield Table(file.origin, columns)


def decoder() -> json.JSONDecoder:
    """Numbers stay as written, so that none is rounded before its use is known."""
    return json.JSONDecoder(
        parse_float=str, parse_int=str, parse_constant=str, object_pairs_hook=_flattened
    )


def check_text(row: Row, written: str) -> None:
    """Raises a `ValueError` for half a character, which cannot be stored."""
    if "\\ud" in written or "\\uD" in written:
        json.dumps(row, ensure_ascii=False).encode()


def _chunks(file: TableFile) -> Iterator[dict[int, Row]]:
    objects = decoder()
    skip, number = file.reading.skip.value if file.reading.skip else 0, 0
    with file.open_lines() as text:
        while lines := text.readlines(CHUNK_BYTES):
            yield {
                place: _row(file, objects, line, place)
                for place, line in enumerate(lines, number + 1)
                if place > skip and line.strip()
            }
            number += len(lines)


def _row(file: TableFile, objects: json.JSONDecoder, line: str, number: int) -> Row:
    hint = 'Each line holds one whole object, such as {"x": 1.5, "label": "a"}.'
    try:
        check_text(row := objects.decode(line), line)
    except json.JSONDecodeError as error:
        if line.strip() == "{":
            hint = "Save the rows as an array of objects, or as one object a line."
            raise file.error(f", row {number}: this object spans several lines", hint) from None
        cause = f"not JSON at character {error.pos + 1} ({error.msg})"
        raise file.error(f", row {number}: {cause}", hint) from None
    except (ValueError, RecursionError) as error:
        raise file.error(f", row {number}: {error}", hint) from None
    if not isinstance(row, dict):
        raise file.error(f", row {number}: this is not a JSON object", hint)
    return row


def _flattened(pairs: list[tuple[str, Any]]) -> Row:
    """`{"a": {"b": 1}}` gives the column `a.b`."""
    row: Row = {}
    for key, value in pairs:
        inner = [(f"{key}.{k}", v) for k, v in value.items()] if isinstance(value, dict) else None
        for name, cell in [(key, value)] if inner is None else inner:
            if name in row:
                raise ValueError(f"the key {name!r} appears twice")
            row[name] = cell
    return row


def _infer_columns(
    file: TableFile, rows: dict[int, Row], shapes: dict[str, Shape | None], faults: dict[str, str]
) -> None:
    for number, row in rows.items():
        for name, value in row.items():
            known = shapes.setdefault(name, None)
            if value is None or name in faults:
                continue
            shape = _shape(value)
            if shape is not None and known in (None, shape):
                shapes[name] = shape
                continue
            cause = "the list is uneven, or holds objects"
            if shape is not None:
                cause = f"the shape is {list(shape)}, but earlier rows have {list(known or ())}"
            faults[name] = f"{file.origin}, row {number}, column {name!r}: {cause}"


def _shape(value: Any) -> Shape | None:
    if not isinstance(value, list):
        return None if isinstance(value, dict) else ()
    inner = set(map(_shape, value)) or {()}
    shape = inner.pop()
    return None if inner or shape is None else (len(value), *shape)


def _column(
    file: TableFile, rows: dict[int, Row], name: str, shape: Shape, fault: str | None
) -> Column:
    numbers = np.array(list(rows), dtype=np.int64)
    values = [row.get(name) for row in rows.values()]
    if not fault:
        return _written(file, name, values, numbers, shape)
    if all(value is None or isinstance(value, list) for value in values):
        items = [item for value in values for item in value or ()]
        if (whole := _shape(items)) is not None:
            lengths = np.array([len(value or ()) for value in values], np.int64)
            column = _written(file, name, items, np.repeat(numbers, lengths), whole[1:])
            return RaggedColumn.of(column, lengths, numbers, fault)
    return UnusableColumn(name, file.origin, numbers, file.at, fault)


def _written(file: TableFile, name: str, values: list[Any], numbers: Array, shape: Shape) -> Column:
    for axis in range(len(shape)):
        values = [item for value in values for item in value or [None] * shape[axis]]
    words = {None: "", True: "true", False: "false"}
    cells = pa.array([words.get(v, v) for v in values], pa.string())
    return WrittenColumn(
        name, file.origin, numbers, file.at, cells, "plain", file.also_missing, shape
    )
