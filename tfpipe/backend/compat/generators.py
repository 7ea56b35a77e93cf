"""The global seeds of TensorFlow and Keras, which have no public way to be read."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf
from keras.src.backend.common import global_state
from tensorflow.python.eager import context

_KERAS_GENERATOR = "global_seed_generator"


@contextmanager
def own_global_seeds() -> Iterator[None]:
    """After the block, unseeded `tf.random` and `keras.random` calls go on where they were."""
    eager = context.context()
    seed, op_seeds = eager._seed, getattr(eager, "_rng", None)
    generator = global_state.get_global_attribute(_KERAS_GENERATOR)
    global_state.set_global_attribute(_KERAS_GENERATOR, None)  # Keras makes one when it is asked
    try:
        yield
    finally:
        global_state.set_global_attribute(_KERAS_GENERATOR, generator)
        tf.random.set_seed(seed)
        eager._rng = op_seeds or eager._rng
