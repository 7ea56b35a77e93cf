"""Reads saved weights as arrays under dotted names, one module a kind of file."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from tfpipe.backend.compat.tracing import outside_the_trace
from tfpipe.backend.pretrained.weights import checkpoint, hdf5, keras_model
from tfpipe.files import sha256_of
from tfpipe.runs.artifacts.npz import Arrays, storable, unpacked
from tfpipe.spec.model_files import FileKind, kind_of


def read_saved(path: Path) -> Arrays:
    return _read(path, sha256_of(path))


@lru_cache(maxsize=2)
def _read(path: Path, digest: str) -> Arrays:
    """The digest is there for the cache, which must miss when the file has changed."""
    arrays = {}
    with outside_the_trace():
        for name, value in _entries(path):
            if name in arrays:
                raise ValueError(f"two of its variables have the name {name!r}")
            arrays[name] = storable(np.array(value, object if isinstance(value, bytes) else None))
    return arrays


def _entries(path: Path) -> Iterable[tuple[str, Any]]:
    match kind_of(path), path.suffix.lower():
        case FileKind.KERAS_ARCHIVE, _:
            return keras_model.entries(path)
        case (FileKind.NPZ, _) | (FileKind.OTHER, ".npz"):
            return _npz_entries(path)
        case FileKind.OTHER, ".index":
            return checkpoint.entries(path.with_suffix(""))
    return hdf5.entries(path)


def _npz_entries(path: Path) -> list[tuple[str, Any]]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        # NumPy gives the bytes of any other member, such as a .DS_Store.
        arrays = [(name, array) for name, array in archive.items() if isinstance(array, np.ndarray)]
    if not arrays:
        raise ValueError("it is a zip archive with no NumPy array in it")
    return list(unpacked(dict(arrays)).items())
