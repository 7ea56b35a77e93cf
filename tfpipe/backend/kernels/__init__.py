"""Faster CPU kernels that TensorFlow ships and Keras does not call, and one way around a crash."""

from __future__ import annotations

import tensorflow as tf

from tfpipe.backend.compat import tf_kernels


def runs_on_cpu_kernels() -> bool:
    """Whether the ops being traced will run neither on a GPU nor through XLA."""
    return not (tf.config.get_visible_devices("GPU") or tf_kernels.is_for_xla())
