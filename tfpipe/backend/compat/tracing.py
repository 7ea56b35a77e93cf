"""The graphs that `tf.function` traces: their ops, their inner graphs and their calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_callbacks
from tensorflow.python.framework.func_graph import FuncGraph
from tensorflow.python.framework.function_def_to_graph import function_def_to_graph


@contextmanager
def outside_the_trace() -> Iterator[None]:
    """Runs the block eagerly, and hides its new variables from `tf.function`.

    If it saw them, it would trace the whole function a second time.
    """
    graph = tf.compat.v1.get_default_graph()
    creators, graph._variable_creator_stack = graph._variable_creator_stack, []
    try:
        with tf.init_scope():
            yield
    finally:
        graph._variable_creator_stack = creators


def inner_graphs(op: Any) -> list[Any]:
    """The bodies of a loop, a conditional or a call."""
    called = (attribute.func.name for attribute in op.node_def.attr.values())
    functions = (op.graph._get_function(name) for name in called if name)
    return [_graph_of(function, op.graph) for function in functions if function]


def all_ops(graph: Any) -> Iterator[Any]:
    """Those of its inner graphs too."""
    for op in graph.get_operations():
        yield op
        for inner in inner_graphs(op):
            yield from all_ops(inner)


def _graph_of(function: Any, outer: Any) -> Any:
    if hasattr(function, "graph"):
        return function.graph
    with outer.as_default():  # TensorFlow 1's kind, as in the CTC loss, keeps only its definition
        return function_def_to_graph(function.definition)


@contextmanager
def on_each_op(visit: Callable[[Any], Sequence[tf.Tensor] | None]) -> Iterator[None]:
    """Shows `visit` each op that is traced in the block, by replicas too, but for its own.

    If it returns tensors, the op's caller gets them in place of the op's outputs.
    """

    def callback(*call: Any, op_name: str | None = None, graph: Any = None) -> Any:
        *_, outputs = call
        if not isinstance(graph, FuncGraph):  # eager, or a function of TensorFlow 1's kind
            return outputs
        op = outputs[0].op if outputs else graph.get_operation_by_name(op_name)
        return list(visit(op) or outputs)  # as without a callback: `tf.split` gives a list

    op_callbacks.add_op_callback(callback)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(callback)


def is_in_gradient_body(op: Any) -> bool:
    """Whether the op lies within the gradient of a loop or of a conditional."""
    graph = op.graph
    while isinstance(graph, FuncGraph) and not hasattr(graph, "_forward_graph"):
        graph = graph.outer_graph
    return isinstance(graph, FuncGraph)


def set_flag(op: Any, name: str) -> None:
    """Gives the op an attribute, which stays with it when TensorFlow copies its graph."""
    op._set_attr(name, tf.compat.v1.AttrValue(b=True))


def set_device(op: Any, device: str) -> None:
    op._set_device(device)


def flagging_ops(name: str) -> AbstractContextManager[None]:
    """Gives that attribute to each op made in the block."""
    return tf.compat.v1.get_default_graph()._attr_scope({name: tf.compat.v1.AttrValue(b=True)})


def call_flat(function: Any, tensors: list[tf.Tensor]) -> Any:
    """Calls a ConcreteFunction without matching the arguments to its signature, which is slow."""
    return function._call_flat(tensors, function.captured_inputs)
