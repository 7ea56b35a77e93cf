"""The names and arguments of Keras's classes and functions, known without importing Keras.

`python -m tools.keras_catalog` writes the file that this module reads.
"""

from __future__ import annotations

import json
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, TypeAlias, get_args

from tfpipe.resources import SCHEMAS

CATALOG = SCHEMAS / "keras.json"

Kind: TypeAlias = Literal[
    "layer", "metric", "optimizer", "schedule", "initializer", "regularizer", "constraint"
]


@dataclass(frozen=True)
class Signature:
    parameters: tuple[str, ...]
    positional: int | None  # the most positional arguments; None if there is no limit
    required: tuple[str, ...]
    open: bool  # takes keywords beyond `parameters`


@dataclass(frozen=True)
class PluginSymbol:
    """A class or a function of a plugin."""

    name: str
    kind: Kind | Literal["function"]
    signature: Signature
    call: Signature | None = None
    is_loss: bool = False  # a `keras.losses.Loss`, which stands in the graph as a layer does


_EXTRA: ContextVar[Mapping[str, dict[str, Signature]] | None] = ContextVar("extra", default=None)
_COMPLETE = ContextVar("complete", default=True)


@contextmanager
def extended_by(symbols: Iterable[PluginSymbol], complete: bool = True) -> Iterator[None]:
    """Within the block, the catalog holds these plugin symbols too."""
    extra: dict[str, dict[str, Signature]] = {}
    for symbol in symbols:
        extra.setdefault(symbol.kind, {})[symbol.name] = symbol.signature
        if symbol.call:
            extra.setdefault("call", {})[symbol.name] = symbol.call
    tokens = _EXTRA.set(extra), _COMPLETE.set(complete)
    try:
        yield
    finally:
        _EXTRA.reset(tokens[0])
        _COMPLETE.reset(tokens[1])


def is_complete() -> bool:
    """False if a plugin could not be read, as any unknown name may then be one of its own."""
    return _COMPLETE.get()


def classes(kind: Kind) -> Mapping[str, Signature]:
    """The constructors of one kind, by class name."""
    return _signatures(kind)


def layer_call(type: str) -> Signature:
    """The signature of a layer's `call`, without `training`."""
    return _signatures("call")[type]


def metric_update(type: str) -> Signature | None:
    """The signature of a metric's `update_state`; None for a plugin's."""
    return _of_keras("update").get(type)


def keras_class(name: str) -> Signature | None:
    """The constructor of one of Keras's own classes, of whichever kind."""
    return next((_of_keras(k)[name] for k in get_args(Kind) if name in _catalog()[k]), None)


def loss_of_class(name: str) -> str | None:
    """The function that computes what a class of `keras.losses` does: `huber` for `Huber`."""
    return _catalog()["loss_classes"].get(name)


def functions() -> Mapping[str, Signature]:
    """What an expression can call."""
    return _signatures("function")


def plugin_functions() -> Mapping[str, Signature]:
    return (_EXTRA.get() or {}).get("function", {})


def plugin_function(name: str) -> Signature | None:
    return plugin_functions().get(name)


def short_names(kind: Kind) -> Mapping[str, str]:
    """Keras's other spellings of class names: `he_normal` for `HeNormal`, `adam` for `Adam`."""
    return _catalog()["short_names"].get(kind, {})


def activations() -> tuple[str, ...]:
    return tuple(_catalog()["activations"])


@cache
def _catalog() -> dict[str, Any]:
    return json.loads(CATALOG.read_bytes())


def _signatures(section: str) -> Mapping[str, Signature]:
    extra = (_EXTRA.get() or {}).get(section)
    return ChainMap(extra, _of_keras(section)) if extra else _of_keras(section)


@cache
def _of_keras(section: str) -> dict[str, Signature]:
    return {
        name: Signature(
            tuple(entry["parameters"]), entry["positional"], tuple(entry["required"]), entry["open"]
        )
        for name, entry in _catalog()[section].items()
    }
