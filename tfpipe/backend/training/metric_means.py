"""Means of what the steps report, over periods of a fixed number of steps."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

Numbers = npt.NDArray[np.float64]


@dataclass(frozen=True)
class MetricMeans:
    period: int
    accumulates: npt.NDArray[np.bool_]  # a Keras metric does, so its latest value is its mean
    sums: Numbers  # over the current period; the last is its rows
    latest: Numbers

    @classmethod
    def empty(cls, period: int, accumulates: list[bool]) -> MetricMeans:
        size = len(accumulates)
        return cls(period, np.array(accumulates), np.zeros(size + 1), np.zeros(size))

    @property
    def means(self) -> list[float]:
        return np.where(self.accumulates, self.latest, self.sums[:-1] / self.sums[-1]).tolist()

    def after(self, log: Numbers, rows: int, done: int) -> MetricMeans:
        """`log` has a line for each step up to `done`, and each took so many rows."""
        in_period = (done - 1) % self.period + 1
        before = self.sums if in_period > len(log) else np.zeros_like(self.sums)
        weighted = np.pad(log[-in_period:], [(0, 0), (0, 1)], constant_values=1) * rows
        # Summed one after another, so the grouping into calls cannot change the last bits.
        sums = np.vstack([before, weighted]).cumsum(axis=0)[-1]
        return MetricMeans(self.period, self.accumulates, sums, log[-1])
