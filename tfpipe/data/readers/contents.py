"""Decides whether files are tables, or are each one row."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from tfpipe.data.readers.folders import commonest_kind, is_notice, kind_of
from tfpipe.data.readers.tables import TableReader
from tfpipe.errors import InputError
from tfpipe.spec.types import DataSource

_FILES_SAMPLED = 16
_OWN_COLUMNS = {"text", "audio", "image", "label", "name"}


def kind_of_rows(files: Sequence[Path], tables: Sequence[Path], source: DataSource) -> str | None:
    """Text, audio or image, or None for tables. `tables` are the files that might be such."""
    kind = commonest_kind(files)
    if kind is None:
        return None
    if kind != "text":
        tables = [file for file in tables if kind_of(file) in (None, "text")]
        tables = [file for file in tables if not is_notice(file)]
    if any(kind_of(file) != "text" for file in tables):
        return None
    return None if tables and _are_tables(tables, source) else kind


def _are_tables(files: Sequence[Path], source: DataSource) -> bool:
    """A .txt file may be either. Tables have rows, under the same columns."""
    keys = {key for key, value in vars(source.reading).items() if value}
    bound = {column.casefold() for name in source.inputs for column in source.columns_for(name)}
    if len(files) == 1 or keys - {"encoding"} or bound - _OWN_COLUMNS:
        return True
    headers: Counter[frozenset[str]] = Counter()
    with_rows: Counter[frozenset[str]] = Counter()
    refused = 0
    for file in files:
        try:
            first = next(TableReader()(file, file.name, source.at, source.reading))
        except InputError:
            refused += 1
        else:
            headers[names := frozenset(first.names)] += 1
            with_rows.update([names] if first.count else [])
        if max(len(headers) + refused, with_rows.total()) >= _FILES_SAMPLED:
            break
    seen = headers.total() + refused
    if any(2 * headers[names] > seen for names in with_rows):
        return True  # one odd file among them is named when it is read
    if len(with_rows) != 1 or refused or seen < len(files):
        return False
    # Files without rows have no say in a source's columns.
    return bound <= {name.strip().casefold() for names in with_rows for name in names}
