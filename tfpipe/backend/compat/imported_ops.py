"""Imports a GraphDef into a trace, so that its functions run and a gradient tape sees its ops."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import tensorflow as tf
from tensorflow.python.eager import context, record
from tensorflow.python.framework import ops

Backward = Callable[[tf.Tensor, list[tf.Tensor], tf.Tensor], list[tf.Tensor | None]]


def import_ops(
    graph: tf.compat.v1.GraphDef, fed: Mapping[str, tf.Tensor], result: str
) -> tf.Tensor:
    """The graph's functions must be named after their content: the process keeps them by name."""
    [tensor] = tf.import_graph_def(graph, dict(fed), [result], name="imported")
    for definition in graph.library.function:
        name = definition.signature.name
        if not context.context().has_function(name):
            context.context().add_function_def(definition)
        function = tensor.graph._get_function(name)
        if not hasattr(function, "cached_definition"):  # where the gradient of a loop looks
            function.cached_definition = definition
    return tensor


def has_gradient(name: str) -> bool:
    return name in ops.gradient_registry.list()


def recorded(
    compute: Callable[[list[tf.Tensor]], tf.Tensor],
    operands: Sequence[tf.Tensor],
    backward: Backward,
) -> tf.Tensor:
    """Records `compute` on the tape as one op, since a tape does not see ops that are imported.

    `backward` takes the result, the operands that the tape watches, and the result's gradient.
    """
    own = [tf.identity(operand) for operand in operands]
    watched = [each for each in own if record.should_record_backprop([each])]
    with record.stop_recording():
        result = compute(own)
    if watched and result.dtype.is_floating:
        record.record_operation(
            "ImportedOps", [result], watched, lambda upstream: backward(result, watched, upstream)
        )
    return result
