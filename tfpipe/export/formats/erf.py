"""Decomposes the error function, and so GELU, into ops that the converters support."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import tensorflow as tf

from tfpipe.backend.graphdef.model import Model

Decompositions = Mapping[str, Callable[[tf.Tensor], tf.Tensor]]

# Abramowitz and Stegun, formula 7.1.26, which is within 1.5e-7.
_RATE = 0.3275911
_COEFFICIENTS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


def _erf(x: tf.Tensor) -> tf.Tensor:
    t = 1 / (1 + _RATE * tf.abs(x))
    tail = t * tf.math.polyval(list(_COEFFICIENTS), t) * tf.exp(-x * x)
    return tf.where(x < 0, tail - 1, 1 - tail)


FOR_TFLITE: Decompositions = {"Erf": _erf, "Erfc": lambda x: 1 - _erf(x)}
FOR_ONNX: Decompositions = {"Erfc": lambda x: 1 - tf.math.erf(x)}


def decompose(model: Model, decompositions: Decompositions) -> Model:
    graph = model.copy_of_graph()
    for node in [node for node in graph.node if node.op in decompositions]:
        with tf.Graph().as_default() as expansion, tf.name_scope(f"{node.name}/spelt/"):
            x = tf.compat.v1.placeholder(node.attr["T"].type)
            result = decompositions[node.op](x)
        operand, *steps = expansion.as_graph_def().node
        for step in steps:
            step.input[:] = [node.input[0] if name == operand.name else name for name in step.input]
        graph.node.extend(steps)
        node.op, node.input[0] = "Identity", result.name
    return model.with_graph(graph)
