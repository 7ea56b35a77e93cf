"""Random streams, each a pure function of a root seed, a name and the step.

No stream has state, so none can be disturbed by another node, and none needs saving to resume.
"""

from __future__ import annotations

import copy
import itertools
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfpipe.seeds import derive

SeedSource: TypeAlias = Callable[[], tf.Tensor]  # each call gives the seed of one stateless draw


@dataclass(frozen=True)
class RngContext:
    """When a graph is run: the stage and its step, an int32 tensor."""

    stage: str
    step: Any = 0
    exported: bool = False  # an export has no step: it draws anew on each call
    replica: int = 0  # the first draws as a single device does

    def seed_source(self, root: int, node: str) -> SeedSource:
        counter = itertools.count()
        if self.replica:
            root = derive(root, "replica", self.replica)

        def draw() -> tf.Tensor:
            key = derive(root, "draw", self.stage, node, next(counter))
            halves = [key >> 33, key % 2**31]
            if self.exported:
                with tf.name_scope("fresh_seed"):
                    return tf.random.uniform([2], maxval=2**31 - 1, dtype=tf.int32, seed=halves[0])
            return tf.stack([halves[0], tf.bitwise.bitwise_xor(halves[1], self.step)])

        return draw


BUILD = RngContext("build")


def seeded(initializer: Any, root: int, variable: str) -> Any | None:
    """The initializer on this variable's own stream; None if it draws nothing."""
    if not hasattr(initializer, "seed"):
        return None
    own_seed = initializer.get_config().get("seed")
    initializer = copy.copy(initializer)
    initializer.seed = derive(root if own_seed is None else own_seed, "initial", variable) >> 33
    return initializer


def seed_globals(root: int, *name: str) -> None:
    """For code that draws from Python's, NumPy's or TensorFlow's global generator."""
    seed = derive(root, "globals", *name) >> 33
    random.seed(seed)
    np.random.seed(seed)
    tf.random.set_seed(seed)
