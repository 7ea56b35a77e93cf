"""The rows that a model is proven and calibrated on: seeded ones, and how any are batched."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tfpipe.export.model import Arrays, Model
from tfpipe.seeds import derive

FREE_AXIS_SIZE = 16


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
    draws = np.random.default_rng(key).random(shape)
    if dtype.is_floating or dtype.is_complex:
        return np.asarray(draws, dtype.as_numpy_dtype)
    bits = np.asarray(draws.round(), int)  # valid as an index into any table or list of classes
    return bits.astype(str).astype(object) if dtype == tf.string else bits.astype(dtype.name)
