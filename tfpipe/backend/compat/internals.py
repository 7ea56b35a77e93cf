"""Every use that the backend makes of Keras's and TensorFlow's private parts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.common import global_state
from keras.src.backend.common.masking import get_keras_mask, set_keras_mask
from keras.src.random.seed_generator import global_seed_generator
from tensorflow.python.framework import op_callbacks
from tensorflow.python.framework.config import disable_op_determinism, is_op_determinism_enabled
from tensorflow.python.framework.func_graph import FuncGraph
from tensorflow.python.framework.function_def_to_graph import function_def_to_graph
from tensorflow.python.ops import random_ops_util

__all__ = [
    "disable_op_determinism",
    "get_keras_mask",
    "global_seed_generator",
    "is_op_determinism_enabled",
    "set_keras_mask",
]


def sublayers(layer: Any) -> list[Any]:
    return layer._flatten_layers(include_self=False, recursive=False)


def all_layers(layer: Any) -> list[Any]:
    return layer._flatten_layers()


def own_weights(layer: Any) -> list[Any]:
    return [*layer._trainable_variables, *layer._non_trainable_variables]


def seed_generators(layer: Any) -> list[Any]:
    return [generator for inner in all_layers(layer) for generator in inner._seed_generators]


def activity_losses(layer: Any) -> list[Any]:
    """What the layer's last call added to the loss; `layer.losses` has its regularizers too."""
    return [loss for inner in all_layers(layer) for loss in inner._get_own_losses()]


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


@contextmanager
def fresh_automatic_names() -> Iterator[None]:
    """Keras numbers unnamed layers across the process; within this block it starts anew."""
    before = global_state.get_global_attribute("object_name_uids")
    global_state.set_global_attribute("object_name_uids", defaultdict(int))
    try:
        yield
    finally:
        global_state.set_global_attribute("object_name_uids", before)


@contextmanager
def recorded_initializers() -> Iterator[dict[int, Any]]:
    """The initializer of each variable made in the block, by `id`. Keras does not keep it."""
    recorded: dict[int, Any] = {}
    initialize = keras.Variable._initialize_with_initializer

    def record(variable: Any, initializer: Any) -> None:
        recorded[id(variable)] = initializer
        initialize(variable, initializer)

    keras.Variable._initialize_with_initializer = record
    try:
        yield recorded
    finally:
        keras.Variable._initialize_with_initializer = initialize


def decays(optimizer: Any, variable: Any) -> bool:
    return optimizer._use_weight_decay(variable)


def slots(optimizer: Any, variable: Any) -> list[Any]:
    """Adam's two averages for a variable, or SGD's momentum if it has any."""
    if isinstance(optimizer, keras.optimizers.Adam):
        kinds = [optimizer._momentums, optimizer._velocities]
    else:
        kinds = [optimizer.momentums] if optimizer.momentum else []
    return [kind[optimizer._get_variable_index(variable)] for kind in kinds]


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
        return visit(outputs[0].op if outputs else graph.get_operation_by_name(op_name)) or outputs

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


def flagging_ops(name: str) -> AbstractContextManager[None]:
    """Gives that attribute to each op made in the block."""
    return tf.compat.v1.get_default_graph()._attr_scope({name: tf.compat.v1.AttrValue(b=True)})


def philox_key_and_counter(seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """As TensorFlow's kernels derive them from a stateless op's seed."""
    return random_ops_util._philox_scramble_seed(seed)


def call_flat(function: Any, tensors: list[tf.Tensor]) -> Any:
    """Calls a ConcreteFunction without matching the arguments to its signature, which is slow."""
    return function._call_flat(tensors, function.captured_inputs)
