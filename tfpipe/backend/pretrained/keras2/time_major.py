"""Recurrent layers that take and return [steps, batch, ...], which Keras 3 dropped."""

from __future__ import annotations

from functools import cache
from typing import Any

import keras

from tfpipe.backend.pretrained.keras2.configs import Config


def split(config: Config) -> tuple[bool, Config]:
    """Whether steps come first, and the config without that. Bidirectional's layers say it."""
    found, config = bool(config.get("time_major")), dict(config)
    for key in ("layer", "backward_layer") if "merge_mode" in config else ():
        if inner := config.get(key):
            found = found or bool(inner["config"].get("time_major"))
            config[key] = {**inner, "config": {**inner["config"], "time_major": False}}
    return found, config


@cache
def variant_of(base: Any) -> Any:
    def build(self: Any, sequences_shape: Any, initial_state_shape: Any = None) -> None:
        base.build(self, _swapped_shape(sequences_shape), initial_state_shape)

    def compute_output_shape(
        self: Any, sequences_shape: Any, initial_state_shape: Any = None
    ) -> Any:
        shape = _swapped_shape(sequences_shape)
        shapes = base.compute_output_shape(self, shape, initial_state_shape)
        return _on_sequences(self, shapes, _swapped_shape)

    def call(
        self: Any, sequences: Any, initial_state: Any = None, mask: Any = None, training: Any = None
    ) -> Any:
        mask = None if mask is None else _swapped(mask)
        results = base.call(self, _swapped(sequences), initial_state, mask, training)
        return _on_sequences(self, results, _swapped)

    methods = {each.__name__: each for each in (build, compute_output_shape, call)}
    return type(f"TimeMajor{base.__name__}", (base,), {**methods, "__module__": __name__})


def _on_sequences(layer: Any, results: Any, change: Any) -> Any:
    """The results that have steps come before the states, which have none."""
    if not layer.return_sequences:
        return results
    count = 2 if getattr(layer, "merge_mode", "concat") is None else 1
    if count == 1 and not layer.return_state:
        return change(results)
    return (*map(change, results[:count]), *results[count:])


def _swapped(tensor: Any) -> Any:
    return keras.ops.swapaxes(tensor, 0, 1)


def _swapped_shape(shape: Any) -> tuple[Any, ...]:
    return (shape[1], shape[0], *shape[2:])
