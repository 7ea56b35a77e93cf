"""A source, read and checked: the examples that each of its parts gives to the graph."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tfpipe.data import storage
from tfpipe.data.binding.filler import Filler
from tfpipe.data.chunks import read_chunks
from tfpipe.data.groups import group_rows
from tfpipe.data.readers import Shard
from tfpipe.data.readers.shards import list_shards
from tfpipe.data.row_files import RowFiles
from tfpipe.data.rows import Rows, Stored
from tfpipe.data.split import SplitKey, fold_rows, split_rows
from tfpipe.data.table.columns import Array
from tfpipe.data.table.table import Table
from tfpipe.data.windows import cut_windows, unbroken_runs
from tfpipe.errors import Diagnostic, InputError, Problems, input_error
from tfpipe.spec.types import DataSource, InputDecl, Located, Scalar


@dataclass(frozen=True, eq=False)
class Dataset:
    classes: Mapping[str, tuple[Scalar, ...]]  # by input name, in the order of their indices
    columns: Mapping[str, Sequence[str]]  # by input name, with each glob expanded
    sample_rates: Mapping[str, int]  # by the name of each input that gets sound
    notes: tuple[Diagnostic, ...]
    _source: DataSource
    _inputs: Mapping[str, Stored]
    _count: int
    _parts: Mapping[str, Array]
    _runs: Array | None  # with a window
    _by: Mapping[str, tuple[list[str], Array]]  # by column: its values, and each row's among them

    def rows(self, part: str | None) -> Rows:
        """The examples of a part, or all that `where` keeps, in the file's order."""
        chosen = np.arange(self._count) if part is None else self._parts[part]
        if self._runs is None:
            return Rows(self._inputs, chosen)
        return Rows(self._inputs, *cut_windows(self._source, chosen, self._runs))

    def groups(self, rows: Rows, column: Located[str]) -> dict[str, Rows]:
        """The examples of each value of a column in `by`. A window has that of its last row."""
        values, codes = self._by[column.value]
        codes = codes[rows.sequence]
        if window := self._source.window:
            assert rows.starts is not None
            codes = codes[rows.starts + window.length - 1]
        return group_rows(rows, values, codes, column)


def open_source(
    source: DataSource,
    inputs: Mapping[str, InputDecl],
    split_seed: int,
    may_miss: Collection[str] = (),
    loaded_classes: Mapping[str, tuple[Scalar, ...]] | None = None,
    ids: Collection[str] = (),
) -> Dataset:
    """Reads the source for these graph inputs. Raises one `InputError` with all their mistakes.

    The float inputs in `may_miss` take a missing number as NaN. `loaded_classes` are those of
    loaded weights, which take the place of `classes: auto`. Any rounding of the inputs in `ids`
    gives a warning.
    """
    shards, notes = list_shards(source)
    problems = Problems()
    fillers = []
    for name, decl in inputs.items():
        with problems.catching():
            loaded = (loaded_classes or {}).get(name, ())
            fillers.append(Filler(name, decl, source, may_miss=name in may_miss, loaded=loaded))
    layout = _read(source, shards, RowFiles(source, inputs), fillers, problems)
    notes += layout.notes
    stored, parts = {}, {}
    for filler in fillers:
        with problems.catching():
            stored[filler.name] = filler.finish()
    with problems.catching():
        parts = _parts(source, shards, layout, split_seed)
    problems.raise_errors()
    classes = {filler.name: filler.classes for filler in fillers if filler.classes is not None}
    for filler in fillers:
        notes += tuple(filler.notes())
        if filler.rounding and (filler.rounding.merges or filler.name in ids):
            notes = (*notes, filler.rounding.warning)
    runs = _runs(layout, parts) if source.window else None
    by = {column: (key.values, key.codes()[layout.kept]) for column, key in layout.by.items()}
    count = int(layout.kept.sum())
    rates = {filler.name: rate for filler in fillers if (rate := filler.sound.rate)}
    return Dataset(classes, layout.columns, rates, notes, source, stored, count, parts, runs, by)


@dataclass(frozen=True, eq=False)
class _Layout:
    """One value for each row that was read, before `where`."""

    kept: Array
    shards: Array
    strata: Array | None
    groups: Array | None
    by: Mapping[str, SplitKey]
    columns: Mapping[str, Sequence[str]]
    notes: tuple[Diagnostic, ...]


def _read(
    source: DataSource,
    shards: Sequence[Shard],
    files: RowFiles,
    fillers: list[Filler],
    problems: Problems,
) -> _Layout:
    """Passes every chunk to the fillers. One that meets a mistake is taken off the list."""
    keys = [
        SplitKey(column, source) if column else None for column in (source.stratify, source.group)
    ]
    by = {column.value: SplitKey(column, source, may_miss=True) for column in source.by}
    flags, counts, warning = [], np.zeros(len(shards), int), None
    columns: dict[str, Sequence[str]] = {}
    for index, table in read_chunks(shards, source, [filler.name for filler in fillers]):
        table, kept = files.open(table, shards[index])
        flags.append(kept)
        counts[index] += table.count
        warning = warning or table.warning
        for key in filter(None, [*keys, *by.values()]):
            key.add(table, kept)
        valid = []
        for filler in fillers:
            with problems.catching(), files.watching(table, kept, shards[index]):
                for _ in filler.add(table, kept, shards[index]):
                    _spill_if_needed(source, fillers)
                if filler.name not in columns and kept.any():
                    columns[filler.name] = _expanded(filler.name, source, table)
                valid.append(filler)
        fillers[:] = valid
    try:
        notes = (*filter(None, [warning]), *files.finish())
    except InputError as error:
        raise InputError(*problems.diagnostics, *error.diagnostics) from None
    origin = shards[0].origin if len(shards) == 1 else f"the source {source.name!r}"
    if not flags:
        raise input_error(shards[0].at, f"{origin} has no rows")
    if source.where and not any(kept.any() for kept in flags):
        message = f"'where' keeps none of the {counts.sum():,} rows of {origin}"
        raise input_error(source.where.at, message, "Look at how the file spells the values.")
    strata, groups = (key.codes() if key else None for key in keys)
    owners = np.repeat(np.arange(len(shards), dtype=np.int32), counts)
    return _Layout(np.concatenate(flags), owners, strata, groups, by, columns, notes)


def _expanded(input: str, source: DataSource, table: Table) -> list[str]:
    names = []
    for pattern in source.columns_for(input):
        found = [column.name for column in table.matching(pattern, source.at)]
        # Columns that share a name can be found only by the glob.
        names += found if len(set(found)) == len(found) else [pattern]
    return names


def _spill_if_needed(source: DataSource, fillers: Sequence[Filler]) -> None:
    held = [filler.store for filler in fillers if filler.store]
    is_large = sum(store.bytes for store in held) > storage.MOST_BYTES_IN_MEMORY
    streams = is_large if source.stream is None else source.stream.value
    if streams:
        for store in held:
            store.move_to_disk()


def _parts(
    source: DataSource, shards: Sequence[Shard], layout: _Layout, seed: int
) -> dict[str, Array]:
    kept = layout.kept
    if source.split:
        strata, groups = (c if c is None else c[kept] for c in (layout.strata, layout.groups))
        if source.fold:
            return fold_rows(source.split, source.fold, int(kept.sum()), seed, strata, groups)
        return split_rows(source.split, int(kept.sum()), seed, strata, groups)
    parts = {}
    for part, path in (source.files or {}).items():
        is_its = np.array([shard.part == part for shard in shards])
        parts[part] = np.flatnonzero(is_its[layout.shards[kept]])
        if not len(parts[part]):
            cause = " that 'where' keeps" if source.where else ""
            raise input_error(path.at, f"the part {part!r} has no rows{cause}")
    return parts


def _runs(layout: _Layout, parts: Mapping[str, Array]) -> Array:
    """Cut between parts too, so that all rows give just the windows that the parts give."""
    runs = unbroken_runs(layout.kept, layout.shards, layout.groups)
    if layout.groups is None:  # a group is never divided between parts
        owners = np.zeros_like(runs)
        for number, rows in enumerate(parts.values()):
            owners[rows] = number
        # At every change of part, since one part can lie on both sides of a fold.
        runs[1:] += np.cumsum(np.diff(owners) != 0)
    return runs
