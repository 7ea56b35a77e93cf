"""`pixels: labels`: images whose pixels are class ids, and must never be blended."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tfpipe.data.table.columns import Array

if TYPE_CHECKING:
    from PIL.Image import Image

_MOST_CLASSES_IN_A_MASK = 32
_LARGEST = {"bool": 1, "int8": 127, "uint8": 255, "int16": 2**15 - 1, "bfloat16": 256}


def stored_dtype(dtype: str) -> type[np.unsignedinteger]:
    return np.uint8 if _LARGEST.get(dtype, 256) < 256 else np.uint16


def class_ids(image: Image, size: tuple[int, int], mode: str, dtype: str) -> Array:
    """Raises `ValueError` for an image that holds none, or one that `dtype` cannot hold."""
    from PIL import Image

    image = image.resize(size, Image.Resampling.NEAREST)
    ids = _one_channel(image) if mode == "L" else np.asarray(image.convert(mode))
    if ids is None:
        raise ValueError("it holds colours, and class ids need a grey or palette image")
    # NumPy 2.1 can crash comparing an array with a Python integer that its type cannot hold.
    largest = np.int64(_LARGEST.get(dtype, 2048 if dtype == "float16" else 65535))
    if (odd := (ids < 0) | (ids > largest) | (ids != np.floor(ids))).any():
        raise ValueError(f"it holds {ids[odd][0]}, but {dtype} class ids run from 0 to {largest}")
    return ids.astype(stored_dtype(dtype))


def invented_values(image: Image, decoded: Array) -> tuple[list[int], list[int]] | None:
    """If it looks like a mask and `decoded` has other values: its class ids, and those values.

    A mask has few values, in flat regions.
    """
    ids = _one_channel(image)
    if ids is None or len(classes := np.unique(ids)) > _MOST_CLASSES_IN_A_MASK:
        return None
    if 2 * np.count_nonzero(ids[:, 1:] != ids[:, :-1]) > ids[:, 1:].size:
        return None
    invented = np.setdiff1d(decoded, classes)
    return (classes.tolist(), invented.tolist()) if len(invented) else None


def _one_channel(image: Image) -> Array | None:
    """Palette indices or grey levels, also from an image that repeats them in each colour."""
    levels = np.asarray(image)
    if levels.ndim == 2:
        return (levels != 0).astype(np.uint8) if image.mode == "1" else levels
    colours = levels[..., :-1] if image.mode.endswith("A") else levels
    return colours[..., 0] if (colours == colours[..., :1]).all() else None
