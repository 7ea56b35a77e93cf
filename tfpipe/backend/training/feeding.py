"""Feeds rows to the training loop. In memory or streamed, a step gets the same batch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tfpipe.backend.distribute.strategy import BatchShard
from tfpipe.backend.training.batches import Batches, BatchIndices
from tfpipe.data.rows import Rows
from tfpipe.runs.artifacts.npz import Arrays

BYTES_A_CHUNK = 2**24
MOST_ROWS_A_CHUNK = 2**17

Tensors = Mapping[str, tf.Tensor]


class Feed(Protocol):
    def at(self, step: int, most: int) -> tuple[Tensors, BatchIndices]:
        """Some rows, and which of them each of 1 to `most` steps takes, from any `step` on.

        The indices span the whole batch, but only those of this worker's shard are valid.
        """

    def release(self) -> None:
        """Frees the memory, until rows are asked for again."""


def feed_of(
    rows: Rows | None, names: Sequence[str], batches: Batches, steps: int, shard: BatchShard
) -> Feed:
    if rows and names and rows.streamed and not batches.is_whole:
        return _Streamed(rows, names, batches, steps, shard)
    return _InMemory(rows, names, batches, shard)


class _InMemory:
    """All rows that the steps can take, as tensors, so that one call can run many epochs."""

    def __init__(
        self, rows: Rows | None, names: Sequence[str], batches: Batches, shard: BatchShard
    ) -> None:
        self._rows, self._names, self._batches = rows, names, batches
        self._wanted = shard.taken(batches.rows) if batches.is_whole else slice(None)
        self._tensors: Tensors = {}

    def at(self, step: int, most: int) -> tuple[Tensors, BatchIndices]:
        if self._rows and not self._tensors:
            arrays = self._rows.take(np.arange(self._rows.count)[self._wanted], self._names)
            self._tensors = {name: tf.constant(array) for name, array in arrays.items()}
        return self._tensors, self._batches.indices(step, most)

    def release(self) -> None:
        self._tensors = {}


class _Streamed:
    """Each epoch's order is cut into chunks, and `tf.data` gathers the next while one trains."""

    def __init__(
        self, rows: Rows, names: Sequence[str], batches: Batches, steps: int, shard: BatchShard
    ) -> None:
        self._rows, self._names, self._batches, self._shard = rows, names, batches, shard
        most_rows = min(BYTES_A_CHUNK // max(1, rows.example_bytes), MOST_ROWS_A_CHUNK)
        self._steps_a_chunk = max(1, most_rows // batches.size)
        self._chunks_an_epoch = -(-batches.per_epoch // self._steps_a_chunk)
        self._last = self._locate(steps - 1)[0]
        self._prefetched: Iterator[Tensors] | None = None
        self._number = -1
        self._chunk: Tensors = {}
        self._places: BatchIndices = np.empty(
            0, np.int32
        )  # in the chunk, for each row of its batches

    def at(self, step: int, most: int) -> tuple[Tensors, BatchIndices]:
        number, done = self._locate(step)
        if self._prefetched is None or number not in (self._number, self._number + 1):
            self._prefetched, self._number = iter(self._chunks_from(number)), number - 1
        if number != self._number:
            self._chunk = {}
            self._chunk, self._number = next(self._prefetched), number
            self._places = np.cumsum(self._is_taken(number), dtype=np.int32) - 1
        size, count = self._batches.size, len(self._places)
        steps = min(most, count // size - done)
        end = (done + steps) * size if steps else count  # a short batch comes alone
        return self._chunk, self._places[done * size : end].reshape(steps or 1, -1)

    def release(self) -> None:
        self._prefetched, self._chunk = None, {}

    def _locate(self, step: int) -> tuple[int, int]:
        """The step's chunk, and its place there."""
        epoch, within = divmod(step, self._batches.per_epoch)
        chunk, done = divmod(within, self._steps_a_chunk)
        return epoch * self._chunks_an_epoch + chunk, done

    def _chunk_slice(self, number: int) -> slice:
        """Of its epoch's order."""
        length = self._steps_a_chunk * self._batches.size
        start = number % self._chunks_an_epoch * length
        return slice(start, min(start + length, self._batches.rows))

    def _is_taken(self, number: int) -> npt.NDArray[np.bool_]:
        """For each row of a chunk's batches, whether it is in this worker's shard."""
        chunk, size = self._chunk_slice(number), self._batches.size
        taken = np.zeros(chunk.stop - chunk.start, bool)
        full, short = np.split(taken, [len(taken) // size * size])
        full.reshape(-1, size)[:, self._shard.taken(size)] = True
        if len(short):
            short[self._shard.taken(len(short))] = True
        return taken

    def _gather(self, number: int) -> Arrays:
        examples = self._batches.order(number // self._chunks_an_epoch)[self._chunk_slice(number)]
        return self._rows.take(examples[self._is_taken(number)], self._names)

    def _chunks_from(self, first: int) -> tf.data.Dataset:
        stored = (self._rows.inputs[name] for name in self._names)
        dtypes = [tf.as_dtype(each.dtype) for each in stored]

        def gather(number: tf.Tensor) -> Tensors:
            # Said to be stateless, as it is, or determinism would switch prefetching off.
            tensors = tf.numpy_function(
                lambda n: [*self._gather(int(n)).values()], [number], dtypes, stateful=False
            )
            return dict(zip(self._names, tf.nest.flatten(tensors), strict=True))

        numbers = tf.data.Dataset.range(first, self._last + 1)
        return numbers.map(tf.autograph.experimental.do_not_convert(gather)).prefetch(1)
