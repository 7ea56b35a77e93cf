"""Moves max pooling before the bias and the ReLU that precede it, in the gradient too.

Neither changes which value of a window is the largest, and after pooling they have a fraction of
the work.
"""

from __future__ import annotations

from typing import Any

from tfpipe.backend.compat.tf_kernels import copy_op
from tfpipe.backend.kernels.traced_ops import TracedOps


def pool_first(traced: TracedOps) -> None:
    for op in traced.ops():
        if op.type == "MaxPool" and _is_within_channels(op):
            _before_bias(_before_relu(op, traced), traced)


def _before_relu(pool: Any, traced: TracedOps) -> Any:
    """Gives the pooling op that there is afterwards."""
    relu = pool.inputs[0].op
    if relu.type != "Relu" or not (gradient := _gradient(pool, traced)):
        return pool
    relu_gradient = _only(traced.consumers(gradient), "ReluGrad")
    if set(traced.consumers(relu)) != {pool, gradient, relu_gradient}:
        return pool
    [images] = relu.inputs
    if not _nans_reach_a_variable(images.op):
        return pool
    [pooled] = copy_op(pool, [images]).outputs
    [result] = copy_op(relu, [pooled]).outputs
    [upstream] = copy_op(relu_gradient, [gradient.inputs[2], result]).outputs
    traced.replace(relu_gradient, copy_op(gradient, [images, pooled, upstream]).outputs[0])
    traced.replace(pool, result)
    traced.drop(relu, gradient)
    return pooled.op


def _nans_reach_a_variable(source: Any) -> bool:
    """Pooling gives the lowest float for a window of NaNs, and a ReLU after it would hide that."""
    while source.type in ("BiasAdd", "MaxPool"):
        source = source.inputs[0].op
    if source.type in ("Conv2D", "DepthwiseConv2dNative"):
        readers = source.inputs[0].consumers()
        return any(op.type == f"{source.type}BackpropFilter" for op in readers)
    return source.type == "FusedBatchNormV3" and source.get_attr("is_training")


def _before_bias(pool: Any, traced: TracedOps) -> None:
    add = pool.inputs[0].op
    if add.type != "BiasAdd" or not (gradient := _gradient(pool, traced)):
        return
    if set(traced.consumers(add)) != {pool, gradient} or not _is_channels_last(add):
        return
    (images, bias), upstream = add.inputs, gradient.inputs[2]
    [pooled] = copy_op(pool, [images]).outputs
    for each in traced.consumers(gradient):
        if each.type == "BiasAddGrad" and _is_channels_last(each):
            traced.replace(each, copy_op(each, [upstream]).outputs[0])
    traced.replace(gradient, copy_op(gradient, [images, pooled, upstream]).outputs[0])
    traced.replace(pool, copy_op(add, [pooled, bias]).outputs[0])
    traced.drop(add)


def _gradient(pool: Any, traced: TracedOps) -> Any:
    return _only(gradients_of(pool, traced), "MaxPoolGrad")


def gradients_of(pool: Any, traced: TracedOps) -> list[Any]:
    """A second pooling's gradient also reads the first one's result, but as its input."""
    gradients = (op for op in traced.consumers(pool) if op.type == "MaxPoolGrad")
    return [op for op in gradients if op.inputs[1] is pool.outputs[0]]


def _only(ops: list[Any], op_type: str) -> Any:
    return ops[0] if [op.type for op in ops] == [op_type] else None


def _is_within_channels(pool: Any) -> bool:
    is_padded = pool.get_attr("padding") == b"EXPLICIT"  # so a window may hold padding alone
    return _is_channels_last(pool) and pool.get_attr("ksize")[3] == 1 and not is_padded


def _is_channels_last(op: Any) -> bool:
    return op.get_attr("data_format") == b"NHWC"
