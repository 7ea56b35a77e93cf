"""`grad` in a stage with `stop_gradient`, which limits what is learnt and never changes a value."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, TypeAlias

import tensorflow as tf

_ByStop: TypeAlias = dict[int, tf.Tensor]  # gradients, by the index of their `stop_gradient` op


@dataclass
class StopGradients:
    """The input and the output of each `stop_gradient` op in one forward pass."""

    _pairs: list[tuple[tf.Tensor, tf.Tensor]] = field(default_factory=list)

    def stop(self, tensor: tf.Tensor) -> tf.Tensor:
        stopped = tf.stop_gradient(tensor)
        if tensor.dtype.is_floating:
            self._pairs.append((tensor, stopped))
        return stopped

    def gradient(self, top: tf.Tensor, source: Any) -> tf.Tensor | None:
        """The derivative as if nothing were stopped, or None if the two are not connected.

        No gradient flows through it to what lies behind a stop: a stopped tensor's derivative is
        a constant, as its value is.
        """
        direct, at_stops = self._backward(top, None, source, len(self._pairs))
        if (product := self._through_stops(at_stops, source)) is None:
            return direct
        # Of a stopped derivative times its upstream gradient, only the second is differentiated.
        through = self._through_stops({i: self.stop(g) for i, g in at_stops.items()}, source)
        return _sum(direct, product - through + self.stop(through))

    def _through_stops(self, at_stops: _ByStop, source: Any) -> tf.Tensor | None:
        """Carries the gradients on to the source, from the latest stop to the earliest."""
        pending, total = dict(at_stops), None
        while pending:
            last = max(pending)
            direct, further = self._backward(self._pairs[last][0], pending.pop(last), source, last)
            pending |= {index: _sum(pending.get(index), g) for index, g in further.items()}
            total = _sum(total, direct)
        return total

    def _backward(
        self, top: tf.Tensor, upstream: tf.Tensor | None, source: Any, stops: int
    ) -> tuple[tf.Tensor | None, _ByStop]:
        """The source's gradient through no stop, and those of the first `stops` stopped tensors."""
        sources = [source, *(after for _, after in self._pairs[:stops])]
        found = tf.gradients(top, sources, upstream)
        direct, *rest = (None if each is None else tf.convert_to_tensor(each) for each in found)
        return direct, {index: each for index, each in enumerate(rest) if each is not None}


def _sum(first: tf.Tensor | None, second: tf.Tensor | None) -> tf.Tensor | None:
    return first if second is None else second if first is None else first + second
