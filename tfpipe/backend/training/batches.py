"""Which rows each step trains on: a pure function of the step, so a stage can go on from any."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import numpy.typing as npt

from tfpipe.seeds import derive, permutation

Block = npt.NDArray[np.int32]  # a line of row numbers for each of some consecutive steps


@dataclass(frozen=True)
class Batches:
    rows: int
    size: int
    shuffle: bool
    root: int
    stage: str

    @property
    def per_epoch(self) -> int:
        return -(-self.rows // self.size)

    @property
    def is_whole(self) -> bool:
        """Every step takes all rows, so there are none to pick."""
        return self.size >= self.rows

    def order(self, epoch: int) -> Block:
        key = derive(self.root, "shuffle", self.stage, epoch) if self.shuffle else None
        return _order(key, self.rows)

    def block(self, step: int, most: int) -> Block:
        """Up to `most` steps from `step` on, all of one size: a short batch is a block alone."""
        if self.is_whole:
            return np.zeros((most, 0), np.int32)
        epoch, done = divmod(step, self.per_epoch)
        full = self.rows // self.size
        if done == full:
            return self._rows(epoch, 1)[None, full * self.size :]
        count = most if full == self.per_epoch else min(most, full - done)
        rows = self._rows(epoch, -(-(done + count) // self.per_epoch))
        return rows[done * self.size : (done + count) * self.size].reshape(count, self.size)

    def _rows(self, first_epoch: int, epochs: int) -> Block:
        orders = [self.order(first_epoch + offset) for offset in range(epochs)]
        return orders[0] if epochs == 1 else np.concatenate(orders)


@lru_cache(maxsize=1)  # an epoch is asked for once for each of its blocks
def _order(key: int | None, rows: int) -> Block:
    return (np.arange(rows) if key is None else permutation(key, rows)).astype(np.int32)
