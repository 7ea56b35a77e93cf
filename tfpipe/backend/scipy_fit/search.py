"""What both methods share: the count of evaluations, the best point, and the ways to fail."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tfpipe.backend.scipy_fit.objective import Objective
from tfpipe.backend.training.metric_means import Numbers


class NotConverged(Exception):
    def __init__(self, why: str, hint: str) -> None:
        self.why = why
        self.hint = hint


class Search:
    """`watch` is called after each evaluation, once there is a finite one."""

    def __init__(self, objective: Objective, most: int, watch: Callable[[Search], None]) -> None:
        self.objective = objective
        self.low, self.high = objective.parameters.low, objective.parameters.high
        self.best = np.clip(objective.parameters.read(), self.low, self.high)
        self.loss = np.inf
        self.values: Numbers = np.zeros(0)  # what `Objective.evaluate` gave at `best`
        self.evaluations = 0
        self._most = most
        self._watch = watch

    def evaluate(self, vector: Numbers) -> Numbers:
        if self.evaluations == self._most:
            raise NotConverged(
                f"it used all of its {self._most:,} evaluations",
                "Start closer to the answer, or give the optimizer a higher `max_evaluations` "
                "or a looser `tolerance`.",
            )
        self.evaluations += 1
        values = self.objective.evaluate(vector)
        loss = float(values @ values if self.objective.squares else values[0])
        if loss <= self.loss and np.isfinite(loss) and np.isfinite(values).all():
            self.best, self.loss, self.values = vector.copy(), loss, values.copy()
        if np.isfinite(self.loss):
            self._watch(self)
        return values

    def begin(self) -> None:
        values = self.evaluate(self.best)
        if np.isfinite(self.loss):
            return
        if not self.objective.squares:
            what = "the gradient is" if np.isfinite(values[0]) else "the loss is"
        elif bad := np.count_nonzero(~np.isfinite(values)):
            what = f"{bad:,} of {len(values):,} residuals are"
        else:
            what = "the sum of squares is"
        raise NotConverged(
            f"{what} not finite at the starting values",
            "Start elsewhere, and look for a log, a root, a power or a division that can fail.",
        )

    def stalled(self) -> NotConverged:
        return NotConverged(
            "no step lowers the loss, though the gradient says that this is no minimum",
            "Look for a kink (abs, relu), a `stop_gradient` or the edge of a function's domain. "
            "Try other starting values, `bounds`, or units that bring the parameters near 1.",
        )
