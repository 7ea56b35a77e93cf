"""Normalizes a batch of images in one kernel, where Keras makes a dozen passes over memory."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import keras
import tensorflow as tf

from tfpipe.backend.compat import tf_kernels
from tfpipe.backend.kernels import runs_on_cpu_kernels
from tfpipe.backend.kernels.onednn import FEWEST_VALUES


def fused_batch_norms() -> AbstractContextManager[None]:
    """For the layers called in the block, if they are in training mode and see the whole batch."""
    return tf_kernels.batch_norm_trained_by(_normalized) if runs_on_cpu_kernels() else nullcontext()


def _normalized(layer: Any, images: tf.Tensor) -> tf.Tensor | None:
    """Also moves the layer's statistics. None leaves the layer to Keras."""
    usual = type(layer) is keras.layers.BatchNormalization and not getattr(layer, "renorm", False)
    if not (usual and images.shape.rank == 4 and layer.axis in (-1, 3)):
        return None
    in_float32 = images.dtype == tf.float32 and layer.dtype_policy.name == "float32"
    if not in_float32 or (images.shape[1:].num_elements() or 0) < FEWEST_VALUES:
        return None
    if (channels := images.shape[3]) == 1:  # Keras then sums in pairs, and the kernel loses digits
        return None
    result = tf.raw_ops.FusedBatchNormV3(
        x=images,
        scale=layer.gamma if layer.scale else tf.ones(channels),
        offset=layer.beta if layer.center else tf.zeros(channels),
        mean=[],
        variance=[],
        epsilon=layer.epsilon,
    )
    # The kernel reports the unbiased variance, and Keras keeps the biased one.
    count = tf.cast(tf.size(images, tf.int64) // channels, tf.float32)
    variance = result.batch_variance * ((count - 1) / count)
    for moving, value in (layer.moving_mean, result.batch_mean), (layer.moving_variance, variance):
        moving.assign(moving * layer.momentum + value * (1 - layer.momentum))
    return result.y
