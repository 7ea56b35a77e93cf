"""Loss scaling, for `mixed_float16`."""

from __future__ import annotations

from collections.abc import Callable

import tensorflow as tf

from tfpipe.backend.core.values import Gradients

INITIAL_SCALE = 2.0**15
STEPS_BEFORE_DOUBLING = 2000


class LossScale:
    """Keeps small float16 gradients from rounding to zero, as Keras's LossScaleOptimizer does."""

    def __init__(self) -> None:
        self.factor = tf.Variable(INITIAL_SCALE, dtype=tf.float32, trainable=False)
        self._good_steps = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.state = [self.factor, self._good_steps]

    def apply_gradients(self, scaled: Gradients, update: Callable[[Gradients], None]) -> None:
        """An overflow skips the update and halves the scale.

        At a scale of 1 the scaling is not the cause, so the update is applied and fails the stage.
        """
        factor = self.factor.read_value()
        gradients = {
            n: tf.convert_to_tensor(g) / tf.cast(factor, g.dtype) for n, g in scaled.items()
        }
        finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(g)) for g in gradients.values()])
        tf.cond(finite | (factor <= 1), lambda: update(gradients), lambda: None)
        good = (self._good_steps + 1) * tf.cast(finite, tf.int64)
        doubles = good == STEPS_BEFORE_DOUBLING
        self.factor.assign(tf.where(finite, tf.where(doubles, 2 * factor, factor), factor / 2))
        self._good_steps.assign(tf.where(doubles, tf.zeros_like(good), good))
