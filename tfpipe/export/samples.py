"""The inputs that a model is proved and calibrated on, and how they are batched.

Seeded rows stand in for real ones. An extra batch holds large and negative integers, on which
runtimes differ and which sample rows seldom hold.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfpipe.backend.graphdef.graphs import NodeDef, node_name, operands, reachable
from tfpipe.backend.graphdef.model import Arrays, Model
from tfpipe.seeds import derive

FREE_AXIS_SIZE = 16
EXTREME_ROWS = 64
# By bytes. Neighbours of the last two are equal in float32, and the very last is beyond int32.
_MAGNITUDES = {1: 2**5, 2: 2**13, 4: 2**26, 8: 2**33}

# A large operand gives these a small result.
_BOUNDED = {"Greater", "GreaterEqual", "Less", "LessEqual", "Equal", "NotEqual", "Shape"}
_ELEMENTWISE = {
    *("Add", "AddV2", "Sub", "Mul", "Neg", "Abs", "FloorDiv", "FloorMod", "Maximum", "Minimum"),
    *("ClipByValue", "SelectV2", "Identity", "Pack"),
}
# The other operands of these are axes, sizes or indices.
_DATA_FIRST = {"StridedSlice", "Reshape", "ExpandDims", "Squeeze", "Min", "Max", "GatherV2"}


def seeded_samples(specs: Mapping[str, tf.TensorSpec], rows: int = 8) -> dict[str, np.ndarray]:
    """A free first axis gets `rows` rows. An input of unknown rank gets a scalar."""
    return {
        name: _values(_shape(spec.shape, rows), spec.dtype, derive(0, "sample", name))
        for name, spec in specs.items()
    }


def batched_inputs(model: Model, samples: Arrays) -> list[str]:
    """The inputs with a free first axis. Where those differ in length, the longest ones."""
    lengths = {
        name: len(samples[name])
        for name, spec in model.specs()[0].items()
        if np.ndim(samples[name]) and (not spec.shape.rank or spec.shape[0] is None)
    }
    return [name for name, length in lengths.items() if length == max(lengths.values())]


def in_batches(model: Model, samples: Arrays, size: int = 32) -> list[Arrays]:
    if not (batched := batched_inputs(model, samples)):
        return [samples]
    return [
        {**samples, **{name: samples[name][start : start + size] for name in batched}}
        for start in range(0, len(samples[batched[0]]), size)
    ]


def _shape(shape: tf.TensorShape, rows: int) -> list[int]:
    sizes = shape.as_list() if shape.rank else []
    return [
        size if size is not None else FREE_AXIS_SIZE if axis else rows
        for axis, size in enumerate(sizes)
    ]


def _values(shape: list[int], dtype: tf.DType, key: int) -> np.ndarray:
    uniform = np.random.default_rng(key).random(shape)
    if dtype.is_floating or dtype.is_complex:
        return np.asarray(uniform, dtype.as_numpy_dtype)
    bits = np.asarray(uniform.round(), int)  # valid as an index into any table or list of classes
    return bits.astype(str).astype(object) if dtype == tf.string else bits.astype(dtype.name)


def extreme_batch(model: Model, samples: Arrays, any_batch: bool) -> Arrays | None:
    """The samples, with such values in each integer input that can take any. None if none can."""
    consumers = defaultdict(list)
    for node in model.graph.node:
        for position, operand in enumerate(operands(node)):
            consumers[node_name(operand)].append((node, position))
    chosen = {
        name: np.dtype(spec.dtype.as_numpy_dtype)
        for name, spec in model.specs()[0].items()
        if spec.dtype.is_integer and _takes_any_value(node_name(model.inputs[name]), consumers)
    }
    if not chosen:
        return None
    batch = dict(samples)
    for name in batched_inputs(model, samples) if any_batch else ():
        batch[name] = samples[name][np.arange(EXTREME_ROWS) % len(samples[name])]
    for name, dtype in chosen.items():
        random, shape = np.random.default_rng(derive(0, "extreme", name)), batch[name].shape
        signs = random.choice([1, -1 if dtype.kind == "i" else 1], shape)
        values = signs * (_MAGNITUDES[dtype.itemsize] + random.integers(0, 4, shape))
        batch[name] = np.asarray(values, dtype)
    return batch


def _takes_any_value(start: str, consumers: Mapping[str, Sequence[tuple[NodeDef, int]]]) -> bool:
    """Whether a large value would stay an exact number, and become no size, index or float."""

    def large_results(name: str) -> list[str]:
        return [node.name for node, position in consumers[name] if not _bounds(node, position)]

    return all(
        _bounds(node, position) or _passes_on(node, position)
        for name in reachable([start], large_results)
        for node, position in consumers[name]
    )


def _bounds(node: NodeDef, position: int) -> bool:
    return node.op in _BOUNDED or (node.op == "FloorMod" and position == 0)


def _passes_on(node: NodeDef, position: int) -> bool:
    if node.op == "Cast":
        return tf.as_dtype(node.attr["DstT"].type).is_integer
    return node.op in _ELEMENTWISE or (node.op in _DATA_FIRST and position == 0)
