"""Tells from its content, without TensorFlow, what kind of file holds a model or its weights."""

from __future__ import annotations

import zipfile
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

_KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")


class FileKind(Enum):
    KERAS_ARCHIVE = auto()
    KERAS_HDF5 = auto()
    KERAS_WEIGHTS = auto()  # HDF5 with no model in it
    OTHER_HDF5 = auto()
    NPZ = auto()
    OTHER = auto()  # also a folder, a graph, a checkpoint, and a file that cannot be read


def kind_of(path: Path) -> FileKind:
    with suppress(Exception):  # zipfile and h5py each raise their own
        if path.is_file():
            with path.open("rb") as file:
                is_archive = file.read(2) == b"PK"
            return _of_archive(path) if is_archive else _of_hdf5(path)
    return FileKind.OTHER


def _of_archive(path: Path) -> FileKind:
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    if "config.json" in names:
        return FileKind.KERAS_ARCHIVE
    return FileKind.NPZ if any(name.endswith(".npy") for name in names) else FileKind.OTHER


def _of_hdf5(path: Path) -> FileKind:
    import h5py  # type: ignore[import-untyped]  # slow, and most specs name no such file

    with h5py.File(path, "r") as file:
        if "model_config" in file.attrs:
            return FileKind.KERAS_HDF5
        root = file.get("model_weights", file)
        lists_layers = "layer_names" in root.attrs or "layer_names0" in root.attrs
        has_weights = lists_layers or "vars" in root or "layers" in root
        return FileKind.KERAS_WEIGHTS if has_weights else FileKind.OTHER_HDF5


def is_keras(path: Path) -> bool:
    """A damaged file counts if its name says so, to be reported as what it was meant to be."""
    kind = kind_of(path)
    if kind in (FileKind.KERAS_ARCHIVE, FileKind.KERAS_HDF5, FileKind.KERAS_WEIGHTS):
        return True
    return path.suffix.lower() in _KERAS_SUFFIXES and path.is_file()
