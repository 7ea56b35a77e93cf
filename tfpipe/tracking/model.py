"""Wraps an export stage's files, unchanged, as an MLflow model."""

from __future__ import annotations

import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow.pyfunc
from mlflow.models import Model, ModelSignature
from mlflow.types import Schema, TensorSpec

from tfpipe.tracking import tfpipe_export

# The formats in the order of preference, with the package that runs each.
_RUNNERS = {"saved_model": "tensorflow", "onnx": "onnxruntime", "tflite": "ai-edge-litert"}


@contextmanager
def saved_as_model(files: Sequence[Path], formats: Collection[str], run_id: str) -> Iterator[Path]:
    """A temporary folder that holds the model."""
    if not (runner := next((_RUNNERS[each] for each in _RUNNERS if each in formats), None)):
        raise ValueError(f"that needs one of the formats {', '.join(_RUNNERS)}")
    with TemporaryDirectory() as temporary:
        export, model = Path(temporary, "export"), Path(temporary, "model")
        export.mkdir()
        for file in files:
            (shutil.copytree if file.is_dir() else shutil.copyfile)(file, export / file.name)
        loaded = tfpipe_export.load(export)
        mlflow.pyfunc.save_model(
            str(model),
            loader_module=Path(tfpipe_export.__file__).stem,
            code_paths=[tfpipe_export.__file__],
            data_path=str(export),
            mlflow_model=Model(run_id=run_id),
            signature=ModelSignature(_schema(loaded.inputs), _schema(loaded.outputs)),
            pip_requirements=[f"{name}=={version(name)}" for name in ("numpy", runner)],
        )
        yield model


def _schema(tensors: tfpipe_export.Tensors) -> Schema | None:
    """None if a tensor's rank is unknown, which MLflow cannot express."""
    if not tensors or any(shape is None for _, shape in tensors.values()):
        return None
    return Schema([TensorSpec(*tensors[name], name) for name in sorted(tensors)])
