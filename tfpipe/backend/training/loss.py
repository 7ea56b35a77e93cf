"""A stage's loss, as the steps, SciPy and the validation all compute it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tfpipe.backend.core.built_model import BuiltModel
from tfpipe.backend.core.values import is_batched
from tfpipe.backend.lowering.forward_pass import ForwardPass
from tfpipe.backend.optimizers.frozen_slices import FrozenSlices
from tfpipe.backend.runtime.rng import RngContext
from tfpipe.data.rows import Rows
from tfpipe.errors import Position, input_error, suggest
from tfpipe.graph.partition import Partition
from tfpipe.graph.stages import StagePlan
from tfpipe.graph.variables import Variables
from tfpipe.spec.types import ClassWeight, TrainStage

ROWS_AT_ONCE = 4096
MOST_CLASSES = 2**24


class Weighting:
    def __init__(self, model: BuiltModel, plan: StagePlan[TrainStage], rows: Rows | None) -> None:
        self._plan = plan
        if declared := plan.stage.class_weight:
            counts = _counts(model, plan, rows, declared.labels.at)
            names = [str(label) for label in model.classes.get(plan.extras["labels"], ())]
            self._by_class = _table(declared, counts, names or [*map(str, range(len(counts)))])

    def by_sample(self, losses: tf.Tensor, forward: ForwardPass) -> tf.Tensor:
        if not (declared := self._plan.stage.sample_weight):
            return losses
        weights = tf.cast(forward.number(self._plan.extras["sample_weight"]), losses.dtype)
        return losses * self._aligned(weights, losses, "sample_weight", declared.at)

    def by_class(self, losses: tf.Tensor, forward: ForwardPass) -> tf.Tensor:
        if not (declared := self._plan.stage.class_weight):
            return losses
        labels = tf.cast(forward.tensor(self._plan.extras["labels"]), tf.int32)
        weights = tf.gather(tf.constant(self._by_class, losses.dtype), labels)
        return losses * self._aligned(weights, losses, "labels", declared.labels.at)

    def _aligned(self, weights: tf.Tensor, losses: tf.Tensor, key: str, at: Position) -> tf.Tensor:
        """Lines up the first axes. Broadcasting would line up the last, and pair every two rows."""
        if not is_batched(losses):
            raise input_error(
                self._plan.stage.loss.at,
                f"a loss of the shape {losses.shape} is not one for each example, "
                "so it cannot be weighted",
                "Leave out the mean or the sum over the batch: the stage takes the mean itself.",
            )
        given = weights.shape
        while is_batched(weights) and weights.shape.rank > 1 and weights.shape[-1] == 1:
            weights = tf.squeeze(weights, -1)
        rank = weights.shape.rank
        if not (is_batched(weights) and weights.shape.is_compatible_with(losses.shape[:rank])):
            raise input_error(
                at,
                f"`{key}` has the shape {given}, which does not fit the loss's, {losses.shape}",
                "Give one number for each example."
                + " For one-hot labels, write argmax(y, axis=-1)." * (key == "labels"),
            )
        # A weight that the optimizer could lower would go to zero.
        return tf.stop_gradient(weights)[(..., *[None] * (losses.shape.rank - rank))]


def _counts(
    model: BuiltModel, plan: StagePlan[TrainStage], rows: Rows | None, at: Position
) -> npt.NDArray[np.int64]:
    """How often each class occurs in the stage's rows."""
    graph, node = model.graph, plan.extras["labels"]
    needed = graph.inputs_of([node], None)
    inputs = [name for name in plan.inputs if name in needed]
    if not (rows and inputs) or Variables(graph, model.info).read_by(graph.ancestors([node])):
        message = "the labels must be computed from the data alone"
        raise input_error(at, message, "For any other weights, use `sample_weight`.")
    mode = replace(plan.mode, training=frozenset())

    def labels_of(batch: Mapping[str, tf.Tensor]) -> tf.Tensor:
        return ForwardPass(model, mode, RngContext(plan.stage.name, tf.constant(0)), batch).tensor(
            node
        )

    compute = tf.function(labels_of, autograph=False).get_concrete_function(model.signature(inputs))
    counts = np.zeros(len(model.classes.get(node, ())), np.int64)
    for start in range(0, rows.count, ROWS_AT_ONCE):
        taken = rows.take(np.arange(start, min(start + ROWS_AT_ONCE, rows.count)), inputs)
        labels = np.ravel(compute({name: tf.constant(taken[name]) for name in inputs}).numpy())
        found = np.bincount(_indices(labels, at), minlength=len(counts))
        counts = found + np.pad(counts, (0, len(found) - len(counts)))
    return counts


def _indices(labels: npt.NDArray[np.generic], at: Position) -> npt.NDArray[np.int64]:
    hint = "A class is a whole number from 0. Declare the input as `{dtype: int32}`."
    if labels.dtype.kind not in "biuf":
        raise input_error(at, "the labels are not numbers", hint)
    numbers = labels.astype(np.float64)
    valid = (numbers >= 0) & (numbers < MOST_CLASSES) & (numbers == np.floor(numbers))
    if not valid.all():
        raise input_error(at, f"the label {labels[~valid][0]} is not a class", hint)
    return numbers.astype(np.int64)


def _table(
    declared: ClassWeight, counts: npt.NDArray[np.int64], names: Sequence[str]
) -> Sequence[float]:
    """The weight of each class."""
    given = declared.weights
    if given is None:
        return list(counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1)))
    if isinstance(given, tuple):
        if len(given) != len(names):
            raise input_error(
                declared.at,
                f"there are {len(given)} weights, but the labels have {len(names)} classes",
                "Give one for each class, or a mapping from label to weight.",
            )
        return [float(weight) for weight in given]
    by_name = {str(label): float(weight) for label, weight in given.items()}
    if unknown := by_name.keys() - set(names):
        label = min(unknown)
        hint = suggest(label, names, "classes")
        raise input_error(declared.at, f"the labels have no class {label!r}", hint)
    return [by_name.get(name, 1.0) for name in names]


class Loss:
    """The mean of the weighted examples, plus the penalties of whatever is not frozen."""

    def __init__(
        self,
        model: BuiltModel,
        plan: StagePlan[TrainStage],
        partition: Partition,
        rows: Rows | None,
    ) -> None:
        self._model = model
        self._node = plan.loss
        self._partition = partition
        self._slices = FrozenSlices(model, partition.frozen_slices)
        self._weighting = Weighting(model, plan, rows)

    def __call__(self, forward: ForwardPass) -> tf.Tensor:
        loss = self.of_examples(forward)
        return sum((tf.cast(penalty, loss.dtype) for penalty in self.penalties(forward)), loss)

    def of_examples(self, forward: ForwardPass, *, by_class: bool = True) -> tf.Tensor:
        """As in Keras, the mean is over the examples, and not over their weights."""
        losses = self._weighting.by_sample(forward.number(self._node), forward)
        return tf.reduce_mean(self._weighting.by_class(losses, forward) if by_class else losses)

    def penalties(self, forward: ForwardPass) -> list[tf.Tensor]:
        """Scalars: the activity losses, and then the regularizers of the trained variables."""
        penalties = self.activity_losses(forward)
        for name in self._partition.trained:
            variable = self._model.variables[name]
            if variable.regularizer is not None:
                value = tf.convert_to_tensor(variable.value)
                penalties.append(variable.regularizer(self._slices.free_part(name, value)))
        return [tf.reduce_sum(penalty) for penalty in penalties]

    def activity_losses(self, forward: ForwardPass) -> list[tf.Tensor]:
        """Of `activity_regularizer` and `add_loss`, in the layers that the loss depends on."""
        graph, frozen = self._model.graph, self._partition.frozen_nodes
        forward.value(self._node)
        return [
            loss
            for name in graph.ancestors([self._node], forward.mode)
            if graph.nodes[name].origin not in frozen
            for loss in forward.activity_losses.get(name, ())
        ]
