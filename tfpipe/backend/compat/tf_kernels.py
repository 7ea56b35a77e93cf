"""The private parts of TensorFlow and Keras through which one kernel takes another's place."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import keras
import tensorflow as tf
from keras.src import backend
from tensorflow.python.framework import kernels, ops
from tensorflow.python.ops import control_flow_util
from tensorflow.python.util import _pywrap_util_port

_ONEDNN = "_MklNative"
tf_rnn: Any = import_module("keras.src.backend.tensorflow.rnn")  # in 3.15 a function has this name
_LSTM_MODULE = backend if hasattr(backend, "lstm") else backend.rnn  # Keras 3.16 moved it
_KERAS_LSTM = _LSTM_MODULE.lstm


def is_for_xla() -> bool:
    return control_flow_util.GraphOrParentsInXlaContext(tf.compat.v1.get_default_graph())


def onednn_is_idle() -> bool:
    """Whether this build has oneDNN's kernels, and does not choose them by itself."""
    registered = kernels.get_registered_kernels_for_op(f"{_ONEDNN}Conv2D").kernel
    return bool(registered) and not _pywrap_util_port.IsMklEnabled()


def replace_with_onednn(op: Any, more_inputs: Sequence[tf.Tensor] = (), **flags: bool) -> Any:
    """Adds oneDNN's version of the op, as TensorFlow's rewrite would, and rewires its consumers."""
    value = tf.compat.v1.AttrValue
    attributes = {name: value(b=flag) for name, flag in flags.items()}
    attributes["_kernel"] = value(s=b"MklNameChangeOp")
    replacement = _added(op, _ONEDNN + op.type, [*op.inputs, *more_inputs], attributes)
    replacement.outputs[0].set_shape(op.outputs[0].shape)
    for old, new in zip(op.outputs, replacement.outputs, strict=False):  # it may add a workspace
        redirect(old, new)
    return replacement


def copy_op(op: Any, inputs: Sequence[tf.Tensor]) -> Any:
    """The same op on other inputs."""
    return _added(op, op.type, inputs, {})


def redirect(old: tf.Tensor, new: tf.Tensor) -> None:
    """The ops that read `old` now read `new`."""
    for consumer in old.consumers():
        for index in [i for i, tensor in enumerate(consumer.inputs) if tensor is old]:
            consumer._update_input(index, new)


def _added(op: Any, op_type: str, inputs: Sequence[tf.Tensor], more: Mapping[str, Any]) -> Any:
    """Under the op's name, so that its time and its errors go to the same node."""
    with tf.device(op.device), tf.name_scope(f"{op.name}/"):
        return op.graph._create_op_internal(op_type, [*inputs], attrs={**op.node_def.attr, **more})


@contextmanager
def lstm_computed_by(function: Callable[..., Any]) -> Iterator[None]:
    """Keras offers each LSTM to cuDNN here, and runs its own loop on NotImplementedError."""
    _LSTM_MODULE.lstm = function
    try:
        yield
    finally:
        _LSTM_MODULE.lstm = _KERAS_LSTM  # not what it found: the blocks of replicas overlap


@contextmanager
def without_cudnn() -> Iterator[None]:
    """Keras finds no GPU for the LSTMs and GRUs called in the block, and runs its own loop."""
    usual, tf_rnn._is_gpu_available = tf_rnn._is_gpu_available, lambda: False
    try:
        yield
    finally:
        tf_rnn._is_gpu_available = usual


@contextmanager
def batch_norm_trained_by(function: Callable[[Any, tf.Tensor], Any]) -> Iterator[None]:
    """`function` takes a layer in training mode and its unmasked input. None declines them."""
    normalization = keras.layers.BatchNormalization
    usual = normalization.call

    def call(self: Any, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        result = function(self, inputs) if training and self.trainable and mask is None else None
        return usual(self, inputs, training, mask) if result is None else result

    normalization.call = call
    try:
        yield
    finally:
        normalization.call = usual


@contextmanager
def gradient_replaced(op_type: str, gradient: Callable[..., Any]) -> Iterator[None]:
    """`gradient` takes the op and the upstream gradient, and gives None to leave it to TensorFlow.

    Unlike `gradient_override_map`, it also reaches the ops of a function that was traced before.
    """
    entry = ops._gradient_registry._registry[op_type]
    usual = entry["type"]
    entry["type"] = lambda op, upstream: gradient(op, upstream) or usual(op, upstream)
    try:
        yield
    finally:
        entry["type"] = usual
