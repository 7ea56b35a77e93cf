"""Counts how often each class is taken for each other, in an evaluate stage."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tfpipe.backend.lowering.inference import Inference
from tfpipe.errors import Diagnostic, InputError, Position, input_error, listing, run_error
from tfpipe.events import Noted
from tfpipe.graph.stages import StagePlan
from tfpipe.runs.artifacts.class_scores import MOST_CLASSES, ClassScores
from tfpipe.runs.artifacts.npz import Arrays
from tfpipe.spec.types import EvaluateStage
from tfpipe.stages.context import Context

_ONE_HOT_TOLERANCE = 0.01


class Confusion:
    """Checks shapes and types when it is made, so that such a mistake waits for no training."""

    def __init__(self, plan: StagePlan[EvaluateStage], context: Context) -> None:
        self._stage = stage = plan.stage
        self._context = context
        assert stage.confusion
        model = context.model
        self._compute = Inference(model, plan.mode, stage.name, plan.extras, averaged=False)
        self._labels, self._predictions = labels, predictions = [
            _Side.of(role, written.at, self._compute.symbolic[role])
            for role, written in zip(("labels", "predictions"), stage.confusion, strict=True)
        ]
        self._names = model.classes.get(plan.extras["labels"], ())
        stated = labels.classes or len(self._names)
        if predictions.classes and (
            stated > predictions.classes or labels.classes not in (None, predictions.classes)
        ):
            raise input_error(
                predictions.at,
                f"the labels have {stated} classes, but the predictions {predictions.classes}",
                predictions.hint,
            )
        self._count = predictions.classes or stated or None

    def measure(self) -> ClassScores:
        """Over all the stage's rows."""
        stage = self._stage
        scores = self.count(self._context.batches(stage, stage.batch_size))
        if missed := scores.never_predicted():
            message = f"{stage.name!r} never predicts the class {listing(map(repr, missed))}"
            hint = "Such a class has no precision, so `macro_precision` leaves it out."
            self._context.listener(
                Noted(Diagnostic(self._predictions.at, message, hint, "warning"))
            )
        return scores

    def count(self, batches: Iterable[Arrays], fewest_classes: int = 2) -> ClassScores:
        pairs = Counter[tuple[int, int]]()
        for chunk in self._compute.in_chunks(batches):
            actual = self._labels.indices(chunk["labels"], self._count)
            predicted = self._predictions.indices(chunk["predictions"], self._count)
            if len(actual) != len(predicted) or not len(actual):
                message = f"there are {len(actual):,} labels for {len(predicted):,} predictions"
                raise input_error(self._labels.at, message, "Give one of each for every example.")
            pairs.update(zip(actual, predicted, strict=True))
        count = self._count or max(fewest_classes, 1 + max(map(max, pairs)))
        matrix = np.zeros((count, count), np.int64)
        for cell, examples in pairs.items():
            matrix[cell] = examples
        return ClassScores((*self._names, *range(len(self._names), count)), matrix)


@dataclass(frozen=True)
class _Side:
    """The labels or the predictions, and how they state a class."""

    role: str
    at: Position
    width: int
    is_probability: bool

    @classmethod
    def of(cls, role: str, at: Position, tensor: tf.Tensor) -> _Side:
        shape, dtype = tensor.shape, tensor.dtype
        if not (dtype.is_floating or dtype.is_integer or dtype.is_bool):
            hint = "Use class indices. An integer input with `classes` turns text into them."
            raise input_error(at, f"the {role} are of type {dtype.name}", hint)
        width = 1 if shape.rank == 1 else shape[1] if shape.rank == 2 else None
        if not width:
            hint = "Give each example one value, or one for each class; `reshape` can flatten more."
            raise input_error(at, f"the {role} have the shape {shape}", hint)
        if width > MOST_CLASSES:
            message = f"a confusion matrix takes at most {MOST_CLASSES:,} classes, not {width:,}"
            raise input_error(at, message, "Measure accuracy instead.")
        return cls(role, at, width, role == "predictions" and width == 1 and dtype.is_floating)

    @property
    def classes(self) -> int | None:
        """How many there are, where the shape tells."""
        return self.width if self.width > 1 else 2 if self.is_probability else None

    @property
    def hint(self) -> str:
        if self.is_probability:
            return (
                "One float is read as the probability of class 1. "
                "For a logit, write `logit > 0`; for an index, cast it to int32."
            )
        return "Labels and predictions must have the same classes, numbered from 0."

    def indices(self, array: npt.NDArray[Any], count: int | None) -> list[int]:
        values = array.astype(np.float64).reshape(len(array), self.width)
        if np.isnan(values).any():
            hint = "NaN belongs to no class. Check the data, and whether training diverged."
            raise run_error(self.at, f"the {self.role} hold NaN", hint)
        found = self._largest(values) if self.width > 1 else self._single(values[:, 0], count)
        return list(found.astype(int).tolist())

    def _largest(self, values: npt.NDArray[Any]) -> npt.NDArray[Any]:
        if self.role == "labels" and (abs(values.sum(1) - 1) > _ONE_HOT_TOLERANCE).any():
            hint = "A confusion matrix needs exactly one true class for each example."
            raise input_error(self.at, "the labels are not one-hot: a row does not sum to 1", hint)
        return np.asarray(values.argmax(1))

    def _single(self, values: npt.NDArray[Any], count: int | None) -> npt.NDArray[Any]:
        if self.is_probability:
            if (wrong := (values < 0) | (values > 1)).any():
                raise self._refusal(values[wrong][0], "a probability")
            return values > 0.5
        limit = count or MOST_CLASSES
        if (wrong := (values < 0) | (values >= limit) | (values != np.floor(values))).any():
            raise self._refusal(values[wrong][0], f"a class from 0 to {limit - 1}")
        return values

    def _refusal(self, value: float, expected: str) -> InputError:
        message = f"the {self.role} hold {value:g}, which is not {expected}"
        return input_error(self.at, message, self.hint)
