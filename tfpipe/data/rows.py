"""The examples of one part of a source, wherever their values are kept."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from tfpipe.data import storage
from tfpipe.data.table.columns import Array


@dataclass(frozen=True, eq=False)
class Stored:
    """One input's values."""

    store: storage.Store
    dtype: np.dtype[np.generic]  # the input's own; pixels are stored as bytes
    offsets: Array  # the rows that make an example, counted from its first
    computed: bool = False  # its store has a row for each example, in their order

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.offsets.shape, *self.store.shape)

    @property
    def example_bytes(self) -> int:
        if self.dtype == object:
            return self.offsets.size * self.store.bytes // self.store.count
        return prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True, eq=False)
class Rows:
    inputs: Mapping[str, Stored]
    sequence: Array  # rows of the stores
    starts: Array | None = None  # where in `sequence` each window begins; None without windows

    @property
    def count(self) -> int:
        return len(self.sequence if self.starts is None else self.starts)

    @property
    def example_bytes(self) -> int:
        return sum(stored.example_bytes for stored in self.inputs.values())

    @property
    def streamed(self) -> bool:
        """Whether they should be taken a few at a time. Windows and pixels grow when taken."""
        on_disk = any(stored.store.on_disk for stored in self.inputs.values())
        return on_disk or self.count * self.example_bytes > storage.MOST_BYTES_IN_MEMORY

    @property
    def arrays(self) -> Mapping[str, Array]:
        """All of them at once, in memory."""
        return self.take(np.arange(self.count))

    def narrowed(self, names: Iterable[str], computed: Mapping[str, storage.Store]) -> Rows:
        """The same examples with only these inputs, and with values computed for each."""
        added = {n: Stored(s, s.dtype, np.array(0), computed=True) for n, s in computed.items()}
        return replace(self, inputs={name: self.inputs[name] for name in names} | added)

    def sample(self, most: int) -> Rows:
        """Evenly spaced examples, since a file is often sorted by class."""
        chosen = np.linspace(0, self.count - 1, min(most, self.count)).round().astype(int)
        return self.subset(chosen)

    def subset(self, chosen: Array) -> Rows:
        if self.starts is None:
            return replace(self, sequence=self.sequence[chosen])
        return replace(self, starts=self.starts[chosen])

    def take(self, examples: Array, names: Iterable[str] | None = None) -> dict[str, Array]:
        """These examples in this order, each input as `[len(examples), *shape]`."""
        firsts = examples if self.starts is None else self.starts[examples]
        taken = {}
        for name in self.inputs if names is None else names:
            stored = self.inputs[name]
            places = np.add.outer(firsts, stored.offsets).ravel()
            values = stored.store.take(examples if stored.computed else self.sequence[places])
            taken[name] = values.reshape(len(firsts), *stored.shape).astype(
                stored.dtype, copy=False
            )
        return taken

    def batches(self, size: int) -> Iterator[Mapping[str, Array]]:
        for start in range(0, self.count, size):
            yield self.take(np.arange(start, min(start + size, self.count)))
