"""Makes XLA's random ops give the numbers that TensorFlow's own kernels give.

Both get the same bits from Philox, but they turn a seed into a key, and bits into numbers, in
different ways. The functions here spell out the kernels' way (`random_distributions.h`) in ops.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfpipe.backend.compat import random_state

_PHILOX = tf.random.Algorithm.PHILOX.value
_SMALLEST_UNIFORM = 1e-7  # whose logarithm the Box-Muller transform takes
_MANTISSA_BITS = {tf.bfloat16: 7, tf.float16: 10, tf.float32: 23, tf.float64: 52}


def is_random(op: Any) -> bool:
    return op.type != "StatelessRandomGetAlg" and any(
        word in op.type for word in ("Random", "TruncatedNormal", "Multinomial", "Shuffle", "Rng")
    )


def with_tf_numbers(op: Any) -> list[tf.Tensor] | None:
    """What to read in place of a random op's outputs, or None if XLA cannot match them.

    A sampler that rejects candidates, as the truncated normal does, cannot be matched: a difference
    in the last bit could make it accept another number.
    """
    if op.type == "StatelessRandomGetKeyCounter":
        return list(random_state.philox_key_and_counter(op.inputs[0]))
    if op.type not in _SAMPLERS:
        return None
    shape = op.inputs[0]
    values = tf.reshape(_SAMPLERS[op.type](op, tf.cast(tf.reduce_prod(shape), tf.int32)), shape)
    values.set_shape(op.outputs[0].shape)
    return [values]


def _words(op: Any, count: tf.Tensor) -> tf.Tensor:
    """The first 32-bit words that Philox gives for the op's key and counter."""
    return tf.raw_ops.StatelessRandomUniformFullIntV2(
        shape=[count], key=op.inputs[1], counter=op.inputs[2], alg=_PHILOX, dtype=tf.uint32
    )


def _double_words(op: Any, count: tf.Tensor, *, high_first: bool) -> tf.Tensor:
    first, second = tf.unstack(tf.cast(tf.reshape(_words(op, 2 * count), [-1, 2]), tf.uint64), 2, 1)
    high, low = (first, second) if high_first else (second, first)
    return tf.bitwise.left_shift(high, 32) | low


def _uniform(op: Any, count: tf.Tensor, dtype: tf.DType | None = None) -> tf.Tensor:
    """Random bits as the mantissa of 1.0 give a number in [1, 2)."""
    dtype = dtype or op.outputs[0].dtype
    unsigned = tf.as_dtype(f"uint{8 * dtype.size}")
    words = _double_words(op, count, high_first=True) if dtype.size == 8 else _words(op, count)
    mantissa = tf.cast(words & (2 ** _MANTISSA_BITS[dtype] - 1), unsigned)
    one = tf.ones([], dtype)
    return tf.bitcast(mantissa | tf.bitcast(one, unsigned), dtype) - one


def _normal(op: Any, count: tf.Tensor) -> tf.Tensor:
    """The Box-Muller transform, which the kernels compute in 32 bits at least."""
    dtype = op.outputs[0].dtype
    uniform = _uniform(op, count + count % 2, tf.float64 if dtype == tf.float64 else tf.float32)
    first, second = tf.unstack(tf.reshape(uniform, [-1, 2]), 2, 1)
    radius = tf.sqrt(-2 * tf.math.log(tf.maximum(first, _SMALLEST_UNIFORM)))
    angle = tf.cast(2 * math.pi * tf.cast(second, tf.float64), second.dtype)
    pairs = tf.stack([tf.sin(angle) * radius, tf.cos(angle) * radius], 1)
    return tf.cast(tf.reshape(pairs, [-1])[:count], dtype)


def _full_range_integers(op: Any, count: tf.Tensor) -> tf.Tensor:
    dtype = op.outputs[0].dtype
    words = _double_words(op, count, high_first=False) if dtype.size == 8 else _words(op, count)
    return tf.bitcast(words, dtype)


def _integers(op: Any, count: tf.Tensor) -> tf.Tensor:
    dtype = op.outputs[0].dtype
    unsigned = tf.as_dtype(f"uint{8 * dtype.size}")
    words, low, high = (
        tf.bitcast(each, unsigned) for each in (_full_range_integers(op, count), *op.inputs[4:])
    )
    return tf.bitcast(low + words % (high - low), dtype)


_SAMPLERS: dict[str, Callable[[Any, tf.Tensor], tf.Tensor]] = {
    "StatelessRandomUniformV2": _uniform,
    "StatelessRandomNormalV2": _normal,
    "StatelessRandomUniformIntV2": _integers,
    "StatelessRandomUniformFullIntV2": _full_range_integers,
}
