"""Reports an index out of range where Keras would wrap it, clamp it or give zeros.

A check is a lookup in `range(size)`, whose result is used in the index's place. It fails as any
other lookup does, no pass prunes it, and every export format can hold it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tfpipe.backend.compat import keras_layers
from tfpipe.backend.core.values import Value, as_tensor

NO_CLASS = -1  # TensorFlow's documented way to ask for a row of zeros, or for no segment


def as_index(value: Value) -> tf.Tensor:
    """In a type that lookups take, and that holds the size of any axis."""
    tensor = as_tensor(value, tf.float64)
    if tensor.dtype in (tf.int32, tf.int64):
        return tensor
    return tf.cast(tensor, tf.int32 if tensor.dtype.size < 4 else tf.int64)


def checked(value: Value, size: Value, ignored: int | None = None) -> tf.Tensor:
    ids = as_index(value)
    every = tf.range(tf.cast(size, ids.dtype))
    if ignored is None:
        return tf.gather(every, ids)
    skipped = tf.equal(ids, ignored)
    return tf.where(skipped, ids, tf.gather(every, tf.where(skipped, tf.zeros_like(ids), ids)))


def check_arguments(name: str, given: dict[str, Value]) -> None:
    """Puts checks on the indices among the arguments of the function `name`, in place."""

    def size(key: str, axis: int = -1) -> Value:
        return keras.ops.shape(as_tensor(given[key], tf.float32))[axis]

    match name:
        case "one_hot" | "multi_hot" if given.get("num_classes") is not None:
            key = "x" if name == "one_hot" else "inputs"
            given[key] = checked(given[key], given["num_classes"], NO_CLASS)
        case "in_top_k":
            given["targets"] = checked(given["targets"], size("predictions"))
        case "sparse_categorical_focal_crossentropy":
            classes = size("y_pred", given.get("axis", -1))
            given["y_true"] = checked(given["y_true"], classes, given.get("ignore_class"))
        case "sparse_categorical_crossentropy" if given.get("ignore_class") is not None:
            given["y_true"] = as_index(given["y_true"])  # -1 must not become a uint8
        case "ctc":
            given["y_true"] = checked(given["y_true"], size("y_pred"))
        case "segment_sum" | "segment_prod" | "segment_max" | "segment_min":
            ids = as_index(given["segment_ids"])
            count = given.get("num_segments")
            count = tf.reduce_max(ids) + 1 if count is None else count
            given["segment_ids"] = checked(ids, count, NO_CLASS)
            if not given.get("sorted"):  # Keras would count the distinct ids
                given["num_segments"] = count
        case "slice_update":
            starts = tf.unstack(as_index(given["start_indices"]))
            given["start_indices"] = tf.stack(
                [
                    checked(start, size("inputs", axis) - size("updates", axis) + 1)
                    for axis, start in enumerate(starts)
                ]
            )
        case "unravel_index":
            ids, (rows, *others) = as_index(given["indices"]), given["shape"]
            row = math.prod(others)
            given["indices"] = checked(ids // row, rows) * row + ids % row
        case "take" if as_tensor(given["indices"], tf.float32).dtype.is_integer:
            given["indices"] = as_index(given["indices"])


def check_layer(layer: Any) -> None:
    """Makes the layer, and those inside it, check the ids that they are called with."""
    for inner in keras_layers.all_layers(layer):
        if isinstance(inner, keras.layers.Embedding):
            _before_call(inner, _keep_negative)
        elif isinstance(inner, keras.layers.CategoryEncoding):
            _before_call(inner, lambda layer, ids: checked(ids, layer.num_tokens, NO_CLASS))


def _keep_negative(embedding: Any, value: tf.Tensor) -> tf.Tensor:
    """Keras adds `input_dim` to a negative id. Taken off first, the id reaches the lookup."""
    ids = tf.cast(value, tf.int32) if value.dtype.is_floating else as_index(value)
    return tf.where(ids < 0, ids - embedding.input_dim, ids)


def _before_call(layer: Any, check: Callable[[Any, tf.Tensor], tf.Tensor]) -> None:
    def wrap(call: Callable[..., Value]) -> Callable[..., Value]:
        @functools.wraps(call)
        def checking(inputs: Value, *args: Any, **kwargs: Any) -> Value:
            # In reverse, a ReversibleEmbedding takes vectors.
            are_ids = isinstance(inputs, tf.Tensor) and not kwargs.get("reverse")
            return call(check(layer, inputs) if are_ids else inputs, *args, **kwargs)

        return checking

    keras_layers.wrap_call(layer, wrap)
