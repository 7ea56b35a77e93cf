"""A plugin's `keras.losses.Loss`, as a node of the graph."""

from __future__ import annotations

from typing import Any

import keras

from tfpipe.backend.compat.keras_layers import get_keras_mask


class LossLayer(keras.layers.Layer):
    """Gives each example's loss where the class would average them, so a stage can weight it."""

    def __init__(self, loss: Any) -> None:
        super().__init__(autocast=False)
        self._loss, self._reduction = loss, loss.reduction
        self.supports_masking = True

    def call(self, y_true: Any, y_pred: Any = None) -> Any:
        if y_pred is None:
            if not (isinstance(y_true, list | tuple) and len(y_true) == 2):
                raise TypeError("a loss takes `in: [LABELS, PREDICTIONS]`")
            y_true, y_pred = y_true
        # Only Keras's own mean leaves the padding out.
        stays_reduced = self._reduction == "sum" or get_keras_mask(y_pred) is not None
        self._loss.reduction = self._reduction if stays_reduced else "none"
        return self._loss(y_true, y_pred)

    def compute_mask(self, inputs: Any, previous_mask: Any) -> None:
        return None
