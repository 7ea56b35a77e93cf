"""The JSON in which Keras 1 and 2 describe a model, and who wrote it."""

from __future__ import annotations

import json
import re
from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfpipe.backend.runtime.failures import cause_of

Config = dict[str, Any]


@dataclass(frozen=True)
class Origin:
    """The Keras that wrote a file."""

    release: str
    backend: str = "tensorflow"

    @property
    def version(self) -> tuple[int, ...]:
        """Major and minor; empty if the file names none."""
        return tuple(map(int, re.findall(r"\d+", self.release)[:2]))

    @property
    def is_standalone(self) -> bool:
        """Keras before it became part of TensorFlow."""
        return self.version < (2, 4) and not self.release.endswith("tf")


class UnknownName(Exception):
    """Its text is a class or function that neither Keras nor a plugin has."""


class LayerRefused(Exception):
    def __init__(self, name: str, class_name: str, cause: BaseException) -> None:
        super().__init__(name)
        self.layer = f"{name!r} ({class_name})"
        self.cause = cause

    @property
    def reason(self) -> str:
        return cause_of(self.cause)


@contextmanager
def blaming(name: str, class_name: str) -> Iterator[None]:
    """Whatever fails in the block is reported under the innermost layer's name."""
    try:
        yield
    except LayerRefused:
        raise
    except Exception as error:  # a layer's own code runs here, and may raise anything
        raise LayerRefused(name, class_name, error) from error


def decode(text: str | bytes) -> Config:
    saved: Config = json.loads(text, object_hook=_value)
    return saved


def _value(saved: Config) -> Any:
    """The two formats each have their own spelling for what JSON lacks."""
    match saved:
        case {"class_name": "__tuple__", "items": items} | {
            "class_name": "__tuple__",
            "config": items,
        }:
            return tuple(items["value"] if isinstance(items, dict) else items)
        case {"class_name": "TensorShape", "items": items} | {"type": "ndarray", "value": items}:
            return items
        case {"class_name": "__ellipsis__"}:
            return ...
        case {"class_name": "__numpy__" | "__tensor__", "config": {"value": value, "dtype": dtype}}:
            return value if dtype == "string" else np.array(value, dtype).tolist()
        case {"class_name": "__slice__", "config": bounds}:
            return bounds
        case {"class_name": "__bytes__", "config": {"value": value}}:
            return value.encode()
    return saved


def makes_masks(saved: Any, custom: Container[str]) -> bool:
    """Whether any layer may start a mask."""
    if isinstance(saved, dict):
        kind = saved.get("class_name")
        if saved.get("mask_zero") or kind == "Masking" or (kind and kind in custom):
            return True
        saved = list(saved.values())
    return isinstance(saved, list) and any(makes_masks(each, custom) for each in saved)
