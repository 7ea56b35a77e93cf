"""Writes predictions as CSV, Parquet or `.npz`, with only a chunk of rows in memory."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from tfpipe.data.storage import Store
from tfpipe.engine.finished.predictor import alike
from tfpipe.errors import input_error
from tfpipe.runs.artifacts.npz import Arrays
from tfpipe.runs.artifacts.predictions import MOST_COLUMNS, csv_header, csv_rows
from tfpipe.runs.artifacts.tables import as_text, csv_lines

_BYTES_AT_ONCE = 2**23
_NEGATIVE = re.compile(r"-[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?")


def csv_texts(chunks: Iterator[Arrays]) -> Iterator[str]:
    """Lines end in a bare newline, as the commands of a pipe expect."""
    for number, chunk in enumerate(alike(chunks, typed=False)):
        rows = csv_rows({name: _with_blanks(array) for name, array in chunk.items()}, _safe)
        yield "".join(csv_lines(rows if number else chain([_header(chunk)], rows), end="\n"))


def write_csv(file: BinaryIO, chunks: Iterator[Arrays]) -> None:
    file.writelines(text.encode() for text in csv_texts(chunks))


def write_parquet(file: BinaryIO, chunks: Iterator[Arrays]) -> None:
    import pyarrow.parquet as pq

    batches = (pa.record_batch({n: _arrow(a) for n, a in c.items()}) for c in alike(chunks))
    first = next(batches)
    with pq.ParquetWriter(file, first.schema) as writer:
        for group in _row_groups(chain([first], batches)):
            writer.write_table(pa.Table.from_batches(group))


def write_npz(file: BinaryIO, chunks: Iterator[Arrays]) -> None:
    """An array's header states its length, so all of them wait in temporary files."""
    stores: dict[str, Store] = {}
    widths: dict[str, int] = {}  # of text
    scalars = set()
    for chunk in alike(chunks):
        for name, array in chunk.items():
            if not array.ndim:
                scalars.add(name)
            rows = np.atleast_1d(_without_mask(name, array))
            if name not in stores:
                stores[name] = Store(rows)
                stores[name].move_to_disk()
            stores[name].append(rows)
            if rows.dtype == object:
                widths[name] = max(widths.get(name, 1), *map(len, map(str, rows.flat)), 1)
    with zipfile.ZipFile(file, "w") as archive:
        for name, store in stores.items():
            dtype = np.dtype(f"U{widths[name]}") if name in widths else store.dtype
            shape = () if name in scalars else (store.count, *store.shape)
            header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
            step = max(1, _BYTES_AT_ONCE // max(1, dtype.itemsize * int(np.prod(store.shape))))
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array_header_1_0(member, header)
                for start in range(0, store.count, step):
                    some = np.arange(start, min(start + step, store.count))
                    member.write(store.take(some).astype(dtype).tobytes())


WRITERS: dict[str, Callable[[BinaryIO, Iterator[Arrays]], None]] = {
    ".csv": write_csv,
    ".parquet": write_parquet,
    ".pq": write_parquet,
    ".npz": write_npz,
}


def _header(chunk: Arrays) -> list[str]:
    if len(header := csv_header(chunk)) > MOST_COLUMNS + len(chunk):
        message = f"the outputs have {len(header):,} values a row, too many for a CSV file"
        hint = "Name a .parquet or .npz file with --out, or fewer outputs with --output."
        raise input_error(None, message, hint)
    return header


def _safe(cell: str) -> str:
    """A kept column is text even where it holds numbers, and a number is no formula."""
    return cell if _NEGATIVE.fullmatch(cell) else as_text(cell)


def _with_blanks(array: Any) -> Any:
    return np.ma.filled(array.astype(object), "") if np.ma.is_masked(array) else np.asarray(array)


def _without_mask(name: str, array: Any) -> Any:
    if not np.ma.is_masked(array):
        return np.asarray(array)
    if array.dtype.kind not in "fO":
        message = f"the column {name!r} has gaps, which {array.dtype} cannot hold"
        raise input_error(None, message, "Write CSV or Parquet.")
    return array.filled("" if array.dtype == object else np.nan)


def _arrow(array: Any) -> Any:
    """An output of several values a row is a column of lists."""
    cells = pa.array(array.ravel(), pa.string() if array.dtype == object else None)
    for size in reversed(array.shape[1:]):
        cells = pa.FixedSizeListArray.from_arrays(cells, size)
    return cells


def _row_groups(batches: Iterable[Any]) -> Iterator[list[Any]]:
    group, size = [], 0
    for batch in batches:
        group.append(batch)
        if (size := size + batch.nbytes) >= _BYTES_AT_ONCE:
            yield group
            group, size = [], 0
    if group:
        yield group
