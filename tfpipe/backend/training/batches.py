"""Which rows each step trains on: a pure function of the step, so a stage can go on from any."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import numpy.typing as npt

from tfpipe.seeds import derive, permutation

BatchIndices = npt.NDArray[np.int32]  # [steps, batch size]: the row numbers of consecutive steps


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

    def order(self, epoch: int) -> BatchIndices:
        key = derive(self.root, "shuffle", self.stage, epoch) if self.shuffle else None
        return _order(key, self.rows)

    def indices(self, step: int, most: int) -> BatchIndices:
        """Up to `most` steps from `step` on, all of one size: a short batch comes alone."""
        if self.is_whole:
            return np.zeros((most, 0), np.int32)
        epoch, done = divmod(step, self.per_epoch)
        full = self.rows // self.size
        if done == full:
            return self._rows(epoch, 1)[None, full * self.size :]
        count = most if full == self.per_epoch else min(most, full - done)
        rows = self._rows(epoch, -(-(done + count) // self.per_epoch))
        return rows[done * self.size : (done + count) * self.size].reshape(count, self.size)

    def _rows(self, first_epoch: int, epochs: int) -> BatchIndices:
        orders = [self.order(first_epoch + offset) for offset in range(epochs)]
        return orders[0] if epochs == 1 else np.concatenate(orders)


@lru_cache(maxsize=1)  # an epoch is asked for once for each call of the loop
def _order(key: int | None, rows: int) -> BatchIndices:
    return (np.arange(rows) if key is None else permutation(key, rows)).astype(np.int32)
