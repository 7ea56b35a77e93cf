"""Keras's .h5 and .weights.h5 files. Only arrays are read, so no code in them can run."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py  # type: ignore[import-untyped]

from tfpipe.backend.pretrained.hdf5_files import array_of, listed
from tfpipe.graph.nodes import join

# A .weights.h5 file numbers a layer's variables. These are their names, by the group's name
# and by how many there are. Where that does not settle them, they keep their numbers.
_VARIABLES = {
    r"separable_conv\dd": (
        "depthwise_kernel pointwise_kernel",
        "depthwise_kernel pointwise_kernel bias",
    ),
    r"(\w+_)?(dense|conv\dd(_transpose)?)": ("kernel", "kernel bias"),
    r"(\w+_)?cell": ("kernel recurrent_kernel", "kernel recurrent_kernel bias"),
    r"batch_normalization": (
        "moving_mean moving_variance",
        "gamma beta moving_mean moving_variance",
    ),
    r"(layer|group)_normalization": ("gamma beta",),
    r"normalization": ("mean variance count",),
    r"embedding": ("embeddings",),
    r"p_re_lu": ("alpha",),
}


def entries(path: Path) -> Iterator[tuple[str, Any]]:
    if not h5py.is_hdf5(path):
        raise ValueError("it is damaged, or another kind of file")
    with h5py.File(path, "r") as file:
        root = file.get("model_weights", file)
        if listed(root, "layer_names"):
            yield from _named(root)
        elif "vars" in root or "layers" in root:
            yield from _numbered(root, "", "")
        else:
            raise ValueError("it is an HDF5 file, but not one that Keras wrote")


def _named(root: Any) -> Iterator[tuple[str, Any]]:
    """The older layout, with paths such as `model/lstm/lstm_cell/kernel:0`."""
    for layer in listed(root, "layer_names"):
        for key in listed(root[layer], "weight_names"):
            below = f"/{key}".removesuffix(":0").rpartition(f"/{layer}/")[2]
            *inner, variable = below.removeprefix("/").split("/")
            inner = [name for name in inner if not re.search(r"_cell(_\d+)?$", name)]
            yield ".".join([*layer.split("/"), *inner, variable]), array_of(root[layer][key])


def _numbered(group: Any, key: str, scope: str) -> Iterator[tuple[str, Any]]:
    own = group.get("vars", {})
    for number, name in _names(key, list(own)).items():
        yield join(scope, name), array_of(own[number])
    inner = [(key, layer) for key, layer in _sublayers(group) if _has_variables(layer)]
    for inner_key, layer in inner:
        # As in a graph, a layer's inner layer is named only among several.
        is_named = len(inner) > 1 or "layers" in group or not scope
        name = layer["vars"].attrs.get("name", inner_key)
        yield from _numbered(layer, inner_key, join(scope, name) if is_named else scope)


def _sublayers(group: Any) -> Iterator[tuple[str, Any]]:
    for key, child in group.items():
        if key not in ("vars", "optimizer", "metrics"):
            yield from [(key, child)] if "vars" in child else _sublayers(child)


def _has_variables(group: Any) -> bool:
    return len(group["vars"]) > 0 or any(_has_variables(each) for _, each in _sublayers(group))


def _names(key: str, numbers: list[str]) -> dict[str, str]:
    for pattern, choices in _VARIABLES.items():
        if re.fullmatch(rf"(?:{pattern})(_\d+)?", key):
            for names in map(str.split, choices):
                if set(numbers) == set(map(str, range(len(names)))):
                    return {str(number): name for number, name in enumerate(names)}
    return {number: number for number in numbers}
