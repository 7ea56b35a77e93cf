"""A .keras or .h5 file, traced anew: a layer takes `training` as a Python value only."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from tfpipe.backend.compat import keras_layers
from tfpipe.backend.graphdef.graphs import node_name
from tfpipe.backend.graphdef.passes.inject import inject_constants
from tfpipe.backend.pretrained.keras_files import Unloadable, load_model
from tfpipe.backend.pretrained.sources import function as function_source
from tfpipe.backend.pretrained.sources import names, values
from tfpipe.backend.pretrained.sources.files import OpenedGraph
from tfpipe.backend.pretrained.sources.source import Source, unreached, unused_input
from tfpipe.backend.runtime.failures import cause_of
from tfpipe.errors import input_error
from tfpipe.graph.graph import depth_first
from tfpipe.spec.model_files import FileKind, kind_of

_TRAINING = "training"
_SPELLINGS_OF_TRAINING = (_TRAINING, "is_training", "keras_learning_phase")
_HINT = "Where the model loads, call `model.export(FOLDER)`, and name that folder here."


def open_graph(path: Path) -> OpenedGraph:
    """The whole model in inference mode, with a signature of its inputs and outputs."""
    model = _load(path)
    outputs = _outputs(model)
    traced = function_source.read(_trace(_fed(model, outputs, {}), outputs, training=False))
    return OpenedGraph("Keras", traced.graph, {"serving_default": traced.signature_def()})


def read(
    path: Path,
    outputs: Sequence[str],
    constants: Sequence[tuple[str, str]],
    inputs: Sequence[str] = (),
) -> Source:
    model = _load(path)
    chosen = _chosen(model, outputs)
    cuts = _named(model, inputs, [each.name for each in model.inputs])
    fed = _fed(model, chosen, cuts)
    specs = _specs({each.name: each for each in model.inputs} | cuts)
    given = _given(constants, specs)
    training = bool(given.pop(_TRAINING, False)) if _TRAINING not in specs else False
    function = _trace(fed, chosen, training=training)
    traced, run = function_source.read(function), function_source.call_runner(function)
    used = traced.inputs
    fixed = {node_name(used[name]): value for name, value in given.items() if name in used}
    return Source(
        model=inject_constants(traced, fixed),
        run_calls=lambda calls, watched: run([{**feeds, **given} for feeds in calls], watched),
        files=[path],
        diagnostics=[unreached(name) for name in given if name not in used]
        + [unused_input(name) for name in cuts if name not in used],
    )


def _load(path: Path) -> Any:
    if kind_of(path) is FileKind.KERAS_WEIGHTS:
        hint = 'Save the whole model, with `model.save("model.keras")`.'
        raise input_error(None, f"{path} holds weights, but no graph", hint)
    try:
        model = load_model(path)
    except Unloadable as error:
        message = f"{path} does not load in Keras: {error}"
        raise input_error(None, message, error.hint or _HINT) from error
    if not getattr(model, "inputs", None):
        message = f"{path} declares no inputs: its model is subclassed, or was never built"
        raise input_error(None, message, _HINT)
    return model


def _specs(tensors: Mapping[str, Any]) -> dict[str, tf.TensorSpec]:
    return {name: tf.TensorSpec(each.shape, each.dtype, name) for name, each in tensors.items()}


def _outputs(model: Any) -> dict[str, Any]:
    """By their keys if the model returns a dict, or else by their layers."""
    structure = keras_layers.functional(model).output
    if isinstance(structure, dict) and not any(map(keras.tree.is_nested, structure.values())):
        return dict(structure)
    layers = [_name_of(tensor) for tensor in model.outputs]
    # Where one shared layer gives several, its name means the last.
    keys = [f"{n}_output_{i}" if n in layers[i + 1 :] else n for i, n in enumerate(layers)]
    return dict(zip(keys, model.outputs, strict=True))


def _name_of(tensor: Any) -> str:
    layer, index, _ = keras_layers.keras_origin(tensor)
    return f"{layer}_{index}" if index else layer


def _chosen(model: Any, wanted: Sequence[str]) -> dict[str, Any]:
    outputs = list(_outputs(model))
    if not wanted:
        raise names.no_outputs(outputs)
    return _named(model, wanted, outputs)


def _named(model: Any, wanted: Sequence[str], usual: Sequence[str]) -> dict[str, Any]:
    # Not `layer.output`, which is that of the layer's first call, maybe in another model.
    known = {_name_of(tensor): tensor for tensor in _upstream(model.outputs).values()}
    known |= _outputs(model)
    for name in wanted:
        if names.plain(name) not in known:
            raise names.unknown(name, "output or layer", known, usual)
    return {name: known[name] for name in map(names.plain, wanted)}


def _given(
    constants: Sequence[tuple[str, str]], specs: Mapping[str, tf.TensorSpec]
) -> dict[str, Any]:
    known = {_TRAINING: tf.TensorSpec([], tf.bool), **specs}
    given, texts = {}, dict[str, str]()
    for typed, text in constants:
        name = names.plain(typed)
        name = _TRAINING if name in _SPELLINGS_OF_TRAINING and name not in specs else name
        if name not in known:
            raise names.unknown(typed, "input", known, list(known))
        if texts.setdefault(name, text) != text:
            raise input_error(None, f"the constant {typed!r} is given two values", "Keep one.")
        given[name] = values.constant_for(typed, text, known[name])
    return given


def _fed(model: Any, outputs: Mapping[str, Any], cuts: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the model's inputs and of the cuts that the outputs are computed from."""
    stops = {id(tensor) for tensor in cuts.values()}
    sources = _upstream(outputs.values(), stops)
    inputs = {each.name: each for each in model.inputs if id(each) not in stops} | dict(cuts)
    return {name: tensor for name, tensor in inputs.items() if id(tensor) in sources}


def _trace(inputs: Mapping[str, Any], outputs: Mapping[str, Any], *, training: bool) -> Any:
    part = keras.Model(list(inputs.values()), dict(outputs))
    specs = _specs(inputs)

    def call(feeds: dict[str, tf.Tensor]) -> Any:
        return part([feeds[name] for name in specs], training=training)

    try:
        function = tf.function(call, autograph=False).get_concrete_function(specs)
    except Exception as error:  # a layer's own code runs here, and may raise anything
        raise input_error(None, f"the model cannot be traced: {cause_of(error)}", _HINT) from error
    function.owner = part  # a function holds its variables and tables only weakly
    return function


def _upstream(tensors: Any, stops: Container[int] = ()) -> dict[int, Any]:
    """These Keras tensors and all that they are computed from, by id.

    They are in the order of discovery, which decides the call that a shared layer's name means.
    """
    found = {}

    def sources(tensor: Any) -> list[Any]:
        found[id(tensor)] = tensor
        return [] if id(tensor) in stops else keras_layers.keras_origin(tensor)[2][::-1]

    depth_first(reversed(list(tensors)), sources, id)
    return found
