"""`--stop-hopeless`: how far behind the finished trials a trial's validation may fall."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

_FEWEST_CURVES = 3
_GRACE = 0.25  # of the epochs that the finished trials took
_RECENT = 0.25  # of a trial's epochs so far: those that tell its pace

Curve = Sequence[tuple[float, float]]  # epochs and costs, where lower is better


@dataclass(frozen=True)
class Cutoff:
    """A job carries it to the worker, so the step at which a trial stops owes nothing to timing."""

    metric: str
    sign: int  # -1 if higher is better
    finished: Sequence[Curve] = ()

    def curve(self, history: Sequence[Mapping[str, float]]) -> Curve:
        return [(row["epoch"], self.sign * row.get(self.metric, math.nan)) for row in history]

    def is_hopeless(self, history: Sequence[Mapping[str, float]], steps: int) -> bool:
        """Whether it is far behind, and too slow to catch up by the last of its `steps`."""
        own, last = self.curve(history), history[-1]
        epochs = last["epoch"] * steps / last["step"]
        return self._is_far_behind(own) and not self._may_catch_up(own, epochs)

    def _is_far_behind(self, own: Curve) -> bool:
        """Whether it is further behind their median than that is behind their best."""
        epoch = own[-1][0]
        others = [cost for curve in self.finished if (cost := _best(curve, epoch)) < math.inf]
        if len(others) < _FEWEST_CURVES:
            return False
        if epoch < _GRACE * statistics.median(curve[-1][0] for curve in self.finished):
            return False
        median = statistics.median(others)
        return _best(own, epoch) - median > median - min(others)

    def _may_catch_up(self, own: Curve, epochs: float) -> bool:
        """Whether its recent pace would take it to their best: generous, as curves flatten."""
        epoch = own[-1][0]
        if (now := _best(own, epoch)) == math.inf:
            return False
        since = max((at for at, _ in own if at <= (1 - _RECENT) * epoch), default=0)
        pace = (_best(own, since) - now) / (epoch - since)  # infinite until it can be measured
        return now - pace * (epochs - epoch) <= min(_best(each, math.inf) for each in self.finished)


def _best(curve: Curve, epoch: float) -> float:
    costs = (cost for at, cost in curve if at <= epoch and math.isfinite(cost))
    return min(costs, default=math.inf)
