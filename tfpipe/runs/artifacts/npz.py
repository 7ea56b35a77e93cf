"""`.npz` files whose bytes depend on their arrays alone."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from tfpipe.files import writing
from tfpipe.graph.class_order import ClassOrders, store_orders

Arrays: TypeAlias = Mapping[str, npt.NDArray[Any]]


def write_arrays(path: Path, arrays: Arrays, class_orders: ClassOrders | None = None) -> None:
    # Not `np.savez`, which takes the names as keywords and so cannot hold one called `file`.
    with writing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name in sorted(arrays):
            entry = zipfile.ZipInfo(f"{name}.npy")
            entry.create_system = 3
            with archive.open(entry, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, storable(arrays[name]), allow_pickle=False)
        store_orders(archive, class_orders or {})


def read_arrays(path: Path) -> dict[str, npt.NDArray[Any]]:
    with np.load(path) as archive:
        return {name: archive[name] for name in archive.files}


def storable(array: npt.NDArray[Any]) -> npt.NDArray[Any]:
    """The array in a type that plain NumPy reads back without pickle."""
    if array.dtype.name == "bfloat16":
        return array.astype(np.float32)
    if array.dtype != object:
        return array
    texts = [v.decode(errors="replace") if isinstance(v, bytes) else v for v in array.flat]
    return np.array(texts, dtype=str).reshape(array.shape)
