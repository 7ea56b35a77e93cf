"""The optional parts of the install."""

from __future__ import annotations

import shlex
from importlib.util import find_spec
from pathlib import Path

from tfpipe.errors import Position, input_error

_MODULES = {
    "onnx": ("tf2onnx", "onnx", "onnxruntime"),
    "tflite": ("ai_edge_litert",),
    "mlflow": ("mlflow", "pandas", "sqlalchemy", "alembic"),
    "excel": ("openpyxl",),
    "images": ("PIL",),
    "audio": ("soundfile",),
    "hub": ("huggingface_hub", "keras_hub", "safetensors", "tokenizers"),
    "search": ("optuna",),
}


def require_extra(extra: str, needed_by: str, at: Position | None) -> None:
    """Raises unless the extra is installed. It imports nothing, so it is quick."""
    if missing := [module for module in _MODULES[extra] if find_spec(module) is None]:
        raise input_error(
            at,
            f"{needed_by} needs the `{extra}` extra, and {missing[0]} is not installed",
            _how_to_install(extra),
        )


def _how_to_install(extra: str) -> str:
    project = Path(__file__).resolve().parent.parent
    if (project / "pyproject.toml").is_file():
        return f"Install it: pip install --editable {shlex.quote(f'{project}[{extra}]')}"
    return f'In a clone, run pip install ".[{extra}]"; or pip install "tfpipe[{extra}] @ git+URL".'
