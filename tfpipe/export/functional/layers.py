"""Copies of a run's layers that owe nothing to tfpipe, and calls of them that can be saved."""

from __future__ import annotations

import inspect
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras

from tfpipe.backend.compat import keras_layers
from tfpipe.backend.core.built_model import BuiltModel
from tfpipe.backend.core.values import Value
from tfpipe.export.functional.operations import symbolic_in


def copy_of(operation: Any, name: str, model: BuiltModel) -> Any:
    """With the weights and vocabularies that it has now, and with LoRA merged."""
    config = keras.saving.serialize_keras_object(operation)
    if foreign := next(_foreign_code(config), None):
        raise TypeError(f"{foreign} is not a part of Keras")
    config["config"]["name"] = name
    copy = keras.saving.deserialize_keras_object(config, safe_mode=True)
    if not isinstance(copy, keras.layers.Layer):
        return copy
    keras_layers.pass_masks_on(copy)

    adapters = {id(adapter.kernel): adapter for adapter in model.adapters.values()}
    of_lora = {id(each) for adapter in adapters.values() for each in (adapter.a, adapter.b)}
    weights = [weight for weight in operation.weights if id(weight) not in of_lora]
    for new, old in zip(copy.weights, weights, strict=True):
        new.assign(adapters[id(old)].merged_kernel() if id(old) in adapters else old.value)
    for new, old in zip(_lookups(copy), _lookups(operation), strict=True):
        with tempfile.TemporaryDirectory() as folder:
            old.save_assets(folder)
            new.load_assets(folder)
    return copy


def call_with_masks(layer: Any, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    """Passes the masks that Keras would pass by itself, since its operations do not carry them."""
    parameters = inspect.signature(layer.call).parameters
    given = {**dict(zip(parameters, arguments, strict=False)), **keywords}
    tensors = {key: value for key, value in given.items() if symbolic_in(value)}
    masks = {}
    for key, value in tensors.items():
        parameter = "mask" if len(tensors) == 1 else f"{key}_mask"
        mask = keras.tree.map_structure(keras_layers.get_keras_mask, value)
        if parameter in parameters and given.get(parameter) is None and symbolic_in(mask):
            masks[parameter] = mask
    return layer(*arguments, **{**keywords, **masks})


def _lookups(layer: Any) -> list[Any]:
    return [inner for inner in keras_layers.all_layers(layer) if hasattr(inner, "get_vocabulary")]


def _foreign_code(config: Any) -> Iterator[str]:
    """The classes and functions in a config that only another package could supply."""
    if isinstance(config, dict):
        kind, module = config.get("class_name", ""), config.get("module") or ""
        if kind == "__lambda__":
            yield "a Python lambda"
        elif "registered_name" in config and module.partition(".")[0] != "keras":
            yield config["config"] if kind == "function" else kind
        config = list(config.values())
    if isinstance(config, list | tuple):
        for item in config:
            yield from _foreign_code(item)
