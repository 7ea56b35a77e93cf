"""The random generators of TensorFlow and Keras, and op determinism."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf
from keras.src.backend.common import global_state
from keras.src.random.seed_generator import global_seed_generator
from tensorflow.python.eager import context
from tensorflow.python.framework.config import disable_op_determinism, is_op_determinism_enabled
from tensorflow.python.ops import random_ops_util

from tfpipe.backend.compat.keras_layers import all_layers
from tfpipe.backend.compat.tracing import outside_the_trace

__all__ = ["disable_op_determinism", "global_seed_generator", "is_op_determinism_enabled"]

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


def adopt_seed_generator(generator: Any) -> None:
    """Keras keeps one for each thread, and a new one would be a new variable in every replica."""
    global_state.set_global_attribute(_KERAS_GENERATOR, generator)


def _generators(layer: Any) -> list[Any]:
    with outside_the_trace():
        shared = global_seed_generator()
    layers = [] if layer is None else all_layers(layer)
    return [shared, *(generator for inner in layers for generator in inner._seed_generators)]


@contextmanager
def seeds_from(next_seed: Callable[[], tf.Tensor], layer: Any = None) -> Iterator[None]:
    """In the block, the layer and unseeded `keras.random` calls take seeds from `next_seed`."""
    generators = _generators(layer)
    for generator in generators:
        generator.next = lambda ordered=True: next_seed()
    try:
        yield
    finally:
        for generator in generators:
            vars(generator).pop("next", None)


@contextmanager
def preserving_call_state(layer: Any) -> Iterator[None]:
    """Restores the layer's seed sources and losses, which other replicas' calls overwrite."""
    seed_sources = [(generator, generator.next) for generator in _generators(layer)]
    losses = [(inner, list(inner._losses)) for inner in all_layers(layer)]
    yield
    for generator, next_seed in seed_sources:
        generator.next = next_seed
    for inner, added in losses:
        inner._losses[:] = added


def philox_key_and_counter(seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """As TensorFlow's kernels derive them from a stateless op's seed."""
    return random_ops_util._philox_scramble_seed(seed)


def restart_random_ops() -> None:
    """A seeded random op keeps its place in its sequence in its kernel, so drop the kernels."""
    context.context().clear_kernel_cache()
