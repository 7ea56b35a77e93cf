"""The Jacobian of the residuals, by columns or by rows, whichever are fewer."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import numpy as np
import tensorflow as tf

from tfpipe.backend.scipy_fit.objective import Objective, Tensors
from tfpipe.backend.training.metric_means import Numbers


class Jacobian:
    def __init__(self, objective: Objective, start: Numbers, residuals: Numbers) -> None:
        self._objective = objective
        self._rows = len(residuals)
        self.estimated = False  # whether the latest one holds a finite difference
        self._exact = (len(start) <= self._rows and self._forward(start)) or self._reverse

    def __call__(self, vector: Numbers) -> Numbers:
        matrix = self._exact(vector)
        # The chain rule gives 0 * inf for `sqrt(b * x)` in a row where x is 0.
        undefined = ~np.isfinite(matrix)
        self.estimated = False
        for column in np.flatnonzero(undefined.any(axis=0)).tolist():
            slopes = self._difference(vector, column)[undefined[:, column]]
            matrix[undefined[:, column], column] = slopes
            self.estimated |= bool(slopes.any())
        return matrix

    def _difference(self, vector: Numbers, column: int) -> Numbers:
        objective, moved = self._objective, vector.copy()
        step = objective.epsilon**0.5 * (abs(vector[column]) or 1)
        moved[column] += (
            step if vector[column] + step <= objective.parameters.high[column] else -step
        )
        return (objective.evaluate(moved) - objective.evaluate(vector)) / (moved - vector)[column]

    def _forward(self, start: Numbers) -> Callable[[Numbers], Numbers] | None:
        """None if some op's gradient cannot itself be differentiated, or does not add up."""
        objective = self._objective
        with suppress(LookupError, TypeError, ValueError, NotImplementedError, tf.errors.OpError):
            columns = objective.compiled(lambda data: _stacked(self._column, data, len(start)))
            weights = np.cos(np.arange(self._rows, dtype=np.float64))
            expected, found = objective.compiled(self._row, 1)(start, weights), columns(start)
            margin = objective.epsilon**0.5 * (np.abs(found) @ np.abs(weights))
            if not (np.abs(found @ weights - expected) > margin).any():
                return lambda vector: columns(vector).T
        return None

    @cached_property
    def _reverse(self) -> Callable[[Numbers], Numbers]:
        return self._objective.compiled(lambda data: _stacked(self._row, data, self._rows))

    def _row(self, data: Tensors, weights: tf.Tensor) -> tf.Tensor:
        return self._objective.vjp(self._objective.values(data), weights)

    def _column(self, data: Tensors, direction: tf.Tensor) -> tf.Tensor:
        # A gradient is linear in its weights, so differentiating it by them is forward mode.
        # Unlike a ForwardAccumulator, this passes through `grad` and through loops.
        values = self._objective.values(data)
        weights = tf.zeros_like(values)
        [column] = tf.gradients(self._objective.vjp(values, weights), weights, direction)
        return tf.convert_to_tensor(column)


def _stacked(
    product: Callable[[Tensors, tf.Tensor], tf.Tensor], data: Tensors, count: int
) -> tf.Tensor:
    """The product with each unit vector, all in one call."""
    return tf.map_fn(
        lambda index: product(data, tf.one_hot(index, count, dtype=tf.float64)),
        tf.range(count),
        fn_output_signature=tf.float64,
        parallel_iterations=1,
    )
