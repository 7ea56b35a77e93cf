"""Replaces noise that can take only one value with that value.

Dropout has many spellings: `floor(1 + uniform)`, `uniform >= 0`, `1 + 0 * normal`. Instead of
listing them, this follows the bounds of each random op through the ops after it. Where they meet,
the tensor becomes a `Fill`, which `remove_neutral_ops` then takes out of the product.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfpipe.backend.graphdef.graphs import NodeDef, operands
from tfpipe.backend.graphdef.model import Model
from tfpipe.backend.graphdef.passes.editing import Body, edited

_UNIFORM = ("RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2")
_NORMAL = ("RandomStandardNormal", "StatelessRandomNormal", "StatelessRandomNormalV2")
_NORMAL_BOUND = 100  # Box-Muller on finite uniform samples stays within 10

# Each is monotonic in each operand, rounding included, so its extremes are at the corners.
_MONOTONIC: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "AddV2": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
    "Less": np.less,
    "LessEqual": np.less_equal,
    "Identity": np.asarray,
}


class Noise(NamedTuple):
    low: np.ndarray
    high: np.ndarray
    shape: str  # the tensor that holds its shape


def remove_inactive_dropout(model: Model) -> Model:
    return edited(model, _fill_in)


def constant_noise(body: Body) -> Iterator[tuple[NodeDef, Noise]]:
    """The nodes that are computed from a random op and yet can have only one value."""
    waiting = [
        (random_op, _output_bounds(random_op)) for random_op in body.with_ops([*_UNIFORM, *_NORMAL])
    ]
    while waiting:
        node, noise = waiting.pop()
        following = [(reader, _after(body, reader, node, noise)) for reader in body.consumers(node)]
        waiting.extend((reader, after) for reader, after in following if after)
        if noise.low == noise.high:
            yield node, noise


def _fill_in(body: Body) -> None:
    for node, noise in list(constant_noise(body)):
        random_op = next(
            r for r in body.with_ops([*_UNIFORM, *_NORMAL]) if r.input[0] == noise.shape
        )
        index_type = random_op.attr["Tshape" if "Tshape" in random_op.attr else "T"].type
        value = body.add_constant(f"{node.name}/value", noise.low, noise.shape)
        body.replace_op(
            node, "Fill", [noise.shape, value], tf.as_dtype(noise.low.dtype).as_datatype_enum
        )
        node.attr["index_type"].type = index_type


def _output_bounds(random_op: NodeDef) -> Noise:
    dtype = tf.as_dtype(random_op.attr["dtype"].type or tf.float32).as_numpy_dtype
    # A uniform sample is a float in [1, 2) less one, so one plus it never rounds up to two.
    highest = np.nextafter(dtype(2), dtype(0)) - dtype(1)
    low, high = (0, highest) if random_op.op in _UNIFORM else (-_NORMAL_BOUND, _NORMAL_BOUND)
    return Noise(np.array(low, dtype), np.array(high, dtype), random_op.input[0])


def _after(body: Body, reader: NodeDef, noisy: NodeDef, noise: Noise) -> Noise | None:
    """The bounds of `reader`, if it computes from the noise and scalar constants alone."""
    if reader.op == "Cast" and noise.low == noise.high:
        value = noise.low.astype(tf.as_dtype(reader.attr["DstT"].type).as_numpy_dtype)
        return Noise(value, value, noise.shape)
    if reader.op not in _MONOTONIC:
        return None
    bounds = []
    for reference in operands(reader):
        if body.producer(reference).name == noisy.name:
            bounds.append([noise.low, noise.high])
        elif (scalar := body.value(reference)) is not None and scalar.ndim == 0:
            bounds.append([scalar])
        else:
            return None
    with np.errstate(all="ignore"):
        corners = np.array([_MONOTONIC[reader.op](*ends) for ends in itertools.product(*bounds)])
    if not np.isfinite(corners).all():
        return None
    return Noise(np.asarray(corners.min()), np.asarray(corners.max()), noise.shape)
