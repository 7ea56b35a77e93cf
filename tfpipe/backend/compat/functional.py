"""What imports read of Keras's private parts: the graph inside a functional model."""

from __future__ import annotations

from typing import Any

import keras
from keras.src.models.functional import Functional


def graph_of(model: Any) -> Any | None:
    """The functional model behind a layer; None if its `call` is code of its own."""
    if type(model).call is keras.Sequential.call:
        return model._functional
    return model if type(model).call is Functional.call else None


def calls_in(graph: Any) -> list[Any]:
    """Keras's nodes, each one call of a layer or an operation, in the order that they run."""
    depths = sorted(graph._nodes_by_depth, reverse=True)
    return [call for depth in depths for call in graph._nodes_by_depth[depth] if not call.is_input]


def hold(layer: Any, variable: Any) -> None:
    layer._track_variable(variable)
