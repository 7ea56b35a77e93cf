"""`grad` in a stage with `stop_gradient`, which limits what is learnt and never changes a value."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, TypeAlias

import tensorflow as tf

_ByStop: TypeAlias = dict[int, tf.Tensor]  # gradients, by the number of the stop


@dataclass
class Stops:
    """The tensors that one forward pass has stopped, each before and after."""

    _pairs: list[tuple[tf.Tensor, tf.Tensor]] = field(default_factory=list)

    def stop(self, tensor: tf.Tensor) -> tf.Tensor:
        stopped = tf.stop_gradient(tensor)
        if tensor.dtype.is_floating:
            self._pairs.append((tensor, stopped))
        return stopped

    def gradient(self, top: tf.Tensor, source: Any) -> tf.Tensor | None:
        """The derivative as if nothing were stopped, or None if the two are not connected.

        Training learns nothing behind a stop from it: a stopped tensor's slope is as constant as
        its value.
        """
        direct, arrived = self._backward(top, None, source, len(self._pairs))
        if (product := self._past_the_stops(arrived, source)) is None:
            return direct
        # Of the product of a slope and what arrived, this leaves only the second to be trained.
        by_slope = self._past_the_stops({i: self.stop(g) for i, g in arrived.items()}, source)
        return _sum(direct, product - by_slope + self.stop(by_slope))

    def _past_the_stops(self, arrived: _ByStop, source: Any) -> tf.Tensor | None:
        """Carries the gradients on to the source, from the latest stop to the earliest."""
        waiting, total = dict(arrived), None
        while waiting:
            last = max(waiting)
            direct, further = self._backward(self._pairs[last][0], waiting.pop(last), source, last)
            waiting |= {index: _sum(waiting.get(index), g) for index, g in further.items()}
            total = _sum(total, direct)
        return total

    def _backward(
        self, top: tf.Tensor, upstream: tf.Tensor | None, source: Any, stops: int
    ) -> tuple[tf.Tensor | None, _ByStop]:
        """What reaches the source past no stop, and what ends at each of the first `stops`."""
        ends = [source, *(after for _, after in self._pairs[:stops])]
        found = tf.gradients(top, ends, upstream)
        direct, *rest = (None if each is None else tf.convert_to_tensor(each) for each in found)
        return direct, {index: each for index, each in enumerate(rest) if each is not None}


def _sum(first: tf.Tensor | None, second: tf.Tensor | None) -> tf.Tensor | None:
    return first if second is None else second if first is None else first + second
