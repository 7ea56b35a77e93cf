"""Writes `schemas/keras.json` from the installed Keras: `python -m tools.keras_catalog`."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Iterable
from inspect import Parameter
from typing import Any

import keras

from tfpipe.backend.layers.impute import Impute
from tfpipe.spec.keras import releases
from tfpipe.spec.keras.catalog import CATALOG

_FAMILIES = {
    "layer": (keras.layers, keras.layers.Layer),
    "metric": (keras.metrics, keras.metrics.Metric),
    "optimizer": (keras.optimizers, keras.optimizers.Optimizer),
    "schedule": (keras.optimizers.schedules, keras.optimizers.schedules.LearningRateSchedule),
    "initializer": (keras.initializers, keras.initializers.Initializer),
    "regularizer": (keras.regularizers, keras.regularizers.Regularizer),
    "constraint": (keras.constraints, keras.constraints.Constraint),
}

# Abstract, or in need of Python code or of files.
_CLASSES_LEFT_OUT = {
    "Wrapper", "InputLayer", "Lambda", "TFSMLayer", "FlaxLayer", "JaxLayer", "TorchModuleWrapper",
    "MeanMetricWrapper", "MultiOptimizer", "LossScaleOptimizer",
}  # fmt: skip

# They take Python callables, or give something that is not a tensor.
_FUNCTIONS_LEFT_OUT = {
    "associative_scan", "cond", "custom_gradient", "fori_loop", "grad", "jvp", "map", "scan",
    "switch", "vectorize", "vectorized_map", "while_loop", "convert_to_numpy", "is_tensor",
    "get", "serialize", "deserialize",
}  # fmt: skip

_OWN_FUNCTIONS: dict[str, Callable[..., None]] = {
    "classes": lambda input: None,
    "grad": lambda y, x: None,
    "random_normal": lambda shape, mean=0.0, stddev=1.0: None,
    "random_uniform": lambda shape, minval=0.0, maxval=1.0: None,
}

# Read out of **kwargs by the constructor, so that no signature shows them.
_UNLISTED = {"LayerNormalization": ["rms_scaling"]}

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def generate() -> dict[str, Any]:
    exported = {kind: _exported(*family) for kind, family in _FAMILIES.items()}
    exported["layer"]["Impute"] = Impute
    catalog: dict[str, Any] = {
        kind: {name: _constructor(cls) for name, cls in found.items() if name[0].isupper()}
        for kind, found in exported.items()
    }
    catalog["layer"]["Embedding"]["required"].remove("input_dim")  # a vocabulary can set it
    for schedule in catalog["schedule"].values():  # the stage's length is its default
        schedule["required"] = [name for name in schedule["required"] if name != "decay_steps"]
    for optimizer in catalog["optimizer"].values():  # no loss is scaled, so nor is a gradient
        optimizer["parameters"].remove("loss_scale_factor")
    catalog["call"] = {
        name: _describe(p for p in _parameters(cls.call)[1:] if p.name != "training")
        for name, cls in exported["layer"].items()
    }
    catalog["update"] = {
        name: _describe(_parameters(inspect.unwrap(cls.update_state))[1:])
        for name, cls in exported["metric"].items()
    }
    catalog["loss_classes"] = _loss_classes()
    catalog["function"] = {name: _describe(_parameters(f)) for name, f in _functions().items()}
    catalog["short_names"] = {
        kind: {name: cls.__name__ for name, cls in exported[kind].items() if name[0].islower()}
        for kind in ("initializer", "regularizer", "constraint")
    } | {"optimizer": {name.lower(): name for name in exported["optimizer"]}}
    catalog["activations"] = sorted(_public_functions(keras.activations))
    return catalog


def _exported(module: Any, base: type) -> dict[str, Any]:
    return {
        name: cls
        for name, cls in inspect.getmembers(module, inspect.isclass)
        if issubclass(cls, base) and cls is not base and name not in _CLASSES_LEFT_OUT
    }


def _public_functions(module: Any, prefix: str = "") -> dict[str, Callable[..., Any]]:
    members = inspect.getmembers(module, inspect.isfunction)
    return {prefix + name: f for name, f in members if name not in _FUNCTIONS_LEFT_OUT}


def _functions() -> dict[str, Callable[..., Any]]:
    found = _public_functions(keras.losses) | _public_functions(keras.ops) | _OWN_FUNCTIONS
    for name in ("linalg", "image", "nn"):
        found |= _public_functions(getattr(keras.ops, name), f"{name}.")
    return found | _public_functions(keras.losses, "losses.")


def _loss_classes() -> dict[str, str]:
    """Each class with its function, under `losses.` where keras.ops has another of that name."""
    by_letters = {
        name.replace("_", ""): f"losses.{name}" if hasattr(keras.ops, name) else name
        for name in _public_functions(keras.losses)
    }
    names = _exported(keras.losses, keras.losses.Loss)
    return {name: by_letters[name.lower()] for name in names if name.lower() in by_letters}


def _parameters(function: Callable[..., Any]) -> list[Parameter]:
    return list(inspect.signature(function).parameters.values())


def _describe(parameters: Iterable[Parameter]) -> dict[str, Any]:
    every = list(parameters)
    kinds = [p.kind for p in every]
    named = [p for p in every if p.kind not in _VARIADIC]
    variadic = Parameter.VAR_POSITIONAL in kinds
    return {
        "parameters": [p.name for p in named],
        "positional": None if variadic else sum(kind in _POSITIONAL for kind in kinds),
        "required": [p.name for p in named if p.default is Parameter.empty],
        "open": Parameter.VAR_KEYWORD in kinds,
    }


def _constructor(cls: type) -> dict[str, Any]:
    """Follows **kwargs up the bases. Keras's root classes refuse whatever is left over."""
    own, *inherited = [
        _describe(_parameters(vars(base)["__init__"])[1:])
        for base in cls.__mro__[:-1]
        if "__init__" in vars(base) and base.__name__ != "Operation"
    ] or [_describe([])]
    names, passes_on = own["parameters"] + _UNLISTED.get(cls.__name__, []), own["open"]
    for base in inherited:
        if not passes_on:
            break
        # What a base requires, such as a convolution's rank, the subclass passes itself.
        names += [name for name in base["parameters"] if name not in base["required"]]
        passes_on = base["open"]
    return own | {"parameters": list(dict.fromkeys(names)), "open": False}


def render(catalog: dict[str, Any]) -> str:
    """JSON with one entry a line, so that a new Keras gives a readable diff."""

    def section(entries: dict[str, Any] | list[str]) -> str:
        if isinstance(entries, list):
            return json.dumps(entries)
        lines = (f'  "{name}": {json.dumps(entries[name])}' for name in sorted(entries))
        return "{\n" + ",\n".join(lines) + "\n }"

    return "{\n" + ",\n".join(f' "{k}": {section(v)}' for k, v in catalog.items()) + "\n}\n"


if __name__ == "__main__":
    if older := releases.older_keras():
        raise SystemExit(f"The catalog describes the newest Keras, and {older} is installed.")
    CATALOG.write_text(render(generate()), encoding="utf-8")
