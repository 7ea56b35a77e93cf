"""`--stop-hopeless`: how far behind the finished trials a trial's validation may fall."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

_FEWEST_CURVES = 3
_GRACE = 0.25  # of the epochs that the finished trials took

Curve = Sequence[tuple[float, float]]  # epochs and costs, where lower is better


@dataclass(frozen=True)
class Cutoff:
    """A job carries it to the worker, so the step at which a trial stops owes nothing to timing."""

    metric: str
    sign: int  # -1 if higher is better
    finished: Sequence[Curve] = ()

    def curve(self, history: Sequence[Mapping[str, float]]) -> Curve:
        return [(row["epoch"], self.sign * row.get(self.metric, math.nan)) for row in history]

    def is_hopeless(self, history: Sequence[Mapping[str, float]]) -> bool:
        """Whether it is further behind their median than that is behind their best."""
        epoch = history[-1]["epoch"]
        others = [cost for curve in self.finished if (cost := _best(curve, epoch)) < math.inf]
        if len(others) < _FEWEST_CURVES:
            return False
        if epoch < _GRACE * statistics.median(curve[-1][0] for curve in self.finished):
            return False
        median = statistics.median(others)
        return _best(self.curve(history), epoch) - median > median - min(others)


def _best(curve: Curve, epoch: float) -> float:
    costs = (cost for at, cost in curve if at <= epoch and math.isfinite(cost))
    return min(costs, default=math.inf)
