"""`.npz` files whose bytes depend on their arrays alone."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
import numpy.typing as npt

from tfpipe.files import writing
from tfpipe.graph.class_order import ClassOrders, store_orders

Arrays: TypeAlias = Mapping[str, npt.NDArray[Any]]

# Text is stored end to end where padding would pass both of these.
_PADDED_BYTES = 1 << 24
_PADDED_RATIO = 32
_UTF8, _ENDS = ":utf8", ":ends"


def write_arrays(path: Path, arrays: Arrays, class_orders: ClassOrders | None = None) -> None:
    # Not `np.savez`, which takes the names as keywords and so cannot hold one called `file`.
    with writing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in _members(arrays):
            entry = zipfile.ZipInfo(f"{name}.npy")
            entry.create_system = 3
            with archive.open(entry, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
        store_orders(archive, class_orders or {})


def read_arrays(file: Path | IO[bytes]) -> dict[str, npt.NDArray[Any]]:
    with np.load(file) as archive:
        return unpacked({name: archive[name] for name in archive.files})


def storable(array: npt.NDArray[Any]) -> npt.NDArray[Any]:
    """The array as it is read back. Only text of very uneven lengths is an array of objects."""
    if array.dtype.name == "bfloat16":
        return array.astype(np.float32)
    if array.dtype != object and not (array.dtype.kind == "U" and array.nbytes > _PADDED_BYTES):
        return array
    texts = texts_of(array)
    # NumPy gives every text the room of the longest, at four bytes a character.
    padded = len(texts) * max(map(len, texts), default=0)
    if 4 * padded > _PADDED_BYTES and padded > _PADDED_RATIO * (sum(map(len, texts)) + len(texts)):
        return np.array(texts, object).reshape(array.shape)
    return np.array(texts, str).reshape(array.shape) if array.dtype == object else array


def texts_of(array: npt.NDArray[Any]) -> list[str]:
    return [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in array.flat]


def same_values(old: npt.NDArray[Any], new: npt.NDArray[Any]) -> bool:
    """By their bytes, so that a NaN equals itself and 0.0 is not -0.0."""
    if object in (old.dtype, new.dtype):
        return texts_of(old) == texts_of(new)
    return old.tobytes() == new.tobytes()


def _members(arrays: Arrays) -> Iterator[tuple[str, npt.NDArray[Any]]]:
    for name in sorted(arrays):
        if (array := storable(arrays[name])).dtype != object:
            yield name, array
            continue
        encoded = [text.encode() for text in array.flat]
        yield name + _ENDS, np.cumsum(list(map(len, encoded)), dtype=np.int64).reshape(array.shape)
        yield name + _UTF8, np.frombuffer(b"".join(encoded), np.uint8)


def unpacked(members: Arrays) -> dict[str, npt.NDArray[Any]]:
    """With each pair of `NAME:utf8` and `NAME:ends` as the texts of `NAME`."""
    arrays = dict(members)
    for name in [key.removesuffix(_UTF8) for key in members if key.endswith(_UTF8)]:
        if name + _ENDS in members:
            content, ends = arrays.pop(name + _UTF8).tobytes(), arrays.pop(name + _ENDS)
            spans = pairwise([0, *map(int, ends.flat)])
            texts = [content[start:end].decode() for start, end in spans]
            arrays[name] = np.array(texts, object).reshape(ends.shape)
    return arrays
