"""The shapes in which a Keras metric is given its arguments."""

from __future__ import annotations

import tensorflow as tf

from tfpipe.backend.values import Value, is_batched

_MEANS_OVER_THE_LAST_AXIS = {
    *("MeanAbsoluteError", "MeanAbsolutePercentageError", "MeanSquaredError", "LogCoshError"),
    *("MeanSquaredLogarithmicError", "BinaryCrossentropy", "Hinge", "SquaredHinge", "Poisson"),
}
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
