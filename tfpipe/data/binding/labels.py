"""Labels to class indices."""

from __future__ import annotations

import json
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from tfpipe.data.binding.convert import convert, refuse_missing
from tfpipe.data.table.columns import (
    EXACT_IN_FLOAT64,
    Array,
    Column,
    Kind,
    TypedColumn,
    WrittenColumn,
)
from tfpipe.errors import InputError, input_error, suggest
from tfpipe.spec.types import Located, Scalar


class UnknownLabelError(InputError):
    """A cell holds none of the classes."""


def respell(column: Column, spellings: Mapping[str, Located[Scalar]]) -> Column:
    """The column with each of these spellings replaced by the label that it means."""
    if not spellings:
        return column
    meant = {spelling: _written(label.value) for spelling, label in spellings.items()}
    texts = [meant.get(text, text) for text in spelled_cells(column)]
    cells = pa.array(texts, pa.string())
    if isinstance(column, WrittenColumn):
        return replace(column, cells=cells)
    place = (column.name, column.origin, column.row_numbers, column.at)
    return WrittenColumn(*place, cells, shape=column.row_shape)


def spelled_cells(column: Column) -> list[str]:
    """The cells in row-major order, as a text file would hold them."""
    if isinstance(column, WrittenColumn):
        return list(column.texts().flat)
    cells, gaps = column.read(column.kind()).ravel().tolist(), column.missing().ravel().tolist()
    return [
        "" if gap and not isinstance(cell, str) else _written(cell)
        for cell, gap in zip(cells, gaps, strict=True)
    ]


def _written(value: Scalar) -> str:
    return _spelling(int(value) if _is_whole_float(value) else value)


def find_classes(chunks: Sequence[Column]) -> tuple[Scalar, ...]:
    """A column's distinct labels, sorted. A missing value is not one."""
    kind, counts = _count_labels(chunks)
    if kind == "text":
        _refuse_lookalikes(chunks, _lookalikes(counts))
    labels = set(counts)
    if all(_is_whole_float(label) for label in labels):
        labels = set(map(int, labels))
    return tuple(sorted(labels))


def likely_spellings(chunks: Sequence[Column]) -> dict[str, str]:
    """The `spellings` that would join the labels which `find_classes` refuses as too alike."""
    kind, counts = _count_labels(chunks)
    return _lookalikes(counts) if kind == "text" else {}


def _count_labels(chunks: Sequence[Column]) -> tuple[Kind, Counter[Any]]:
    filled = [(chunk, present) for chunk in chunks if (present := ~chunk.missing()).any()]
    kinds = {chunk.kind() for chunk, _ in filled}
    kind: Kind = kinds.pop() if len(kinds) == 1 else "text"
    return kind, Counter(x for chunk, present in filled for x in chunk.read(kind)[present].tolist())


def class_indices(column: Column, classes: tuple[Scalar, ...], dtype: str) -> Array:
    if dtype == "string":
        message = "'classes' turns labels into numbers, but the input's dtype is string"
        raise input_error(column.at, message, "Declare the input with dtype: int32.")
    kind = _kind_to_read(column, classes)
    # A file's cells are text, so a list such as [1, 2, many] is matched as text.
    as_text = kind == "text" and isinstance(column, WrittenColumn)
    keys = [_spelling(label) if as_text else label for label in classes]
    if repeated := [key for key, count in Counter(keys).items() if count > 1]:
        raise input_error(column.at, f"'classes' lists {repeated[0]!r} twice")
    index_of = {key: index for index, key in enumerate(keys)}
    labels = column.read(kind)
    found = [index_of.get(label, -1) for label in labels.ravel().tolist()]
    indices = np.array(found, dtype=np.int64).reshape(labels.shape)
    unknown = indices < 0
    # A listed label is a label, even one spelled NA.
    refuse_missing(column, column.missing() & unknown if kind == "text" else column.missing())
    if unknown.any():
        hint = suggest(str(labels[unknown][0]), map(_spelling, classes), "classes")
        try:
            column.refuse(unknown, "is not one of the classes", hint)
        except InputError as error:
            raise UnknownLabelError(*error.diagnostics) from None
    origin = f"the class indices of {column.origin}"
    return convert(TypedColumn(column.name, origin, column.row_numbers, column.at, indices), dtype)


def _lookalikes(counts: Counter[str]) -> dict[str, str]:
    """`Cat` beside `cat` is more likely a typo than a class. Single letters may differ by case."""
    best: dict[str, str] = {}
    meant = {}
    for label in sorted(counts, key=lambda each: (_irregularities(each), -counts[each], each)):
        plain = unicodedata.normalize("NFKC", label).strip()
        plain = plain.removesuffix(".") or plain
        meant[label] = best.setdefault(plain.casefold() if len(plain) > 1 else plain, label)
    return {label: usual for label, usual in sorted(meant.items()) if label != usual}


def _irregularities(label: str) -> int:
    bare = label.strip()
    return (bare != label) + bare.endswith(".") + (not unicodedata.is_normalized("NFKC", bare))


def _refuse_lookalikes(chunks: Sequence[Column], spellings: Mapping[str, str]) -> None:
    if not spellings:
        return
    odd, usual = next(iter(spellings.items()))
    how = "case, spaces or Unicode form"
    if odd.strip().endswith(".") != usual.strip().endswith("."):
        how = "a full stop"
    # Unlike Python's, JSON's quoting means the same in YAML.
    mapping = json.dumps(spellings, ensure_ascii=False)
    hint = f"To join such labels, add spellings: {mapping}. To keep them, give 'classes' as a list."
    for chunk in chunks:
        if not chunk.missing().all():
            is_odd = chunk.texts() == np.array(odd, dtype=object)
            chunk.refuse(is_odd, f"differs from the label {usual!r} only in {how}", hint)


def _kind_to_read(column: Column, classes: tuple[Scalar, ...]) -> Kind:
    if not isinstance(column, WrittenColumn):
        return column.kind()
    if any(isinstance(label, str) for label in classes):
        return "text"
    return "flag" if all(isinstance(label, bool) for label in classes) else "number"


def _spelling(label: Scalar) -> str:
    return str(label).lower() if isinstance(label, bool) else str(label)


def _is_whole_float(label: Scalar) -> bool:
    return isinstance(label, float) and label.is_integer() and abs(label) < EXACT_IN_FLOAT64
