"""Gives a step's convolutions, pooling and batch norms to oneDNN, where TensorFlow does not.

TF_ENABLE_ONEDNN_OPTS=1 would do that too, but only before TensorFlow is imported. A spec would then
give other bytes from a notebook than from the command.
"""

from __future__ import annotations

import os
import platform
from typing import Any

import tensorflow as tf

from tfpipe.backend.compat import tf_kernels
from tfpipe.backend.kernels import runs_on_cpu_kernels
from tfpipe.backend.kernels.pooling import gradients_of
from tfpipe.backend.kernels.traced_ops import TracedOps

FEWEST_VALUES = 2**11  # of one example; below that, calling oneDNN costs more than it saves


def use_onednn(traced: TracedOps) -> None:
    if not is_wanted():
        return
    for op in traced.ops():
        if op.type.startswith("Conv2D") and _convolution_gains(op):
            tf_kernels.replace_with_onednn(op)
        elif op.type == "MaxPool" and _gains(op, op.inputs[0]) and op.get_attr("ksize")[3] == 1:
            _replace_pooling(op, traced)
        elif op.type == "FusedBatchNormV3" and op.get_attr("is_training"):
            _replace_batch_norm(op)


def is_wanted() -> bool:
    return (
        "TF_ENABLE_ONEDNN_OPTS" not in os.environ
        and platform.machine() == "x86_64"
        and runs_on_cpu_kernels()
        and tf_kernels.onednn_is_idle()
    )


def _replace_pooling(op: Any, traced: TracedOps) -> None:
    """oneDNN notes where each maximum was, so that the gradient need not search again."""
    if gradients := gradients_of(op, traced):
        _, workspace = tf_kernels.replace_with_onednn(op, workspace_enabled=True).outputs
        for gradient in gradients:
            tf_kernels.replace_with_onednn(gradient, [workspace], workspace_enabled=True)


def _replace_batch_norm(op: Any) -> None:
    """With its gradient or not at all, as the two share statistics in a form of their own."""
    gradients = [c for c in op.outputs[3].consumers() if c.type == "FusedBatchNormGradV3"]
    is_usual = op.get_attr("T") == tf.float32 and op.get_attr("data_format") == b"NHWC"
    if gradients and is_usual and _values(op.inputs[0]) >= FEWEST_VALUES:
        for each in (op, *gradients):
            tf_kernels.replace_with_onednn(each)


def _convolution_gains(op: Any) -> bool:
    if op.type == "Conv2DBackpropInput":
        (_, kernel, result), [image] = op.inputs, op.outputs
    elif op.type == "Conv2DBackpropFilter":
        (image, _, result), [kernel] = op.inputs, op.outputs
    else:
        (image, kernel), [result] = op.inputs, op.outputs
    if not (_gains(op, result) and _values(image) and kernel.shape.is_fully_defined()):
        return False
    height, width, channels, _ = kernel.shape
    # A 1x1 or a one-dimensional kernel gained nothing, and oneDNN's op knows no groups.
    return min(height, width) > 1 and channels == image.shape[3]


def _gains(op: Any, images: tf.Tensor) -> bool:
    return (
        op.get_attr("T") == tf.float32
        and op.get_attr("data_format") == b"NHWC"
        and op.get_attr("padding") != b"EXPLICIT"
        and _values(images) >= FEWEST_VALUES
    )


def _values(images: tf.Tensor) -> int:
    """Of one example, or 0 if their number varies: oneDNN compiles a kernel for each shape."""
    return images.shape[1:].num_elements() or 0
