"""Converts one input's columns chunk by chunk, and keeps the result."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from math import prod
from pathlib import Path

import numpy as np

from tfpipe.data import storage
from tfpipe.data.binding import pixels
from tfpipe.data.binding.convert import Rounding, find_rounding, numpy_dtype
from tfpipe.data.binding.inputs import columns_of, fill, image_column, label_column, list_column
from tfpipe.data.binding.labels import UnknownLabelError, find_classes
from tfpipe.data.binding.padding import Padder
from tfpipe.data.binding.sound import SoundDecoder, sound_column
from tfpipe.data.binding.tokens import TextEncoder
from tfpipe.data.readers import Shard
from tfpipe.data.rows import Stored
from tfpipe.data.table.columns import Array, Column
from tfpipe.data.table.ragged import RaggedColumn
from tfpipe.data.table.table import Table
from tfpipe.data.windows import offsets_of, one_row_of
from tfpipe.errors import Diagnostic, input_error
from tfpipe.spec.schema.messages import written_shape
from tfpipe.spec.types import DataSource, InputDecl, Scalar

_PIXEL_BYTES_AT_ONCE = 2**24


class Filler:
    def __init__(
        self,
        name: str,
        decl: InputDecl,
        source: DataSource,
        *,
        may_miss: bool,
        loaded: tuple[Scalar, ...] = (),
        rate: int | None = None,
    ) -> None:
        self.name, self._source, self._may_miss = name, source, may_miss
        self._decl = one_row_of(name, decl, source)
        binding = source.inputs.get(name)
        self.classes = binding.classes if binding else None
        tokenizer = binding.tokenizer if binding else None
        self.encoder = TextEncoder(name, self._decl, tokenizer) if tokenizer else None
        pad = binding.pad if binding else None
        self.padder = Padder(name, self._decl, pad) if pad else None
        self.sound = SoundDecoder(name, self._decl, source, rate)
        self._is_mask = bool(binding and binding.pixels)
        self._mask_warning: Diagnostic | None = None
        self._drained = 0  # rows
        self._cut = 0  # rows that were longer than the input
        self._loaded = loaded  # the classes of loaded weights
        self.store: storage.Store | None = None
        self.rounding: Rounding | None = None
        # With `classes: auto`, no index is known until the last label is.
        self._labels: list[tuple[Column, Array]] = []

    def add(self, table: Table, kept: Array, shard: Shard) -> Iterator[None]:
        """Pauses after each chunk, so that the caller can move what is stored to disk."""
        name, decl, source = self.name, self._decl, self._source
        if self.classes is None and shard.files and self._is_folder_name(table):
            self.classes = ()
        if self.classes == () and self._loaded:
            self.classes = self._loaded
        if self.classes is not None:
            column = (list_column if self.padder else label_column)(name, source, table)
            if not self.classes:
                self._labels.append((column.take(np.arange(table.count)), kept))
                return
        if not kept.any():
            return
        table = table.take(np.flatnonzero(kept))
        if self.encoder:
            columns = columns_of(name, source, table)
            self._keep(self.encoder.encode(columns), columns[0])
            yield
        elif self.classes is None and (sounds := sound_column(name, decl, source, table)):
            yield from self._add_sounds(sounds, shard.folder)
        elif self.classes is None and (images := image_column(name, decl, source, table)):
            step = max(1, _PIXEL_BYTES_AT_ONCE // prod(size or 1024 for size in decl.shape))
            for start in range(0, table.count, step):
                some = images.take(np.arange(start, min(start + step, table.count)))
                decoded = pixels.decode(some, decl, shard.folder, self._is_mask)
                if not (self._is_mask or self.store):
                    self._mask_warning = pixels.mask_warning(
                        name, decl, some, shard.folder, decoded
                    )
                self._keep(decoded, images)
                yield
        elif self.padder:
            self._add_lists(list_column(name, source, table))
            yield
        else:
            columns = columns_of(name, source, table)
            self._keep(self._converted(columns, decl), columns[0])
            yield

    def finish(self) -> Stored:
        if self._labels:
            # From every row, so that `where` never renumbers the classes.
            self.classes = find_classes(
                [each.items if isinstance(each, RaggedColumn) else each for each, _ in self._labels]
            )
            for column, kept in self._labels:
                if not kept.any():
                    continue
                if isinstance(column := column.take(np.flatnonzero(kept)), RaggedColumn):
                    self._add_lists(column)
                else:
                    self._keep(self._converted([column], self._decl), column)
            self._labels.clear()
        assert self.store
        if self.padder:
            stream = self._source.stream.value if self._source.stream else None
            self.store = self.padder.finish(self.store, self.classes, stream)
        offsets = offsets_of(self.name, self._source)
        return Stored(self.store, numpy_dtype(self._decl.dtype), offsets)

    def drain(self) -> Stored:
        """Gives the rows so far, and forgets them."""
        stored, self.store = self.finish(), None
        self._drained += stored.store.count
        return stored

    def notes(self) -> Iterator[Diagnostic]:
        yield from self.encoder.notes() if self.encoder else ()
        if self.padder and self._cut:
            yield self.padder.cut_note(self._cut, self.store.count if self.store else self._drained)
        if self._mask_warning:
            yield self._mask_warning

    def _is_folder_name(self, table: Table) -> bool:
        names = [column.name for column in columns_of(self.name, self._source, table)]
        return names == ["label"] and "int" in self._decl.dtype and not self.encoder

    def _add_sounds(self, column: Column, folder: Path) -> Iterator[None]:
        dtype, channels = numpy_dtype(self._decl.dtype), [1] * (len(self._decl.shape) - 1)
        for some, clips in self.sound.decode(column, folder):
            if self.padder:
                samples = np.concatenate(clips).astype(dtype).reshape(-1, *channels)
                self._keep_lists(samples, np.array([*map(len, clips)]), some)
            else:
                stacked = self.sound.stacked(some, clips, folder).astype(dtype)
                self._keep(stacked.reshape(*stacked.shape, *channels), some)
            yield

    def _add_lists(self, lists: RaggedColumn) -> None:
        assert self.padder
        length, shape = self.padder.length, self.padder.item_shape
        self._cut += int((lists.lengths > length).sum()) if length else 0
        lists = lists.cut(length)
        items = np.empty((0, *shape), numpy_dtype(self._decl.dtype))
        if lists.lengths.any():
            if prod(given := lists.items.row_shape) != prod(shape):
                raise input_error(
                    lists.at,
                    f"the items of {lists.name!r} have the shape {list(given)}, "
                    f"but those of the input {self.name!r} have {list(shape)}",
                    f"Declare it with shape: {written_shape((length, *given))}.",
                )
            items = self._converted([lists.items], replace(self._decl, shape=shape))
        self._keep_lists(items, lists.lengths, lists)

    def _keep_lists(self, items: Array, lengths: Array, column: Column) -> None:
        """`items` holds those of all the rows, one row after another."""
        assert self.padder
        self._cut += int((lengths > self.padder.length).sum()) if self.padder.length else 0
        self._keep(self.padder.add(items, lengths, self.classes), column)

    def _converted(self, columns: list[Column], decl: InputDecl) -> Array:
        classes = self.classes
        try:
            chunk = fill(self.name, decl, self._source, columns, classes, self._may_miss)
        except UnknownLabelError as error:
            if classes is not self._loaded:
                raise
            [label] = error.diagnostics
            raise input_error(
                label.at,
                label.message.replace("of the classes", "of the loaded weights' classes"),
                f"{label.hint} For new classes, `exclude` the head in the load stage, "
                "or give `classes` as a list.",
            ) from None
        if classes is None and not (self.rounding and self.rounding.merges):
            self.rounding = find_rounding(self.name, self._decl, columns, chunk) or self.rounding
        return chunk

    def _keep(self, chunk: Array, column: Column) -> None:
        store = self.store = self.store or storage.Store(chunk)
        if (chunk.shape[1:], chunk.dtype) != (store.shape, store.dtype):
            raise input_error(
                column.at,
                f"{column.origin} gives {self.name!r} rows of {chunk.dtype} "
                f"{list(chunk.shape[1:])}, but earlier ones are {store.dtype} {list(store.shape)}",
                "The rows of a source have one shape.",
            )
        store.append(chunk)
