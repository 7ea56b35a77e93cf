"""Loads one signature of a SavedModel."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from tfpipe.backend.compat import keras_layers
from tfpipe.backend.pretrained.imports.wrappers import Adapter
from tfpipe.backend.runtime.failures import errors_at, op_scope
from tfpipe.errors import input_error, suggest
from tfpipe.spec.types import Located

DEFAULT_SIGNATURE = "serving_default"


@dataclass(frozen=True)
class Signature:
    """`layer` takes and gives tensors in the order of `inputs` and `outputs`."""

    layer: Adapter
    inputs: Mapping[str, tf.TensorSpec]
    outputs: tuple[str, ...]


def load_signature(path: Located[Path], wanted: Located[str] | None) -> Signature:
    with errors_at(path.at, f"{path.value.name} cannot be imported", "Save or download it again."):
        loaded = tf.saved_model.load(str(path.value))
    name = wanted.value if wanted else DEFAULT_SIGNATURE
    if name not in loaded.signatures:
        hint = suggest(name, loaded.signatures, "signatures") or "Save it with `signatures=`."
        raise input_error((wanted or path).at, f"{path.value.name} has no signature {name!r}", hint)
    function = loaded.signatures[name]
    specs = function.structured_input_signature[1]
    inputs = {key: specs[key] for key in sorted(specs)}
    outputs = tuple(sorted(function.structured_outputs))

    def run(tensors: Any, training: bool) -> Any:
        # Through `loaded`, which keeps the function's variables and tables alive.
        given = dict(zip(inputs, tf.nest.flatten(tensors), strict=True))
        results = loaded.signatures[name](**given)
        return [results[key] for key in outputs]

    layer = Adapter(run)
    for variable in function.variables:
        own_name = op_scope(variable.name.partition(":")[0]).replace("/", "_")
        shared = keras.Variable(variable, variable.shape, variable.dtype.name, False, name=own_name)
        keras_layers.hold(layer, shared)
    return Signature(layer, inputs, outputs)
