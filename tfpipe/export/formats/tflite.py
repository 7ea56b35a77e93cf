"""A TFLite flatbuffer of builtin ops, with one signature."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.backend.graphdef.model import Arrays, Model, Runner
from tfpipe.export.formats import erf, saved_model
from tfpipe.export.formats.converting import (
    UnsupportedGraph,
    converter_errors,
    refuse_random_ops,
    refuse_types,
)
from tfpipe.export.formats.unroll import unroll_loops
from tfpipe.export.formats.zeros import ignore_sign_of_zero

FILE_NAME = "model.tflite"


@dataclass(frozen=True)
class Quantization:
    kind: str  # float16, dynamic or int8
    calibration: Sequence[Arrays] = ()  # the batches on which int8 measures its ranges


def write(model: Model, path: Path, quantization: Quantization | None = None) -> None:
    refuse_random_ops(model)
    if lists := [node.name for node in model.graph.node if node.op.startswith("TensorArray")]:
        raise UnsupportedGraph(
            "a TensorFlow 1 loop over a TensorArray", lists, "Use another format."
        )
    refuse_types(model, [tf.resource, tf.string, tf.float64])
    model = erf.decompose(unroll_loops(ignore_sign_of_zero(model)), erf.FOR_TFLITE)
    with tempfile.TemporaryDirectory() as scratch, converter_errors(model):
        # Only from a SavedModel does the converter keep the names, in a signature.
        source = Path(scratch, saved_model.FILE_NAME)
        saved_model.write(model, source)
        converter = tf.lite.TFLiteConverter.from_saved_model(str(source))
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        if quantization:
            _quantize(converter, quantization, model)
        content = _convert(converter)
    path.write_bytes(content)


def load(path: Path, model: Model) -> Runner:
    specs, _ = model.specs()
    with converter_errors(model):
        from ai_edge_litert.interpreter import Interpreter

        signature = Interpreter(model_content=path.read_bytes()).get_signature_runner()

    def run(feeds: Arrays) -> Arrays:
        with converter_errors(model):
            return {name: np.asarray(a) for name, a in signature(**_typed(feeds, specs)).items()}

    return run


def _quantize(converter: Any, quantization: Quantization, model: Model) -> None:
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if quantization.kind == "float16":
        converter.target_spec.supported_types = [tf.float16]
    elif quantization.kind == "int8":
        specs, _ = model.specs()
        batches = [_typed(batch, specs) for batch in quantization.calibration]
        converter.representative_dataset = lambda: iter(batches)


def _convert(converter: Any) -> bytes:
    try:
        return converter.convert()
    except Exception as error:
        for detail in getattr(error, "errors", ()):
            if op := detail.operator.name.removeprefix("tf."):
                places = [call.name.partition("@")[0] for call in detail.location.call]
                raise UnsupportedGraph(f"the op {op}", places) from error
        raise


def _typed(feeds: Arrays, specs: dict[str, tf.TensorSpec]) -> dict[str, np.ndarray]:
    return {name: np.array(feeds[name], spec.dtype.as_numpy_dtype) for name, spec in specs.items()}
