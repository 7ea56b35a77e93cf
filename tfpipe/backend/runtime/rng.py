"""Seeds for stateless random ops, each a pure function of a root seed, a name and the step.

There is no RNG state, so no node can disturb another's numbers, and resuming needs none saved.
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

SeedSource: TypeAlias = Callable[[], tf.Tensor]  # each call gives the seed of one random op


@dataclass(frozen=True)
class RngContext:
    """What a forward pass's seeds depend on: the stage, and its step as an int32 tensor."""

    stage: str
    step: Any = 0
    exported: bool = False  # an export has no step: each call gets new seeds
    replica: int = 0  # the first has the seeds of a single device

    def seed_source(self, root: int, node: str) -> SeedSource:
        counter = itertools.count()
        if self.replica:
            root = derive(root, "replica", self.replica)

        def next_seed() -> tf.Tensor:
            key = derive(root, "draw", self.stage, node, next(counter))
            halves = [key >> 33, key % 2**31]
            if self.exported:
                with tf.name_scope("fresh_seed"):
                    return tf.random.uniform([2], maxval=2**31 - 1, dtype=tf.int32, seed=halves[0])
            return tf.stack([halves[0], tf.bitwise.bitwise_xor(halves[1], self.step)])

        return next_seed


BUILD = RngContext("build")


def seeded(initializer: Any, root: int, variable: str) -> Any | None:
    """The initializer with this variable's own seed; None if it is not random."""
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


def seed_source(root: int, name: str) -> None:
    """Two data sources draw different numbers, but `shuffle(seed=1)` gives both one order.

    An op's own seed is mixed with TensorFlow's global one, which the sources therefore share.
    """
    seed_globals(root, "data", name)
    tf.random.set_seed(derive(root, "globals", "data") >> 33)
    for _ in range(derive(root, "data", name) % 4096):
        tf.compat.v1.get_seed(None)  # uses up the seed of one unseeded op
