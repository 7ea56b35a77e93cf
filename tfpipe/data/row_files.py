"""The files that a source's rows name: their text, and which of them are broken."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa

from tfpipe.data.binding import pixels
from tfpipe.data.binding.inputs import columns_of, image_column
from tfpipe.data.binding.sound import read_clip, sound_column
from tfpipe.data.chunks import kept_rows
from tfpipe.data.limits import ROW_BYTES
from tfpipe.data.readers import Shard
from tfpipe.data.readers.folders import FileColumn
from tfpipe.data.readers.tables.file import checked_encoding
from tfpipe.data.table.columns import Array, Column, WrittenColumn
from tfpipe.data.table.table import Table
from tfpipe.data.windows import one_row_of
from tfpipe.errors import Diagnostic, InputError, input_error
from tfpipe.extras import require_extra
from tfpipe.spec.types import DataSource, InputDecl
from tfpipe.wording import counted, shown_path

_MOST_LISTED = 100


def file_columns(
    table: Table, shard: Shard, source: DataSource, inputs: Mapping[str, InputDecl]
) -> list[tuple[str, Column]]:
    """Each column that names files or holds them whole, after what they are."""
    if shard.files:
        named = shard.files.columns.items()
        return [(files.holds, table.column(name, shard.at)) for name, files in named]
    found = []
    for name, decl in sorted(inputs.items()):
        with suppress(InputError):  # the input's filler reports it
            row, columns = one_row_of(name, decl, source), columns_of(name, source, table)
            binding = source.inputs.get(name)
            if binding and binding.classes is not None:
                continue
            if decl.dtype == "string" or (binding and binding.tokenizer):
                found += [("text", c) for c in columns if _names_texts(c, shard, source)]
            elif sound_column(name, row, source, table):
                found.append(("audio", columns[0]))
            elif image_column(name, row, source, table):
                found.append(("image", columns[0]))
    return found


def paths_in(column: Column, folder: Path) -> list[Path]:
    cells = (column.cell(row) for row in np.flatnonzero(~column.missing()).tolist())
    return [folder / cell.strip() for cell in cells if isinstance(cell, str)]


def _names_texts(column: Column, shard: Shard, source: DataSource) -> bool:
    """Only on request, as an input may as well want the paths themselves."""
    if not (source.read_as and source.read_as.value == "text") or column.row_shape:
        return False
    return any(map(os.path.isfile, paths_in(column, shard.folder)))


class RowFiles:
    """Stands between the reader and the fillers.

    Sounds and images are decoded here only with `skip_broken`, or once a filler has met a broken
    one, so that whole data is decoded once.
    """

    def __init__(self, source: DataSource, inputs: Mapping[str, InputDecl]) -> None:
        self._source, self._inputs = source, inputs
        self._checks = self._skips = bool(source.skip_broken and source.skip_broken.value)
        self._broken: dict[str, Diagnostic] = {}  # by message, as two inputs may read one column
        self._columns: dict[str, str] = {}  # what each holds, by name
        self._any_whole = False
        self._masks = [n for n in inputs if n in source.inputs and source.inputs[n].pixels]
        self._turned: Diagnostic | None = None

    def open(self, table: Table, shard: Shard) -> tuple[Table, Array]:
        """The table with texts in place of their paths, and a mask of the rows to keep."""
        source = self._source
        if not (shard.files or self._checks or source.read_as or source.sample_rate or self._masks):
            return table, kept_rows(table, source)
        columns = self._file_columns(table, shard)
        kept = np.ones(table.count, bool) if shard.files else kept_rows(table, source)
        unread: list[tuple[int, Diagnostic]] = []
        for column in (column for kind, column in columns if kind == "text"):
            texts = self._texts(column, kept, shard.folder, unread)
            others = [texts if each.name == column.name else each for each in table.columns]
            table = replace(table, columns=others)
        if shard.files:  # here `where` sees the texts
            kept = kept_rows(table, source)
        kept = self._without([each for each in unread if kept[each[0]]], kept)
        if self._checks:
            kept = self._without(self._undecodable(columns, kept, shard), kept)
        self._any_whole |= bool(kept.any())
        if self._masks and not self._turned:
            self._turned = self._turn_warning(table.take(np.flatnonzero(kept)), shard)
        return table, kept

    @contextmanager
    def watching(self, table: Table, kept: Array, shard: Shard) -> Iterator[None]:
        """A filler stops at its first broken file. From there on, all are checked."""
        try:
            yield
        except InputError:
            found = self._undecodable(self._file_columns(table, shard), kept, shard)
            if not found:
                raise
            kept[:] = self._without(found, kept)
            self._checks = True

    @property
    def will_fail(self) -> bool:
        """Whether a broken file was met that may not be skipped."""
        return bool(self._broken) and not self._skips

    def finish(self) -> tuple[Diagnostic, ...]:
        """Raises for the broken files, unless they are skipped. Returns notes."""
        broken = list(self._broken.values())
        if broken and not (self._skips and self._any_whole):
            raise InputError(self._refusal(broken))
        notes = [*self._idle_keys(), *filter(None, [self._turned])]
        if broken:
            message = f"skipped {counted(len(broken), 'broken file')}:{_lines(broken, 3)}"
            notes.append(Diagnostic(broken[0].at, message, severity="note"))
        return tuple(notes)

    def _file_columns(self, table: Table, shard: Shard) -> list[tuple[str, Column]]:
        """What a column once held it holds throughout, even in a chunk of missing files."""
        for kind, column in file_columns(table, shard, self._source, self._inputs):
            self._columns.setdefault(column.name, kind)
        return [(kind, table.column(name, shard.at)) for name, kind in self._columns.items()]

    def _turn_warning(self, table: Table, shard: Shard) -> Diagnostic | None:
        photos: list[Column] = []
        masks: list[Column] = []
        for name, decl in self._inputs.items():
            with suppress(InputError):  # the input's filler reports it
                row = one_row_of(name, decl, self._source)
                if column := image_column(name, row, self._source, table):
                    (masks if name in self._masks else photos).append(column)
        found = (pixels.turn_warning(*pair, shard.folder) for pair in product(photos, masks))
        return next(filter(None, found), None)

    def _without(self, found: list[tuple[int, Diagnostic]], kept: Array) -> Array:
        kept = kept.copy()
        for row, problem in sorted(found, key=lambda each: each[0]):
            self._broken[problem.message], kept[row] = problem, False
        return kept

    def _texts(
        self, column: Column, kept: Array, folder: Path, unread: list[tuple[int, Diagnostic]]
    ) -> Column:
        given = self._source.reading.encoding
        texts, encoding = [""] * len(kept), checked_encoding(given) if given else "utf-8"
        for row in np.flatnonzero(kept).tolist():
            try:
                texts[row] = _text(column, row, folder, encoding)
            except InputError as error:
                unread.append((row, error.diagnostics[0]))
        cells = pa.array(texts, pa.large_string())
        return WrittenColumn(column.name, column.origin, column.row_numbers, column.at, cells)

    def _undecodable(
        self, columns: list[tuple[str, Column]], kept: Array, shard: Shard
    ) -> list[tuple[int, Diagnostic]]:
        rows, found = np.flatnonzero(kept).tolist(), []
        for kind, column in columns:
            if kind != "text":
                extra, what = ("audio", "sound") if kind == "audio" else ("images", "images")
                require_extra(extra, f"reading {what}", column.at)
                with ThreadPoolExecutor(pixels.THREADS) as pool:
                    faults = pool.map(partial(self._fault, kind, column, shard.folder), rows)
                    found += [(row, f) for row, f in zip(rows, faults, strict=True) if f]
        return found

    def _fault(self, kind: str, column: Column, folder: Path, row: int) -> Diagnostic | None:
        try:
            if kind == "audio":
                rate = self._source.sample_rate
                read_clip(column, row, folder, rate.value if rate else None)
            else:
                one_pixel = InputDecl(at=column.at, shape=(1, 1, 3), dtype="uint8")
                pixels.decode(column.take(np.array([row])), one_pixel, folder)
        except InputError as error:
            return error.diagnostics[0]
        return None

    def _refusal(self, broken: list[Diagnostic]) -> Diagnostic:
        hints = [*dict.fromkeys(each.hint for each in broken)]
        if not self._skips:
            hints.append("To leave broken files out, give the source skip_broken: true.")
        many = f"{len(broken):,} files are broken:{_lines(broken, _MOST_LISTED)}"
        message = many if len(broken) > 1 else broken[0].message
        return Diagnostic(broken[0].at, message, " ".join(hints))

    def _idle_keys(self) -> Iterator[Diagnostic]:
        source, kinds = self._source, set(self._columns.values())
        hint = "Remove it, or bind an input to a column of such files."
        if source.sample_rate and "audio" not in kinds:
            message = "`sample_rate` does nothing, as no sound is read"
            yield Diagnostic(source.sample_rate.at, message, hint, "warning")
        if source.read_as and source.read_as.value not in ("table", *kinds):
            message = f"`read_as` does nothing, as no {source.read_as.value} file is read"
            yield Diagnostic(source.read_as.at, message, hint, "warning")
        if source.skip_broken and self._skips and not kinds:
            message = "`skip_broken` does nothing, as no row is a text, sound or image file"
            yield Diagnostic(source.skip_broken.at, message, hint, "warning")


def _text(column: Column, row: int, folder: Path, encoding: str) -> str:
    """Without a byte order mark or the last line's end, and with `\\n` between lines."""
    if not (cell := str(column.cell(row)).strip()):
        raise column.error(row, "names no file", "Leave such rows out with `where`.")
    path, hint = folder / cell, "Replace or remove it."
    try:
        if (size := path.stat().st_size) > ROW_BYTES.most(column.at):
            raise ROW_BYTES.error(column.at, f"{shown_path(path)!r}, of {size:,} bytes,")
        if "\0" in (text := path.read_text(encoding)):
            raise UnicodeError
        return text.removeprefix("\ufeff").removesuffix("\n")
    except FileNotFoundError:
        cause = "does not exist"
        if not isinstance(column, FileColumn):
            hint = "A path starts from the folder of the table that holds it."
    except UnicodeError:
        cause = f"is not {encoding.upper()} text"
        hint = "Name the files' encoding, as in encoding: cp1252, or save them as UTF-8."
    except (OSError, ValueError) as error:
        cause = f"cannot be read as text: {getattr(error, 'strerror', None) or error}"
    raise input_error(column.at, f"{column.place(row)}: {shown_path(path)!r} {cause}", hint)


def _lines(broken: list[Diagnostic], most: int) -> str:
    rest = [f"and {len(broken) - most:,} more"] if len(broken) > most else []
    return "".join(f"\n  {line}" for line in [*(each.message for each in broken[:most]), *rest])
