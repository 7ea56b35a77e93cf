"""Reads new data through a finished run's bindings, a chunk at a time and in the rows' order."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from tfpipe.data import storage
from tfpipe.data.binding.filler import Filler
from tfpipe.data.binding.inputs import MissingNumber
from tfpipe.data.chunks import read_chunks
from tfpipe.data.readers import Shard, folders
from tfpipe.data.readers.contents import kind_of_rows
from tfpipe.data.readers.python.in_memory import in_memory_source
from tfpipe.data.readers.shards import list_shards
from tfpipe.data.row_files import RowFiles
from tfpipe.data.rows import Rows
from tfpipe.data.split import SplitKey
from tfpipe.data.summary import Drift, Summary, drift_warnings
from tfpipe.data.table.columns import Array, BytesColumn, Column, TypedColumn
from tfpipe.data.table.table import Table
from tfpipe.data.windows import cut_windows, unbroken_runs
from tfpipe.errors import Diagnostic, InputError, Position, Source, input_error, listing, nearest
from tfpipe.spec.paths import is_glob, matches
from tfpipe.spec.types import DataSource, InputDecl, Located, ReadOptions
from tfpipe.wording import shown_path

_BATCH_ROWS = 256
_BATCH_BYTES = 2**24
_DATA = Position(Source("DATA", ""), 0, 0)  # no file holds the path, so errors at it have no place
_SPEC_ONLY_ADVICE = (
    "A path starts from the spec's folder.",
    "To leave broken files out, give the source skip_broken: true.",
    "If the cut or the header is wrong, set 'delimiter' or 'skip'.",
)
# By the words with which a reader's own hint asks for a key of the source.
_HINTS_WITHOUT_A_SPEC = {
    "with where:": "Fill it in, or leave the row out.",
    "with `where`": "Fill it in, or leave the row out.",
    "classes: auto": "Correct the cell. For no value, leave it empty.",
    "with 'sheet'": "Save the one with the rows as a file of its own.",
    "encoding: cp125": "Save the data as UTF-8.",
    "Name the decimal mark": "Write a point for the decimal mark, and no mark between thousands.",
}


@dataclass(frozen=True)
class Batch:
    inputs: Mapping[str, Array]
    kept: Mapping[str, Array]  # by column; of a window, the cells of its last row

    @property
    def count(self) -> int:
        return len(next(iter(self.inputs.values())))


@dataclass(frozen=True)
class NewRows:
    source: DataSource  # with its globs and classes spelled out, and no `where` or `split`
    inputs: Mapping[str, InputDecl]
    may_miss: Collection[str]
    summaries: Mapping[str, Summary]
    note: Callable[[Diagnostic], None]
    keep: Sequence[str] = ()
    unused_columns: Collection[str] = field(default_factory=tuple)  # the labels, say
    sample_rates: Mapping[str, int] = field(default_factory=dict)  # of the run's sounds, by input

    def batches(self, data: Any) -> Iterator[Batch]:
        """`data` is a path, a mapping of columns or a data frame."""
        try:
            yield from self._batches(data)
        except InputError as error:
            raise InputError(*map(_for_new_data, error.diagnostics)) from None

    def _batches(self, data: Any) -> Iterator[Batch]:
        source, chunks, notes = self._open(data)
        files = RowFiles(source, self.inputs)
        chunk = _Chunk(source, self)
        # Windows cross chunks, and a free length is that of the longest row.
        needs_all = source.window or any(f.padder and not f.padder.length for f in chunk.fillers)
        for shard, table in chunks:
            notes += filter(None, [table.warning])
            chunk.add(*files.open(table, shard), shard, files)
            if chunk.count and not (needs_all or files.will_fail):
                yield from chunk.drain()
        notes += (each for each in files.finish() if each.severity == "note")
        if chunk.count:
            yield from chunk.drain()
        notes += (note for filler in chunk.fillers for note in filler.notes())
        for note in (*dict.fromkeys(notes), *drift_warnings([*chunk.drifts.values()])):
            self.note(_for_new_data(note))

    def _open(
        self, data: Any
    ) -> tuple[DataSource, Iterator[tuple[Shard, Table]], list[Diagnostic]]:
        """Takes the first way of reading the data that finds every column."""
        errors = []
        for source in self._readings(data):
            try:
                shards, notes = list_shards(source)
                chunks = self._chunks(source, shards)
                if not (first := next(chunks, None)):
                    raise input_error(None, f"{shards[0].origin} has no rows")
                self._check_columns(first[1])
                return source, chain([first], chunks), list(notes)
            except InputError as error:
                errors.append(error)
        raise next((each for each in errors if isinstance(each, _NoColumnError)), errors[0])

    def _readings(self, data: Any) -> Iterator[DataSource]:
        """New data need not be saved as the training data was, and lacks its labels."""
        source = replace(self.source, path=None, files=None, paired=None, values=None, python=None)
        if not isinstance(data, str | os.PathLike):
            yield in_memory_source(
                data,
                replace(source, reading=ReadOptions(missing=source.reading.missing)),
                self.inputs,
                _DATA,
            )
            return
        path, own = Path(data).absolute(), source.reading
        if paired := self._paired(path):
            yield replace(source, paired=paired)
        source = replace(source, path=Located(path, at=_DATA))
        readings = [own]
        if own.columns:  # a header with these names goes first, as its order may be another
            left = tuple(name for name in own.columns.value if name not in self.unused_columns)
            headed = replace(own, columns=None)
            unlabelled = replace(own, columns=replace(own.columns, value=left))
            readings = [headed, replace(headed, skip=None), own, unlabelled]
        for reading in dict.fromkeys([*readings, ReadOptions(missing=own.missing), ReadOptions()]):
            yield replace(source, reading=reading)
        # A lone photo, or texts for a run that was trained on a table, which a spec would not take.
        files = [*folders.walk(path)] if path.is_dir() else matches(path)
        kind = folders.commonest_kind(files)
        if kind == "text" and self._columns != [kind]:
            kind = kind_of_rows(files, files, replace(source, inputs={}, reading=ReadOptions()))
        if kind:
            yield replace(source, read_as=Located(kind, at=_DATA), reading=ReadOptions())

    def _paired(self, path: Path) -> dict[str, Located[Path]]:
        """Files that were paired are looked for in subfolders of the same names."""
        found = {}
        for column, old in (self.source.paired or {}).items():
            names = (column, old.value.name, old.value.parent.name)
            if folder := next((path / name for name in names if (path / name).is_dir()), None):
                found[column] = Located(folder, at=_DATA)
        return {name: folder for name, folder in found.items() if name in self._columns}

    @property
    def _columns(self) -> list[str]:
        return list(dict.fromkeys(self.source.columns_used(self.inputs)))

    def _chunks(self, source: DataSource, shards: Sequence[Shard]) -> Iterator[tuple[Shard, Table]]:
        for index, table in read_chunks(shards, source, [*self.inputs, *self.keep]):
            yield _renamed(shards[index], table, self._columns)

    def _check_columns(self, table: Table) -> None:
        absent = [name for name in self._columns if self._lacks(table, name)]
        absent += [name for name in self.keep if name not in table and name not in absent]
        if not absent:
            return
        spare = [name for name in table.names if name not in (*self._columns, *self.keep)]
        if close := nearest(absent[0], spare):
            hint = f"Is {close[0]!r} meant to be {absent[0]!r}?"
        else:
            names = (column.name for column in (*table.columns, *table.partitions))
            hint = f"It has {listing(map(repr, dict.fromkeys(names)))}."
        why = "to keep" if absent[0] not in self._columns else "that the run reads"
        noun = "column" if len(absent) == 1 else "columns"
        message = f"{table.origin} lacks the {noun} {listing(map(repr, absent))} {why}"
        raise _NoColumnError(Diagnostic(None, message, hint))

    def _lacks(self, table: Table, name: str) -> bool:
        """Case may differ, but `t` does not stand in for `T` in a run that reads both."""
        if name not in table:
            return True
        if name in table.names or is_glob(name):
            return False
        found = table.column(name, _DATA).name
        return found != name and found in (*self._columns, *self.unused_columns)


class _NoColumnError(InputError):
    """The data was read, and lacks a column."""


class _Chunk:
    """The rows that are converted and not yet given out."""

    def __init__(self, source: DataSource, rows: NewRows) -> None:
        self._source, self._keep = source, rows.keep
        self.fillers = [
            Filler(
                name, decl, source, may_miss=name in rows.may_miss, rate=rows.sample_rates.get(name)
            )
            for name, decl in rows.inputs.items()
        ]
        self.drifts = {
            name: Drift(summary, source.columns_for(name))
            for name, summary in rows.summaries.items()
            if name in rows.inputs and len(summary.low) == len(source.columns_for(name))
        }
        self._group = SplitKey(source.group, source) if source.group else None
        self._cells: list[list[Array]] = []
        self._flags: list[Array] = []
        self._shards: list[Shard] = []

    @property
    def count(self) -> int:
        return sum(int(flags.sum()) for flags in self._flags)

    def add(self, table: Table, kept: Array, shard: Shard, files: RowFiles) -> None:
        if self._group:
            self._group.add(table, kept)
        for filler in self.fillers:
            with files.watching(table, kept, shard):
                for _ in filler.add(table, kept, shard):
                    if filler.store and filler.store.bytes > storage.MOST_BYTES_IN_MEMORY // 8:
                        filler.store.move_to_disk()
            if filler.classes == ():
                message = f"the run has not stored the classes of {filler.name!r}"
                raise input_error(None, message, "Run its spec again, with its training data.")
        self._cells.append([_cells(table.column(name, _DATA))[kept] for name in self._keep])
        self._flags.append(kept)
        self._shards.append(shard)

    def drain(self) -> Iterator[Batch]:
        stored = {filler.name: filler.drain() for filler in self.fillers}
        rows, last = Rows(stored, np.arange(self.count)), np.arange(self.count)
        for name, drift in self.drifts.items():
            store = stored[name].store
            for some in np.array_split(rows.sequence, store.bytes // _BATCH_BYTES + 1):
                drift.add(store.take(some))
        if window := self._source.window:
            sequence, starts = cut_windows(self._source, rows.sequence, self._runs())
            rows, last = Rows(stored, sequence, starts), sequence[starts + window.length - 1]
        columns = [concatenated(parts) for parts in zip(*self._cells, strict=True)]
        self._cells, self._flags, self._shards = [], [], []
        size = int(np.clip(_BATCH_BYTES // max(1, rows.example_bytes), 1, _BATCH_ROWS))
        for number, inputs in enumerate(rows.batches(size)):
            own = last[number * size : (number + 1) * size]
            yield Batch(inputs, {n: c[own] for n, c in zip(self._keep, columns, strict=True)})

    def _runs(self) -> Array:
        _, files = np.unique([str(shard.path) for shard in self._shards], return_inverse=True)
        files = np.repeat(files, list(map(len, self._flags)))
        groups = self._group.codes() if self._group else None
        return unbroken_runs(np.concatenate(self._flags), files, groups)


def _renamed(shard: Shard, table: Table, wanted: Sequence[str]) -> tuple[Shard, Table]:
    """A folder's files and a bare array have no column name, so they take the one that lacks."""
    first, *others = table.columns
    is_array = shard.path and shard.path.suffix == ".npy" and not others
    absent = [name for name in wanted if name not in table]
    if not (shard.files or is_array) or len(absent) != 1 or first.name in wanted:
        return shard, table
    if shard.files:
        files = {absent[0]: shard.files.columns[first.name]}
        shard = replace(shard, files=replace(shard.files, columns=files))
    columns = [replace(first, name=absent[0]), *others]
    return shard, replace(table, columns=columns, partitions=[*table.partitions, first])


def _cells(column: Column) -> Array:
    """As the file has them, so that an ID such as 007 stays what it is."""
    if isinstance(column, folders.FileColumn):
        return np.array([shown_path(Path(path)) for path in column.cells], object)
    if isinstance(column, BytesColumn) or not isinstance(column, TypedColumn):
        return column.texts()
    if column.absent is None or not column.absent.any():
        return column.cells
    return np.ma.masked_array(column.cells, column.absent)


def concatenated(parts: Sequence[Array]) -> Array:
    """Keeps the mask of a column with gaps."""
    return (np.ma if any(map(np.ma.is_masked, parts)) else np).concatenate(parts)


def _for_new_data(problem: Diagnostic) -> Diagnostic:
    """The message names the file and the row. The run's stored spec is not there to be edited."""
    hint = problem.hint
    for advice in _SPEC_ONLY_ADVICE:
        hint = hint.replace(advice, "").strip()
    hint = next((own for words, own in _HINTS_WITHOUT_A_SPEC.items() if words in hint), hint)
    if isinstance(problem, MissingNumber):
        hint = f"Fill it in, or train a model that passes {problem.input!r} through `Impute`."
    return Diagnostic(None, problem.message, hint, problem.severity)
