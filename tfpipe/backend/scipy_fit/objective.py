"""A stage's loss or residuals, and their exact derivatives, as functions of one vector."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Final

import numpy as np
import tensorflow as tf

from tfpipe.backend.core.built_model import BuiltModel
from tfpipe.backend.core.values import as_tensor, tensors_in, to_float
from tfpipe.backend.lowering.forward_pass import ForwardPass
from tfpipe.backend.runtime.failures import errors_at
from tfpipe.backend.runtime.rng import RngContext
from tfpipe.backend.scipy_fit.parameters import Parameters, flattened
from tfpipe.backend.training.loss import Loss
from tfpipe.backend.training.metric_means import Numbers
from tfpipe.data.rows import Rows
from tfpipe.errors import input_error
from tfpipe.graph.partition import MissingGradients, Partition
from tfpipe.graph.stages import StagePlan
from tfpipe.spec.types import TrainStage

Tensors = Mapping[str, tf.Tensor]
_VECTOR = tf.TensorSpec([None], tf.float64)


class Objective:
    """Every call first writes its vector to the variables.

    Making it raises `MissingGradients` unless every trained variable gets a gradient.
    """

    def __init__(
        self, model: BuiltModel, plan: StagePlan[TrainStage], partition: Partition
    ) -> None:
        self.model = model
        self.plan = plan
        self.partition: Final = partition
        self.squares = plan.stage.optimizer.type == "LeastSquares"
        self.data: Tensors = {}
        self.is_random = False  # whether anything in it is random
        self.penalised = False  # whether any regularizer applies
        self._loss = Loss(model, plan, partition, None)
        self._signature = model.signature(plan.inputs)
        with errors_at(plan.stage.loss.at, "the loss cannot be differentiated"):
            traced = tf.function(self._terms_and_gradients, autograph=False)
            terms, gradients = traced.get_concrete_function(self._signature).structured_outputs
        if missing := [name for name in partition.trained if gradients[name] is None]:
            raise MissingGradients(plan.stage.name, missing)
        floats = [*terms, *(model.variables[name].value for name in self.partition.trained)]
        self.dtype = min((each.dtype for each in floats), key=lambda dtype: dtype.size)  # coarsest
        self.parameters = Parameters(model, self.partition)
        if not self.parameters.count:
            message = f"the stage {plan.stage.name!r} has nothing to train"
            raise input_error(plan.stage.at, message, "Widen the `bounds`, or freeze less.")
        self._report = self.compiled(self._reported)
        self._evaluate = self.compiled(self.values if self.squares else self._loss_and_gradient)

    @property
    def epsilon(self) -> float:
        return float(np.finfo(np.float64 if self.dtype == tf.float64 else np.float32).eps)

    def load(self, rows: Rows | None) -> None:
        """With None, it frees the rows."""
        arrays = rows.take(np.arange(rows.count), self.plan.inputs) if rows else {}
        self.data = {name: tf.constant(array) for name, array in arrays.items()}

    def compiled(self, body: Callable[..., tf.Tensor], more: int = 0) -> Callable[..., Numbers]:
        """`body` takes the data and `more` vectors; the result, the parameters and those."""

        def at(data: Tensors, vector: tf.Tensor, *others: tf.Tensor) -> tf.Tensor:
            self.parameters.write(vector)
            return body(data, *others)

        function = tf.function(at, autograph=False).get_concrete_function(
            self._signature, *[_VECTOR] * (1 + more)
        )
        return lambda *vectors: function(self.data, *map(tf.constant, vectors)).numpy()

    def evaluate(self, vector: Numbers) -> Numbers:
        """The residuals; or the loss, followed by its gradient."""
        return self._evaluate(vector)

    def metrics(self, vector: Numbers) -> dict[str, float]:
        return dict(zip(self.plan.reported, self._report(vector).tolist(), strict=True))

    def values(self, data: Tensors) -> tf.Tensor:
        """The residuals, or the loss alone, as a vector."""
        return flattened(self._terms(self._forward(data)))

    def vjp(self, values: tf.Tensor, weights: tf.Tensor | None = None) -> tf.Tensor:
        """The vector-Jacobian product: the gradient of the weighted sum of the values."""
        return self.parameters.pack(tf.gradients(values, self.parameters.variables, weights))

    def _forward(self, data: Tensors) -> ForwardPass:
        # The step never advances, so each random op gives the same at every evaluation.
        rng_context = RngContext(self.plan.stage.name, tf.constant(0))
        return ForwardPass(self.model, self.partition.mode, rng_context, data)

    def _terms(self, forward: ForwardPass) -> list[tf.Tensor]:
        if not self.squares:
            return [self._loss(forward)]
        value = forward.value(self.plan.loss)
        if isinstance(value, list) and tensors_in(value):  # they may differ in shape
            return [to_float(as_tensor(v, forward.floatx), forward.floatx) for v in value]
        return [forward.number(self.plan.loss)]

    def _terms_and_gradients(self, data: Tensors) -> tuple[list[tf.Tensor], Tensors]:
        """The terms, and each trained variable's gradient, or None."""
        forward = self._forward(data)
        terms = self._terms(forward)
        trained = self.partition.trained
        found = tf.gradients(terms, [self.model.variables[name].value for name in trained])
        self.penalised = bool(self._loss.penalties(forward))
        self.is_random = any("Random" in op.type for op in terms[0].graph.get_operations())
        return terms, dict(zip(trained, found, strict=True))

    def _loss_and_gradient(self, data: Tensors) -> tf.Tensor:
        loss = self.values(data)
        return tf.concat([loss, self.vjp(loss)], 0)

    def _reported(self, data: Tensors) -> Any:
        forward = self._forward(data)
        values = flattened(self._terms(forward))
        means = (tf.reduce_mean(forward.number(n)) for n in list(self.plan.reported.values())[1:])
        return flattened([tf.reduce_sum(tf.square(values) if self.squares else values), *means])
