"""Runs an export for MLflow. This file is copied into the model, so it must not import tfpipe."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

Tensors = Mapping[str, tuple[Any, tuple[int, ...] | None]]  # by name, the dtype and the shape


@dataclass(frozen=True)
class Export:
    inputs: Tensors
    outputs: Tensors
    call: Callable[[dict[str, Any]], Mapping[str, Any]]

    def predict(self, data: Any, params: Any = None) -> dict[str, Any]:
        if isinstance(data, np.ndarray) and len(self.inputs) == 1:
            data = dict.fromkeys(self.inputs, data)
        feeds = {name: np.asarray(data[name], dtype) for name, (dtype, _) in self.inputs.items()}
        return {name: _array(value) for name, value in self.call(feeds).items()}


def load(folder: str | Path) -> Export:
    if (path := Path(folder, "saved_model")).exists():
        return _saved_model(str(path))
    if (path := Path(folder, "model.onnx")).exists():
        return _onnx(str(path))
    return _tflite(str(Path(folder, "model.tflite")))


_load_pyfunc = load  # the name that MLflow calls


def _saved_model(path: str) -> Export:
    import tensorflow as tf

    def described(specs: Mapping[str, Any]) -> Tensors:
        return {
            name: _tensor(
                spec.dtype.as_numpy_dtype, None if spec.shape.rank is None else spec.shape
            )
            for name, spec in specs.items()
        }

    model = tf.saved_model.load(path)
    function = model.signatures["serving_default"]
    function.keep_alive = model  # a function refers to its variables only weakly
    return Export(
        described(function.structured_input_signature[1]),
        described(function.structured_outputs),
        lambda feeds: function(**{name: tf.constant(value) for name, value in feeds.items()}),
    )


def _onnx(path: str) -> Export:
    import onnxruntime

    def described(tensors: Iterable[Any]) -> Tensors:
        dtypes = {"float": "float32", "string": "str"}
        kinds = ((each, each.type.removeprefix("tensor(").removesuffix(")")) for each in tensors)
        return {each.name: _tensor(dtypes.get(kind, kind), each.shape) for each, kind in kinds}

    session = onnxruntime.InferenceSession(path)
    outputs = described(session.get_outputs())
    return Export(
        described(session.get_inputs()),
        outputs,
        lambda feeds: dict(zip(outputs, session.run(None, feeds), strict=True)),
    )


def _tflite(path: str) -> Export:
    from ai_edge_litert.interpreter import Interpreter

    def described(details: Mapping[str, Any]) -> Tensors:
        return {n: _tensor(d["dtype"], d["shape_signature"].tolist()) for n, d in details.items()}

    # An interpreter takes one call at a time, and a server makes several at once.
    runner, lock = Interpreter(path).get_signature_runner(), Lock()

    def call(feeds: dict[str, Any]) -> Mapping[str, Any]:
        with lock:
            return runner(**feeds)

    inputs, outputs = runner.get_input_details(), runner.get_output_details()
    return Export(described(inputs), described(outputs), call)


def _tensor(dtype: Any, shape: Iterable[Any] | None) -> tuple[Any, tuple[int, ...] | None]:
    dtype = np.dtype(str if np.dtype(dtype).kind in "OS" else dtype)
    return dtype, None if shape is None else tuple(n if isinstance(n, int) else -1 for n in shape)


def _array(value: Any) -> Any:
    """Text comes as bytes, which JSON cannot hold."""
    array = np.asarray(value)
    if array.dtype.kind not in "OS":
        return array
    texts = [each.decode() if isinstance(each, bytes) else each for each in array.flat]
    return np.array(texts, str).reshape(array.shape)
