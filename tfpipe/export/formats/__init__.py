"""The kinds of file that a model is written as, one a module."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from tfpipe.backend.graphdef.model import Model, Runner
from tfpipe.export.formats import graph_def, onnx, saved_model, tflite


class Format(Protocol):
    FILE_NAME: str

    def write(self, model: Model, path: Path) -> None: ...

    def load(self, path: Path, model: Model) -> Runner:
        """Runs the file as its users would. `model` only tells the names of inputs and outputs."""


FORMATS: Mapping[str, Format] = {
    "saved_model": saved_model,
    "graph_def": graph_def,
    "tflite": tflite,
    "onnx": onnx,
}
# These go through a converter, hold only some ops, and need the extra of their own name.
CONVERTED = ("tflite", "onnx")
