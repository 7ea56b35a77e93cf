"""Finds where a step first produces a number that is not finite."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tfpipe.backend.core.values import Value, tensors_in
from tfpipe.backend.training.step import Step
from tfpipe.graph.nodes import Node


@dataclass(frozen=True)
class Culprit:
    node: Node
    in_gradient: bool  # its value is finite, but its derivative is not


def find_culprit(turn: Step, batch: Mapping[str, tf.Tensor], step: int) -> Culprit | None:
    """From the weights before the step. None if the loss and its gradients are finite."""
    graph, mode, loss = turn.model.graph, turn.partition.mode, turn.plan.loss
    factors = [loss, *filter(None, [turn.plan.extras.get("sample_weight")])]
    order = graph.ancestors(factors, mode)
    trained = defaultdict(list)
    for name in turn.partition.trained:
        trained[turn.model.info[name].node].append(turn.model.variables[name].value)

    def trace_checks() -> tuple[dict[str, tf.Tensor], dict[str, tf.Tensor]]:
        forward = turn.forward(batch, tf.constant(step), writes_state=False)
        total = tf.reduce_mean(forward.number(loss))
        forward.compute(factors)
        values = {name: _floats(forward.values.get(name)) for name in order}
        arriving = tf.nest.pack_sequence_as(values, tf.gradients(total, tf.nest.flatten(values)))
        breaks_gradient = {}  # for each node between the loss and a trained variable
        for name in order:
            below = [
                t
                for other in graph.reads(name, mode)
                if other in breaks_gradient
                for t in values[other]
            ]
            if below or trained[graph.nodes[name].origin]:
                sources = below + trained[graph.nodes[name].origin]
                breaks_gradient[name] = _breaks_gradient(
                    values[name], arriving[name], sources, below
                )
        return {name: _is_finite(values[name]) for name in order}, breaks_gradient

    finite, breaks_gradient = tf.function(trace_checks, autograph=False)()

    def origin(name: str) -> str:
        """Walks back, so a NaN that an Impute has dealt with is not blamed."""
        while earlier := next((n for n in graph.reads(name, mode) if not finite[n]), None):
            name = earlier
        return name

    if name := next((factor for factor in factors if not finite[factor]), ""):
        return Culprit(graph.nodes[origin(name)], in_gradient=False)
    if name := next((name for name in reversed(order) if breaks_gradient.get(name, False)), ""):
        # Max pooling drops a NaN, so the loss may be finite though a node before it is not.
        first = name if finite[name] else origin(name)
        return Culprit(graph.nodes[first], in_gradient=first == name)
    return None


def _breaks_gradient(
    results: list[tf.Tensor], arriving: list[Any], sources: list[Any], below: list[tf.Tensor]
) -> tf.Tensor:
    """Whether a node is given a finite gradient, and passes on one that is not."""
    pairs = [
        (y, gradient) for y, gradient in zip(results, arriving, strict=True) if gradient is not None
    ]
    if not pairs:
        return tf.constant(False)
    ys, gradients = map(list, zip(*pairs, strict=True))
    leaving = tf.gradients(ys, sources, gradients, stop_gradients=below)
    return _is_finite(gradients) & ~_is_finite(leaving)


def _floats(value: Value) -> list[tf.Tensor]:
    return [tensor for tensor in tensors_in(value) if tensor.dtype.is_floating]


def _is_finite(tensors: list[tf.Tensor | None]) -> tf.Tensor:
    dense = (tf.convert_to_tensor(tensor) for tensor in tensors if tensor is not None)
    return tf.reduce_all([True, *(tf.reduce_all(tf.math.is_finite(tensor)) for tensor in dense)])
