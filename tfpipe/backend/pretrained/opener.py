"""Opens a model made elsewhere, whatever its kind."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tfpipe.backend.pretrained.sources import files, keras_file, stored
from tfpipe.backend.pretrained.sources.source import Source
from tfpipe.errors import input_error
from tfpipe.spec.model_files import is_keras


def open_graph(path: Path) -> files.OpenedGraph:
    return keras_file.open_graph(path) if is_keras(path) else files.open_graph(path)


def open_source(
    path: Path,
    outputs: Sequence[str],
    constants: Sequence[tuple[str, str]] = (),
    checkpoint: Path | None = None,
    inputs: Sequence[str] = (),
) -> Source:
    """`constants` are names with their values as typed, such as `("is_training", "false")`."""
    if is_keras(path):
        if checkpoint:
            raise input_error(None, f"{path} holds its own weights", "Leave out --checkpoint.")
        return keras_file.read(path, outputs, constants, inputs)
    prefix = files.find_checkpoint(checkpoint) if checkpoint else None
    return stored.read(files.open_graph(path), outputs, constants, prefix, inputs)
