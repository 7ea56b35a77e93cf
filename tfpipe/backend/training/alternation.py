"""A step made of turns, each with its own loss, optimizer and exclusions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import tensorflow as tf

from tfpipe.backend.training.step import Batch, Step


class Alternation:
    """Stands in for a `Step`. Every turn takes the same batch, and sees the last turn's weights."""

    def __init__(self, turns: Sequence[Step]) -> None:
        self.turns = turns
        # What a turn last reported, for the steps that it sits out.
        self._latest = [
            tf.Variable(tf.zeros(len(turn.plan.reported), tf.float64)) for turn in turns
        ]

    def __call__(self, batch: Batch, step: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        taken = zip(self.turns, self._latest, strict=True)
        return tf.concat([_take(turn, latest, batch, step, rows) for turn, latest in taken], 0)

    @property
    def state(self) -> list[Any]:
        return [*self._latest, *(variable for turn in self.turns for variable in turn.state)]

    def learning_rate(self) -> float:
        return self.turns[0].learning_rate()

    def scale_rates(self, scale: float) -> None:
        for turn in self.turns:
            turn.scale_rates(scale)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        with ExitStack() as stack:
            for turn in self.turns:
                stack.enter_context(turn.averaged())
            yield

    def finish(self) -> None:
        for turn in self.turns:
            turn.finish()


def _take(
    turn: Step, latest: tf.Variable, batch: Batch, step: tf.Tensor, rows: tf.Tensor
) -> tf.Tensor:
    if (every := turn.plan.stage.every) == 1:
        return turn(batch, step, rows)
    return tf.cond(
        step % every == 0,
        lambda: latest.assign(turn(batch, step, rows)).read_value(),
        latest.read_value,
    )
