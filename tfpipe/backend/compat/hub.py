"""Imports keras-hub, which looks for two private functions where Keras 3.15 had them."""

from __future__ import annotations

import importlib.util
from typing import Any

from keras.src import backend
from keras.src.backend.common import masking

_MOVED = ("get_keras_mask", "set_keras_mask")


def import_keras_hub() -> Any:
    lent = [name for name in _MOVED if not hasattr(backend, name)]
    for name in lent:
        setattr(backend, name, getattr(masking, name))
    try:
        return importlib.import_module("keras_hub")
    finally:
        for name in lent:
            delattr(backend, name)


def has_converter(family: str) -> bool:
    """Whether keras-hub, once imported, reads this family of transformers."""
    return bool(importlib.util.find_spec(f"keras_hub.src.utils.transformers.convert_{family}"))
