"""The checks that TensorFlow's CPU kernels make of their inputs, and XLA or a GPU leaves out.

XLA clamps an index that is out of range, drops an assertion, and divides an integer by zero.
A GPU's kernel gives zeros or NaN for such an index.
"""

from __future__ import annotations

import re
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import tensorflow as tf

from tfpipe.backend.compat import tf_kernels, tracing
from tfpipe.backend.runtime.devices import uses_gpu

_INDEXING = re.compile(r"Gather|Scatter|Segment|Bincount|SparseToDense|SparseSoftmaxCrossEntropy")
_DIVISIONS = ("Div", "FloorDiv", "FloorMod", "Mod", "TruncateDiv", "TruncateMod")


def asserting_indices() -> AbstractContextManager[None]:
    """On a GPU, each lookup traced in the block gets an assertion. XLA has checks of its own."""
    is_needed = uses_gpu() and not tf_kernels.is_for_xla()
    return tracing.on_each_op(_assert_in_range) if is_needed else nullcontext()


def _assert_in_range(op: Any) -> None:
    if _INDEXING.search(op.type) and can_fail(op) and not tracing.is_in_gradient_body(op):
        with tf.name_scope(f"{op.name}/"):
            if (failed := fails(op)) is not None:
                tf.raw_ops.Assert(condition=~failed, data=["an index is outside the valid range"])


def can_fail(op: Any) -> bool:
    """Whether TensorFlow could refuse the values that the op is given, where XLA would not."""
    if op.type in ("StridedSlice", "Slice"):
        is_indexed = op.type == "Slice" or op.get_attr("shrink_axis_mask")
        return bool(is_indexed) and tf.get_static_value(op.inputs[1]) is None
    if op.type in (*_DIVISIONS, "Pow") and op.inputs[1].dtype.is_integer:
        return not _is_constant_in(op.inputs[1], 1, float("inf"))
    if op.type == "GatherV2":
        shape, axis = op.inputs[0].shape, tf.get_static_value(op.inputs[2])
        size = shape[int(axis)] if shape.rank and axis is not None else None
        return not _is_constant_in(op.inputs[1], 0, size or 0)
    return op.type in ("Assert", "CheckNumerics") or bool(_INDEXING.search(op.type))


def fails(op: Any) -> tf.Tensor | None:
    """Whether TensorFlow's kernel would raise an error, or None if there is no test for the op."""
    first, *others = op.inputs
    if op.type == "Assert":
        return ~first
    if op.type == "CheckNumerics":
        return ~tf.reduce_all(tf.math.is_finite(first))
    second = others[0]
    if op.type in _DIVISIONS:
        return tf.reduce_any(tf.equal(second, 0))
    if op.type == "Pow":
        return tf.reduce_any(second < 0)
    if op.type in ("Bincount", "DenseBincount"):
        return tf.reduce_any(first < 0)
    if op.type.startswith("UnsortedSegment"):  # it leaves out the rows of a negative segment
        return tf.reduce_any(_long(second) >= _long(others[1]))
    if op.type in ("ScatterNd", "SparseToDense"):
        shape = others[1] if op.type == "ScatterNd" else second
        return _outside(first, shape[: tf.shape(first)[-1]] if first.shape.rank > 1 else shape[0])
    if op.type.startswith(("TensorScatter", "ResourceScatterNd")) or op.type == "GatherNd":
        return _outside(second, _shape(first)[: tf.shape(second)[-1]])
    if op.type.startswith("ResourceScatter") or op.type == "Gather":
        return _outside(second, _shape(first)[0])
    match op.type:
        case "GatherV2":
            return _outside(second, _shape(first)[others[1]])
        case "ResourceGather":
            return _outside(second, _shape(first)[op.get_attr("batch_dims")])
        case "SparseSoftmaxCrossEntropyWithLogits":
            return _outside(second, _shape(first)[1])
        case "Slice":
            return _outside(second, _shape(first) - tf.maximum(_long(others[1]), 0) + 1)
        case "StridedSlice":
            return _picks_outside(op)
    return None


def _picks_outside(op: Any) -> tf.Tensor:
    """For `x[i]`, where a negative `i` counts from the end. A range is cut short without error."""
    sliced, begin = op.inputs[:2]
    picked, added, ellipsis = (
        op.get_attr(f"{name}_mask") for name in ("shrink_axis", "new_axis", "ellipsis")
    )
    items = [item for item in range(begin.shape[0]) if not added >> item & 1]
    faults = []
    for place, item in enumerate(items):
        if picked >> item & 1:
            follows_ellipsis = 0 < ellipsis < 1 << item
            size = _shape(sliced)[place - len(items) if follows_ellipsis else place]
            faults.append(_outside(_long(begin[item]) + size, 2 * size))
    return tf.reduce_any(faults)


def _outside(indices: tf.Tensor, sizes: tf.Tensor) -> tf.Tensor:
    indices = _long(indices)
    return tf.reduce_any((indices < 0) | (indices >= _long(sizes)))


def _shape(tensor: tf.Tensor) -> tf.Tensor:
    if tensor.dtype == tf.resource:
        return tf.raw_ops.VariableShape(input=tensor, out_type=tf.int64)
    return tf.shape(tensor, tf.int64)


def _long(tensor: tf.Tensor) -> tf.Tensor:
    return tf.cast(tensor, tf.int64)


def _is_constant_in(tensor: tf.Tensor, low: float, high: float) -> bool:
    values = tf.get_static_value(tensor)
    return values is not None and bool(((low <= values) & (values < high)).all())
