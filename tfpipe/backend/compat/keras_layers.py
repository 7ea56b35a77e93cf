"""The private parts of Keras's layers: variables, masks, graphs, and their use by replicas."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any
from unittest.mock import patch

import keras
from keras.src.backend.common import global_state
from keras.src.backend.common.masking import get_keras_mask, set_keras_mask
from keras.src.models.functional import Functional

__all__ = ["get_keras_mask", "set_keras_mask"]


def sublayers(layer: Any) -> list[Any]:
    return layer._flatten_layers(include_self=False, recursive=False)


def all_layers(layer: Any) -> list[Any]:
    return layer._flatten_layers()


def own_weights(layer: Any) -> list[Any]:
    return [*layer._trainable_variables, *layer._non_trainable_variables]


def hold(layer: Any, variable: Any) -> None:
    layer._track_variable(variable)


def activity_losses(layer: Any) -> list[Any]:
    """What the layer's last call added to the loss; `layer.losses` has its regularizers too."""
    return [loss for inner in all_layers(layer) for loss in inner._get_own_losses()]


def idf_weights(layer: Any) -> Any | None:
    """TextVectorization leaves them to a lookup layer of its own."""
    return getattr(getattr(layer, "_lookup_layer", layer), "idf_weights", None)


def wrap_call(layer: Any, wrap: Callable[[Any], Any]) -> None:
    """Once, and for this layer alone, which the run has made or loaded."""
    if "call" not in vars(layer):
        layer.call = wrap(layer.call)


def pass_masks_on(layer: Any) -> None:
    """Since Keras 3.16, these layers work out their output's mask, and then do not pass it on."""
    for inner in all_layers(layer):
        bidirectional = isinstance(inner, keras.layers.Bidirectional)
        if bidirectional and inner.return_state:
            inner.compute_mask = _masks_before_states(inner)
        if bidirectional or isinstance(inner, keras.layers.RNN | keras.layers.TimeDistributed):
            inner.supports_masking = True
        if isinstance(inner, keras.layers.TimeDistributed):
            inner.compute_mask = _mask_of_steps


@contextmanager
def dropping_masks() -> Iterator[None]:
    """Those layers, if made in the block, drop their output's mask in any Keras, as in 3.16."""

    def dropping(initialize: Callable[..., None]) -> Callable[..., None]:
        @wraps(initialize)  # Keras reads its signature
        def then_drop(layer: Any, *arguments: Any, **keywords: Any) -> None:
            initialize(layer, *arguments, **keywords)
            layer.supports_masking = False

        return then_drop

    with ExitStack() as undo:
        for kind in (keras.layers.RNN, keras.layers.Bidirectional, keras.layers.TimeDistributed):
            undo.enter_context(patch.object(kind, "__init__", dropping(kind.__init__)))
        yield


def _masks_before_states(bidirectional: Any) -> Callable[[Any, Any], Any]:
    count = 2 if bidirectional.merge_mode is None else 1
    kept = bidirectional.return_sequences
    return lambda inputs, mask: keras.tree.flatten(mask)[:1] * count if kept else None


def _mask_of_steps(inputs: Any, mask: Any) -> Any:
    """A mask of more axes, as of the words in each sentence, may not fit the result."""
    return mask if mask is not None and len(mask.shape) == 2 else None


def functional(model: Any) -> Any:
    """A Sequential model keeps its graph of layers in a Functional one."""
    return getattr(model, "_functional", None) or model


def graph_of(model: Any) -> Any | None:
    """The functional model behind a layer; None if its `call` is code of its own."""
    if type(model).call is keras.Sequential.call:
        return model._functional
    return model if type(model).call is Functional.call else None


def calls_in(graph: Any) -> list[Any]:
    """Keras's nodes, each one call of a layer or an operation, in the order that they run."""
    depths = sorted(graph._nodes_by_depth, reverse=True)
    return [call for depth in depths for call in graph._nodes_by_depth[depth] if not call.is_input]


def keras_origin(tensor: Any) -> tuple[str, int, list[Any]]:
    """The name of the layer that made a Keras tensor, which of its results it is, and from what."""
    layer, call, index = tensor._keras_history
    return layer.name, index, layer._inbound_nodes[call].input_tensors


def operation_of(tensor: Any) -> Any:
    return tensor._keras_history.operation


def operations_behind(tensors: list[Any], known: Container[Any] = ()) -> list[Any]:
    """The layers and operations that Keras tensors come from, leaving out those that are known."""
    found: dict[Any, None] = {}
    seen, waiting = set(), list(tensors)
    while waiting:
        operation, index, _ = waiting.pop()._keras_history
        if (operation, index) not in seen:
            seen.add((operation, index))
            found[operation] = None
            waiting += operation._inbound_nodes[index].input_tensors
    return [operation for operation in found if operation not in known]


@contextmanager
def fresh_automatic_names() -> Iterator[None]:
    """Keras numbers unnamed layers across the process; within this block it starts anew."""
    before = global_state.get_global_attribute("object_name_uids")
    global_state.set_global_attribute("object_name_uids", defaultdict(int))
    try:
        yield
    finally:
        global_state.set_global_attribute("object_name_uids", before)


@contextmanager
def before_allocating(check: Callable[[Any], None]) -> Iterator[None]:
    """Calls `check` on each variable made in the block, while it has a shape and no value."""
    initialize = keras.Variable._initialize_with_initializer

    def checked(variable: Any, initializer: Any) -> None:
        check(variable)
        initialize(variable, initializer)

    with patch.object(keras.Variable, "_initialize_with_initializer", checked):
        yield


@contextmanager
def recorded_initializers() -> Iterator[dict[int, Any]]:
    """The initializer of each variable made in the block, by `id`. Keras does not keep it."""
    recorded: dict[int, Any] = {}
    initialize = keras.Variable._initialize_with_initializer

    def record(variable: Any, initializer: Any) -> None:
        recorded[id(variable)] = initializer
        initialize(variable, initializer)

    with patch.object(keras.Variable, "_initialize_with_initializer", record):
        yield recorded


@contextmanager
def replica_overrides(
    moments: Callable[[Any, Any, Any], Any], may_write: Callable[[], bool]
) -> Iterator[None]:
    """BatchNormalization asks `moments`, and a variable ignores a write unless `may_write`."""
    own_assign = keras.Variable._direct_assign

    def assign(variable: Any, value: Any) -> None:
        if may_write():
            own_assign(variable, value)

    with (
        patch.object(keras.layers.BatchNormalization, "_moments", moments),
        patch.object(keras.Variable, "_direct_assign", assign),
    ):
        yield


@contextmanager
def before_renorm_update(hook: Callable[[], None]) -> Iterator[None]:
    """BatchNormalization with `renorm` calls `hook` between reading and writing its statistics."""
    normalization = keras.layers.BatchNormalization
    update = normalization._update_renorm_statistics

    def hooked(*arguments: Any) -> None:
        hook()
        update(*arguments)

    with patch.object(normalization, "_update_renorm_statistics", hooked):
        yield


def reduction_axes(normalization: Any) -> list[int]:
    return list(normalization._reduction_axes)
