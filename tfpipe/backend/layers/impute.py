"""tfpipe's own layer, which fills missing numbers."""

from __future__ import annotations

from typing import Any

import keras


class Impute(keras.layers.Layer):
    """Replaces NaN by `value` or, without one, by each feature's median over the training rows."""

    def __init__(self, value: float | list[float] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.value = value
        self.supports_masking = True

    def build(self, shape: tuple[int | None, ...]) -> None:
        if self.value is None:
            self.median = self.add_weight(shape[1:][-1:], "zeros", trainable=False, name="median")

    def call(self, inputs: Any) -> Any:
        inputs = keras.ops.cast(inputs, self.compute_dtype)
        fill = self.median if self.value is None else self.value
        return keras.ops.where(
            keras.ops.isnan(inputs), keras.ops.convert_to_tensor(fill, self.compute_dtype), inputs
        )
