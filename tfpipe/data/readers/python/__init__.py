"""The rows that a plugin's function gave, kept in a temporary file so that it is called once."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tfpipe.data.limits import PYTHON_BYTES, PYTHON_ROWS
from tfpipe.data.readers.arrow import arrow_columns
from tfpipe.data.storage import Store
from tfpipe.data.table.table import Table
from tfpipe.spec.types import DataSource


@dataclass(frozen=True, eq=False)
class SavedRows:
    sha256: str
    folder: Path  # what the paths in its cells start from
    store: Store  # an Arrow stream for each chunk


def save_rows(batches: Iterable[Any], source: DataSource, folder: Path) -> SavedRows:
    assert source.python
    digest, count, store = hashlib.sha256(), 0, Store(np.empty(0, object))
    store.move_to_disk()
    for batch in batches:
        count += batch.num_rows
        for limit, size in ((PYTHON_ROWS, count), (PYTHON_BYTES, store.bytes)):
            limit.check(size, source.python.at, f"what {source.python} gives", "Does it ever end?")
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        digest.update(content := sink.getvalue().to_pybytes())
        store.append(np.array([content], object))
    return SavedRows(digest.hexdigest(), folder, store)


def saved_rows(source: DataSource) -> SavedRows:
    assert source.python and source.python.result.rows, "the engine calls the function first"
    return source.python.result.rows


def read_saved_rows(source: DataSource, origin: str) -> Iterator[Table]:
    saved = saved_rows(source)
    done, missing = 0, source.reading.missing.value if source.reading.missing else ()
    for index in range(saved.store.count):
        batch = pa.ipc.open_stream(saved.store.take(np.array([index]))[0]).read_next_batch()
        numbers = np.arange(done, done := done + batch.num_rows) + 1
        yield Table(origin, arrow_columns(batch, origin, source.at, numbers, missing))
