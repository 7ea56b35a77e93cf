"""The elements that a SciPy fit may move, as one vector."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tfpipe.backend.core.built_model import BuiltModel
from tfpipe.backend.training.metric_means import Numbers
from tfpipe.graph.partition import Partition


class Parameters:
    def __init__(self, model: BuiltModel, decided: Partition) -> None:
        self.names = decided.trained
        self.variables = [model.variables[name].value for name in self.names]
        self._ends = np.cumsum([v.shape.num_elements() for v in self.variables])[:-1]
        low, high = (self._limits(model, end) for end in (-np.inf, np.inf))
        free = _joined(_free(name, model, decided) for name in self.names)
        self._size = len(free)
        self._places = np.flatnonzero(free & (low < high))
        self.low, self.high = low[self._places], high[self._places]
        self.count = len(self._places)

    def _limits(self, model: BuiltModel, end: float) -> Numbers:
        return _joined(
            model.bounded(name, tf.fill(v.shape, tf.constant(end, v.dtype)))
            for name, v in zip(self.names, self.variables, strict=True)
        ).astype(np.float64)

    def read(self) -> Numbers:
        return _joined(self.variables).astype(np.float64)[self._places]

    def write(self, vector: tf.Tensor) -> None:
        """Elements outside the vector keep their bytes."""
        starts = [0, *self._ends]
        places = np.split(self._places, np.searchsorted(self._places, self._ends))
        parts = tf.split(vector, [len(own) for own in places])
        for variable, start, own, part in zip(self.variables, starts, places, parts, strict=True):
            values = tf.cast(part, variable.dtype)
            if len(own) < variable.shape.num_elements():
                whole = tf.reshape(variable, [-1])
                values = tf.tensor_scatter_nd_update(whole, own[:, None] - start, values)
            variable.assign(tf.reshape(values, variable.shape))

    def pack(self, gradients: Sequence[Any]) -> tf.Tensor:
        """One gradient a variable, as a vector."""
        whole = flattened(tf.convert_to_tensor(gradient) for gradient in gradients)
        return whole if self.count == self._size else tf.gather(whole, self._places)

    def by_name(self, vector: Numbers) -> Mapping[str, Numbers]:
        """In the variables' shapes, with NaN for each element outside the vector."""
        whole = np.full(self._size, np.nan)
        whole[self._places] = vector
        parts = zip(self.names, np.split(whole, self._ends), self.variables, strict=True)
        return {name: part.reshape(variable.shape) for name, part, variable in parts}

    def labels(self, chosen: npt.NDArray[np.bool_]) -> list[str]:
        """Such as `rate` and `kernel[0, 1]`."""
        return [
            f"{name}{index.tolist() or ''}"
            for name, flags in self.by_name(chosen.astype(np.float64)).items()
            for index in np.argwhere(flags == 1)
        ]


def flattened(tensors: Iterable[tf.Tensor]) -> tf.Tensor:
    return tf.concat([tf.cast(tf.reshape(each, [-1]), tf.float64) for each in tensors], 0)


def _joined(arrays: Iterable[Any]) -> npt.NDArray[Any]:
    return np.concatenate([np.ravel(array) for array in arrays])


def _free(name: str, model: BuiltModel, decided: Partition) -> npt.NDArray[np.bool_]:
    free = np.ones(model.variables[name].shape, bool)
    for part in decided.frozen_slices.get(name, {}):
        free[part.index] = False
    return free
