"""Keeps the frozen parts of variables that otherwise train."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tfpipe.backend.core.built_model import BuiltModel
from tfpipe.graph.partition import SlicesByVariable
from tfpipe.graph.variables import Slice


class FrozenSlices:
    """Adds no op for a variable that has no frozen part."""

    def __init__(self, model: BuiltModel, slices: SlicesByVariable) -> None:
        self._parts = [(model.variables[n].value, p.index) for n in slices for p in slices[n]]
        self._masks = {name: _mask(parts) for name, parts in slices.items()}

    def mask(self, name: str, gradient: Any) -> Any:
        """The gradient, with zeros on the frozen part. A sparse one stays sparse."""
        if name not in self._masks or not isinstance(gradient, tf.IndexedSlices):
            return self.free_part(name, gradient)
        mask = self._masks[name]
        rows = tf.gather(mask, gradient.indices) if len(mask) > 1 else mask
        values = _zeroed(rows, gradient.values)
        return tf.IndexedSlices(values, gradient.indices, gradient.dense_shape)

    def free_part(self, name: str, value: Any) -> Any:
        """The value, with zeros on the frozen part."""
        if name not in self._masks:
            return value
        return _zeroed(self._masks[name], tf.convert_to_tensor(value))

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Writes the frozen parts back after the block: a zero gradient does not stop weight
        decay, a constraint or an average."""
        before = [variable[index] for variable, index in self._parts]
        yield
        for (variable, index), value in zip(self._parts, before, strict=True):
            variable[index].assign(value)


def _zeroed(mask: Any, value: tf.Tensor) -> tf.Tensor:
    return tf.where(mask, tf.zeros((), value.dtype), value)  # a product would keep a NaN


def _mask(parts: Collection[Slice]) -> npt.NDArray[np.bool_]:
    """True where frozen. An axis that no slice cuts has length 1, and broadcasts."""
    shape = next(iter(parts)).shape
    cut = [any(len(part.box[axis]) < size for part in parts) for axis, size in enumerate(shape)]
    mask = np.zeros(np.where(cut, shape, 1), bool)
    for part in parts:
        mask[part.index] = True
    return mask
