"""A .keras file, opened by Keras in safe mode."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras

from tfpipe.backend.compat import keras_layers
from tfpipe.backend.layers.statistics import vocabulary_of
from tfpipe.backend.layers.variables import name_variables
from tfpipe.backend.pretrained.keras_files import load_model
from tfpipe.backend.runtime.plugins import offered
from tfpipe.graph.nodes import join


def entries(path: Path) -> Iterator[tuple[str, Any]]:
    return _of_model(load_model(path, offered()), "")


def _of_model(model: Any, scope: str) -> Iterator[tuple[str, Any]]:
    for variable in keras_layers.own_weights(model):
        yield join(scope, variable.name), variable.numpy()
    for layer in model.layers:
        of = _of_model if isinstance(layer, keras.Model) else _of_layer
        yield from of(layer, join(scope, layer.name))


def _of_layer(layer: Any, scope: str) -> Iterator[tuple[str, Any]]:
    for name, variable in name_variables(layer, scope).items():
        yield name, variable.numpy()
    if hasattr(layer, "get_vocabulary"):
        yield from ((join(scope, key), value) for key, value in vocabulary_of(layer).items())
    if isinstance(layer, keras.layers.Discretization):
        yield join(scope, "bin_boundaries"), layer.bin_boundaries
