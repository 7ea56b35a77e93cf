"""Makes the layers of a saved model, and calls them as its config records."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import keras

from tfpipe.backend.compat import keras_layers
from tfpipe.backend.pretrained.keras2 import layers, tf_ops
from tfpipe.backend.pretrained.keras2.behaviour import Copy, masked_recurrent
from tfpipe.backend.pretrained.keras2.configs import Config, Origin, UnknownName, blaming

_MODELS = ("Sequential", "Functional", "Model")
_RECURRENT = (keras.layers.RNN, keras.layers.Bidirectional)
_CONSTANT = "_CONSTANT_VALUE"

_Call = tuple[str, int]  # a layer's name, and which of its calls


class HoldsCode(Exception):
    """A Lambda layer."""


@dataclass(frozen=True)
class Member:
    """A model's layer as the file lists it. `layer` is None if it can have no weights to read."""

    name: str
    class_name: str
    layer: Any


class Rebuilder:
    """Serves one file. It notes, by `id`, what decides where the file keeps each weight."""

    def __init__(self, origin: Origin, custom: Mapping[str, Any], *, masked: bool) -> None:
        self.members: dict[int, list[Member]] = {}
        self.frozen: set[int] = set()
        self._origin = origin
        self._custom = custom
        self._masked = masked
        self._shared: dict[Any, Any] = {}

    def layer(self, saved: Config) -> Any:
        if (key := saved.get("shared_object_id")) is not None and key in self._shared:
            return self._shared[key]
        kind, config = saved["class_name"], saved["config"]
        if isinstance(config, list):  # a Sequential of Keras 2.2.2 or before
            config = {"layers": config}
        with blaming(config.get("name", kind), kind):
            if kind == "Sequential":
                layer = self._sequential(config, saved.get("build_config") or {})
            elif kind in _MODELS:
                layer = self._functional(config)
            else:
                layer = self._plain(saved)
        if config.get("trainable") is False:
            self.frozen.add(id(layer))
        self._shared[key] = layer
        return layer

    def _plain(self, saved: Config) -> Any:
        kind = saved["class_name"]
        config = _common(saved["config"])
        if own := self._custom.get(saved.get("registered_name") or kind) or self._custom.get(kind):
            return own.from_config(config)
        if kind == "Lambda":
            return self._lambda(config)
        found, config = layers.translated(kind, config, self._origin, masked=self._masked)
        if self._masked and saved.get("inbound_nodes") and issubclass(found, _RECURRENT):
            found = masked_recurrent(found)
        config = {key: self._argument(key, value) for key, value in config.items()}
        holds_layers = config.keys() & {"layer", "cell", "cells"}
        layer = found(**config) if holds_layers else found.from_config(config)
        keras_layers.pass_masks_on(layer)
        return layer

    def _lambda(self, config: Config) -> Any:
        """Only a function that the file names, and a plugin defines."""
        name = config["function"]
        if not (isinstance(name, str) and name in self._custom):
            raise HoldsCode
        arguments = config.get("arguments")
        return keras.layers.Lambda(self._custom[name], arguments=arguments, name=config["name"])

    def _argument(self, key: str, value: Any) -> Any:
        if value is None:
            return None
        if key in ("layer", "backward_layer", "cell"):
            return self.layer(value)
        if key == "cells":
            return [self.layer(cell) for cell in value]
        if key.endswith(("_regularizer", "_constraint")):
            return layers.penalty(key, value, self._custom)
        if key.endswith("activation"):
            if isinstance(value, dict) and value["class_name"] != "function":
                return self.layer(value)
            name = value["config"] if isinstance(value, dict) else value
            return layers.activation(name, self._custom)
        if isinstance(value, dict) and value.get("class_name") == "function":
            if value["config"] not in self._custom:
                raise UnknownName(value["config"])
            return self._custom[value["config"]]
        return value

    def _sequential(self, config: Config, build: Config) -> Any:
        saved = config["layers"]
        name = _name(config.get("name", "sequential"))
        start = _first_input(saved) or {
            "name": f"{name}_input",
            "batch_input_shape": config.get("build_input_shape") or build.get("input_shape"),
        }
        members = [
            Member(_name_of(each), each["class_name"], self.layer(each))
            for each in saved
            if each["class_name"] != "InputLayer"
        ]
        if start["batch_input_shape"] is None:  # a nested one is built by its first call
            model = keras.Sequential([member.layer for member in members], name=name)
        else:
            value = given = _input(start)
            for member in members:
                with blaming(member.name, member.class_name):
                    value = member.layer(value)
            model = keras.Model(given, value, name=name)
        self.members[id(model)] = members
        return model

    def _functional(self, config: Config) -> Any:
        saved = {_name_of(each): each for each in config["layers"]}
        nodes = _numbered_calls(saved, config["output_layers"])
        made: dict[str, Any] = {}
        results: dict[_Call, Any] = {
            (name, 0): _input(each["config"])
            for name, each in saved.items()
            if each["class_name"] == "InputLayer"
        }
        # From the outputs back, which leaves out what only `add_loss` and `add_metric` read.
        waiting, opened = list(_calls_in(config["output_layers"]))[::-1], set()
        while waiting:
            if (call := waiting.pop()) in results:
                continue
            if missing := [each for each in _calls_in(nodes[call]) if each not in results]:
                if call in opened:
                    raise ValueError(f"{call[0]!r} depends on its own output")
                opened.add(call)
                waiting += [call, *missing]
                continue
            with blaming(call[0], saved[call[0]]["class_name"]):
                results[call] = self._call(saved[call[0]], call, nodes[call], results, made)
        inputs, outputs = (
            _sole(_resolved(config[key], results)) for key in ("input_layers", "output_layers")
        )
        model = keras.Model(inputs, outputs, name=_name(config.get("name", "model")))
        self.members[id(model)] = [
            Member(name, each["class_name"], made.get(name)) for name, each in saved.items()
        ]
        return model

    def _call(
        self, saved: Config, call: _Call, node: Any, results: Mapping[_Call, Any], made: Config
    ) -> Any:
        (name, number), kind = call, saved["class_name"]
        first, named = _resolved(node, results), _resolved(_keywords(node), results)
        if kind in tf_ops.CLASSES:
            label = _name(f"{name}_call_{number}" if number else name)
            return tf_ops.applied(kind, saved["config"], label, first, named)
        if name not in made:
            made[name] = self.layer(saved)
        layer, first = made[name], _sole(first)
        named = {key: value for key, value in named.items() if value is not None}
        if isinstance(layer, _RECURRENT):
            if isinstance(first, list):
                first, *named["initial_state"] = first
        elif isinstance(layer, keras.layers.Attention) and saved["config"].get("causal"):
            named["use_causal_mask"] = True
        elif isinstance(layer, keras.layers.MultiHeadAttention) and self._masked:
            named["query"], reads_masks = first, self._origin.version >= (2, 10)
            for key in named.keys() & {"query", "value", "key"}:
                label = _name(f"{name}_{key}_{number}" if number else f"{name}_{key}")
                named[key] = Copy(keeps_mask=reads_masks, name=label)(named[key])
            first = named.pop("query")
        return layer(first, **named)


def _name(saved: str) -> str:
    """Keras 3 allows no slash, as in DenseNet's `conv1/conv`."""
    return saved.replace("/", "_")


def _name_of(saved: Config) -> str:
    config = saved["config"]
    name: str = saved.get("name") or (config if isinstance(config, dict) else {}).get("name", "")
    return name or "sequential"


def _common(saved: Config) -> Config:
    """Without the arguments of every layer that describe the model's input, or its training."""
    dropped = ("batch_input_shape", "dtype", "dynamic", "trainable")
    config = {key: value for key, value in saved.items() if key not in dropped}
    if "name" in config:
        config["name"] = _name(config["name"])
    dtype = saved.get("dtype")
    policy = dtype["config"]["name"] if isinstance(dtype, dict) else dtype
    return {**config, "dtype": policy} if "float" in str(policy) else config


def _first_input(saved: list[Config]) -> Config | None:
    """Older files have no InputLayer: the first layer holds the shape, however deep it is."""
    if not saved:
        return None
    kind, config = saved[0]["class_name"], saved[0]["config"]
    if kind in _MODELS:
        return _first_input(config if isinstance(config, list) else config["layers"])
    if not config.get("batch_input_shape"):
        return None
    return config if kind == "InputLayer" else {**config, "name": f"{config['name']}_input"}


def _input(config: Config) -> Any:
    with blaming(config["name"], "InputLayer"):
        if config.get("ragged"):
            raise ValueError("a ragged input is not read")
        dtype = config.get("input_dtype") or config.get("dtype")
        return keras.Input(
            batch_shape=tuple(config["batch_input_shape"]),
            dtype=dtype if isinstance(dtype, str) else "float32",
            sparse=config.get("sparse", False),
            name=_name(config["name"]),
        )


def _numbered_calls(saved: Mapping[str, Config], outputs: Any) -> dict[_Call, Any]:
    """A nested model's calls count from 1 if it had inputs of its own, and else from 0."""
    first: dict[str, int] = {}
    for name, number in _calls_in([outputs, *(each["inbound_nodes"] for each in saved.values())]):
        first[name] = min(number, first.get(name, 1))
    return {
        (name, number): node
        for name, each in saved.items()
        for number, node in enumerate(
            each["inbound_nodes"], first.get(name, 0) if each["class_name"] in _MODELS else 0
        )
    }


def _is_tensor(value: Any) -> bool:
    """A tensor is saved as [layer, call, result], and a first argument adds the call's keywords."""
    is_entry = isinstance(value, list | tuple) and len(value) in (3, 4)
    return is_entry and isinstance(value[0], str) and isinstance(value[1], int)


def _tensors_in(value: Any) -> Iterator[Any]:
    if _is_tensor(value):
        yield value
        yield from _tensors_in(value[3:])
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(each)


def _calls_in(value: Any) -> Iterator[_Call]:
    return ((each[0], each[1]) for each in _tensors_in(value) if each[0] != _CONSTANT)


def _keywords(node: Any) -> Config:
    first = next(_tensors_in(node))
    return (first[3] if len(first) == 4 else None) or {}


def _resolved(value: Any, results: Mapping[_Call, Any]) -> Any:
    if _is_tensor(value):
        name, number, result = value[:3]
        return result if name == _CONSTANT else keras.tree.flatten(results[name, number])[result]
    if isinstance(value, dict):
        return {key: _resolved(each, results) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_resolved(each, results) for each in value)
    return value


def _sole(value: Any) -> Any:
    return value[0] if isinstance(value, list) and len(value) == 1 else value
