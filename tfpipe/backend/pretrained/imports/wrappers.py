"""Layers for the parts of a model that are not a layer called in the ordinary way."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf

from tfpipe.backend.compat import keras_layers
from tfpipe.backend.core.values import as_dtype
from tfpipe.errors import listing

MASKS = "<masks>"  # the keyword for a nested model's `mask`, which no input can be named


class Adapter(keras.layers.Layer):
    """Gives `run` one value, or a mapping of them, and returns a tensor or a flat list."""

    def __init__(self, run: Callable[[Any, bool], Any], inner: Any = None) -> None:
        super().__init__()
        self.run = run
        self.inner = inner  # Keras finds its variables and random state through this
        self.recorded_call: Any = None  # the one that `run` repeats
        self.input_names: tuple[str, ...] = ()  # of the model whose inputs `run` prepares
        self.built = True

    def __call__(self, /, *given: Any, training: bool = False, **named: Any) -> Any:
        # Not Keras's own, which would cast the values and drop their masks.
        masks = named.pop(MASKS, [])
        for tensor, mask in zip(tf.nest.flatten(given), masks, strict=False):
            if mask is not None:
                keras_layers.set_keras_mask(tensor, mask)
        with tf.name_scope(self.name):
            return self.call(given[0] if given else named, training)

    def call(self, given: Any, training: bool = False) -> Any:
        results = keras.tree.flatten(self.run(given, training))
        return results[0] if len(results) == 1 else results


def call_adapter(call: Any) -> Adapter:
    """One recorded call, with other tensors in the places of the symbolic ones."""
    operation, arguments = call.operation, call.arguments
    is_layer = isinstance(operation, keras.layers.Layer)

    def run(given: Any, training: bool) -> Any:
        places = map(id, arguments.keras_tensors)
        args, kwargs = arguments.fill_in(dict(zip(places, tf.nest.flatten(given), strict=True)))
        return operation(*args, **({**kwargs, "training": training} if is_layer else kwargs))

    adapter = Adapter(run, operation if is_layer else None)
    adapter.recorded_call = call
    return adapter


def input_adapter(specs: Mapping[str, tf.TensorSpec]) -> Adapter:
    """Puts what `in` gives into the order and the types of its inputs."""
    expected = listing(f"{name} {_shape(spec)}" for name, spec in specs.items())

    def run(given: Any, training: bool) -> Any:
        if isinstance(given, dict):
            if given.keys() != specs.keys():
                raise ValueError(f"the model takes {expected}, and `in` names {listing(given)}")
            given = [given[name] for name in specs]
        values = given if isinstance(given, list | tuple) else [given]
        if len(values) != len(specs):
            raise ValueError(f"the model takes {expected}")
        return [
            _cast_to_spec(value, *spec) for value, spec in zip(values, specs.items(), strict=True)
        ]

    adapter = Adapter(run)
    adapter.input_names = tuple(specs)
    return adapter


def _cast_to_spec(value: Any, name: str, spec: tf.TensorSpec) -> tf.Tensor:
    if tf.is_tensor(value) and (value.dtype == tf.string) != (spec.dtype == tf.string):
        raise TypeError(f"the model's input {name!r} is of type {spec.dtype.name}")
    tensor = as_dtype(value, spec.dtype)
    if tensor.shape.rank == 1 and spec.shape.rank == 2 and spec.shape[1] == 1:
        tensor = tensor[:, None]
    if not spec.shape.is_compatible_with(tensor.shape):
        raise ValueError(f"the model's input {name!r} has the shape {_shape(spec)}")
    return tensor


def _shape(spec: tf.TensorSpec) -> str:
    if spec.shape.rank is None:
        return "[...]"
    sizes = (str(size or ("?" if axis else "n")) for axis, size in enumerate(spec.shape))
    return f"[{', '.join(sizes)}]"
