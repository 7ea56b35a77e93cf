"""Prepares the arguments of a Keras metric, where it would take them wrongly without an error."""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf

from tfpipe.backend.compat.keras_layers import get_keras_mask
from tfpipe.backend.core import indices
from tfpipe.backend.core.values import Value, as_tensor, is_batched
from tfpipe.graph.graph import Graph, live_parts
from tfpipe.graph.nodes import MetricNode
from tfpipe.spec.expressions import Call

_MEANS_OVER_THE_LAST_AXIS = {
    *("MeanAbsoluteError", "MeanAbsolutePercentageError", "MeanSquaredError", "LogCoshError"),
    *("MeanSquaredLogarithmicError", "BinaryCrossentropy", "Hinge", "SquaredHinge", "Poisson"),
}
_SPARSE_ACCURACIES = (
    keras.metrics.SparseCategoricalAccuracy,
    keras.metrics.SparseTopKCategoricalAccuracy,
)
_COMPARED = ("y_true", "y_pred")


def with_feature_axis(
    metric: str, arguments: list[Value], keywords: dict[str, Value]
) -> tuple[list[Value], dict[str, Value]]:
    """Makes a column of flat labels and predictions, for the class named `metric`.

    It would take a flat batch for one example, and so count a short batch as much as a full one.
    """
    if metric not in _MEANS_OVER_THE_LAST_AXIS:
        return arguments, keywords
    return (
        [*map(_column, arguments[: len(_COMPARED)]), *arguments[len(_COMPARED) :]],
        {key: _column(value) if key in _COMPARED else value for key, value in keywords.items()},
    )


def _column(value: Value) -> Value:
    is_flat = tf.is_tensor(value) and value.shape.rank == 1 and is_batched(value)
    return value[:, None] if is_flat else value


def with_checked_labels(
    metric: Any, node: MetricNode, graph: Graph, arguments: list[Value], keywords: dict[str, Value]
) -> tuple[list[Value], dict[str, Value]]:
    """Makes a label past the last class an error, which a sparse accuracy would count as a miss.

    Padding stays allowed: a negative label, one that is masked or has no weight, and any label
    in a graph whose loss has an `ignore_class`.
    """
    takes_scores = not node.config.arguments.get("from_sorted_ids")
    if type(metric) not in _SPARSE_ACCURACIES or not takes_scores or _ignores_a_class(graph):
        return arguments, keywords
    given = dict(zip((*_COMPARED, "sample_weight"), arguments, strict=False)) | keywords
    labels, scores = (as_tensor(given[key], tf.float32) for key in _COMPARED)
    counted = tf.cast(labels, tf.int64)
    for weight in (given.get("sample_weight"), get_keras_mask(scores)):
        if weight is not None:
            counted = _zeroed(counted, as_tensor(weight, tf.float32))
    largest = tf.maximum(tf.reduce_max(counted), 0)
    zero = indices.checked(largest, tf.shape(scores)[-1]) - largest
    labels = indices.as_index(labels) if labels.dtype.is_bool else labels
    return [], given | {"y_true": labels + tf.cast(zero, labels.dtype)}


def _zeroed(labels: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    """0 where the weight is. As in Keras, the two are lined up by their first axes."""
    rank = max(labels.shape.rank, weight.shape.rank)
    labels, weight = (each[(..., *[None] * (rank - each.shape.rank))] for each in (labels, weight))
    return labels * tf.cast(tf.cast(weight, tf.bool), labels.dtype)


def _ignores_a_class(graph: Graph) -> bool:
    parts = (part for node in graph.nodes.values() for part in live_parts(node))
    return any(isinstance(part, Call) and "ignore_class" in part.keywords for part in parts)
