"""Corrects the faults of Keras 3.15 that a spec can meet without naming the faulty part.

Those that a spec names are reported at its line, by `spec/keras/releases.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import keras
import tensorflow as tf
from keras.src import backend


@contextmanager
def corrected() -> Iterator[None]:
    with ExitStack() as undo:
        if keras.__version__.startswith("3.15."):
            for owner, name, correct in (
                (backend.numpy, "add", _broadcasting),
                (keras.Layer, "_open_name_scope", _unnumbered),
            ):
                undo.enter_context(patch.object(owner, name, correct(getattr(owner, name))))
        yield


def _broadcasting(usual: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Keras takes any operand with one long axis for a bias, and may add it along another axis."""

    def add(x1: Any, x2: Any) -> Any:
        if isinstance(x1, int | float) or isinstance(x2, int | float):
            return usual(x1, x2)
        x1, x2 = backend.convert_to_tensor(x1), backend.convert_to_tensor(x2)
        if not (isinstance(x1, tf.Tensor) and isinstance(x2, tf.Tensor)) or _is_bias(x2, x1):
            return usual(x1, x2)
        dtype = backend.result_type(x1.dtype, x2.dtype)
        return tf.add(backend.convert_to_tensor(x1, dtype), backend.convert_to_tensor(x2, dtype))

    return add


def _is_bias(bias: tf.Tensor, inputs: tf.Tensor) -> bool:
    fits = 0 < (bias.shape.rank or 0) <= (inputs.shape.rank or 0)
    return fits and bias.shape.num_elements() == bias.shape[-1] == inputs.shape[-1]


def _unnumbered(usual: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Keras opens a layer's scope twice in a call, so the ops of `dense` would be in `dense_1`."""

    def open_name_scope(layer: Any) -> Any:
        scope = usual(layer)
        # The closing slash makes it absolute, and keeps TensorFlow from numbering it.
        path = f"{tf.get_current_name_scope()}/{layer.name}/".lstrip("/")
        scope._tf_name_scope = tf.name_scope(path)
        return scope

    return open_name_scope
