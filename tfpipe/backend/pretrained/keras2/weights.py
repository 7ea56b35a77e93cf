"""Finds each layer's arrays in a file of Keras 1 or 2, and assigns them."""

from __future__ import annotations

import re
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py  # type: ignore[import-untyped]
import keras
import numpy as np

from tfpipe.backend.compat import keras_layers
from tfpipe.backend.pretrained.hdf5_files import array_of, listed
from tfpipe.backend.pretrained.keras2.configs import blaming
from tfpipe.backend.pretrained.keras2.models import Rebuilder

_LISTS_OF_LAYERS = ("layers", "_layer_checkpoint_dependencies")  # the second up to Keras 2.13


def restore_hdf5(rebuilder: Rebuilder, model: Any, root: Any) -> None:
    """Each of the model's layers has one list of arrays, however many layers are inside it."""
    # Old files do not name a Sequential that is inside another, so its group is found by position.
    unclaimed = listed(root, "layer_names")
    members = rebuilder.members[id(model)]
    unclaimed = [name for name in unclaimed if name not in {each.name for each in members}]
    unclaimed = [name for name in unclaimed if listed(root[name], "weight_names")]
    for member in members:
        if member.layer is None or not member.layer.weights:
            continue
        with blaming(member.name, member.class_name):
            group = root[member.name if member.name in root or not unclaimed else unclaimed.pop(0)]
            names = listed(group, "weight_names")
            arrays = [array_of(group[name]) for name in names]
            leaves = list({id(each): each for each in _leaves(rebuilder, member.layer)}.values())
            owners = _by_name(leaves, names) or _by_order(rebuilder, member.layer)
            if len(leaves) > 1 and len(owners) != len(arrays):
                raise ValueError(f"it has {len(owners)} variables, and the file {len(arrays)}")
            owners = owners if len(leaves) > 1 else leaves * len(arrays)
            for leaf in leaves:
                _assign(leaf, [a for a, owner in zip(arrays, owners, strict=True) if owner is leaf])


def _inner(rebuilder: Rebuilder, layer: Any) -> list[Any]:
    if id(layer) in rebuilder.members:
        return [each.layer for each in rebuilder.members[id(layer)] if each.layer is not None]
    return keras_layers.sublayers(layer)


def _leaves(rebuilder: Rebuilder, layer: Any) -> Iterator[Any]:
    """The layers that own variables."""
    if keras_layers.own_weights(layer):
        yield layer
    for inner in _inner(rebuilder, layer):
        yield from _leaves(rebuilder, inner)


def _by_name(leaves: Sequence[Any], names: Sequence[str]) -> list[Any]:
    """Each array's layer, if the names settle it. They do not once a layer was renamed."""
    named = {leaf.name: leaf for leaf in leaves}
    owners = [named.get(name.rpartition("/")[0].rpartition("/")[2]) for name in names]
    fits = all(owners.count(leaf) == len(keras_layers.own_weights(leaf)) for leaf in leaves)
    return owners if fits and None not in owners else []


def _by_order(rebuilder: Rebuilder, layer: Any) -> list[Any]:
    """Each array's layer: Keras 2 lists what trained when it was saved, and then the rest."""

    def split(layer: Any) -> tuple[list[Any], list[Any]]:
        own = keras_layers.own_weights(layer)
        trained = [(layer, variable) for variable in own if variable.trainable]
        rest = [(layer, variable) for variable in own if not variable.trainable]
        for inner_trained, inner_rest in map(split, _inner(rebuilder, layer)):
            trained += inner_trained
            rest += inner_rest
        return ([], trained + rest) if id(layer) in rebuilder.frozen else (trained, rest)

    trained, rest = split(layer)
    return list({id(variable): owner for owner, variable in trained + rest}.values())


def restore_archive(rebuilder: Rebuilder, model: Any, archive: zipfile.ZipFile) -> None:
    with archive.open("model.weights.h5") as stream, h5py.File(stream, "r") as file:
        _Archive(rebuilder, archive, file).restore(model, "")


class _Archive:
    """A layer's group is named after its attribute or, in a list, after its class."""

    def __init__(self, rebuilder: Rebuilder, archive: zipfile.ZipFile, file: Any) -> None:
        self._rebuilder = rebuilder
        self._archive = archive
        self._assets = {name.replace("\\", "/"): name for name in archive.namelist()}
        self._restored: set[int] = set()
        self._tree: dict[str, dict[str, Any]] = defaultdict(dict)
        file.visititems(self._note)

    def _note(self, path: str, item: Any) -> None:
        parent = ""
        for key in re.split(r"[/\\]", path):  # a file from Windows has backslashes
            self._tree[parent][key] = item
            parent = f"{parent}/{key}"

    def restore(self, layer: Any, path: str) -> None:
        self._restored.add(id(layer))
        stored = {key: array_of(item) for key, item in self._tree[f"{path}/vars"].items()}
        if hasattr(layer, "get_vocabulary"):
            self._restore_vocabulary(layer, path, stored)
        elif keras_layers.own_weights(layer):
            _assign(layer, [stored[key] for key in sorted(stored, key=int)])
        if id(layer) in self._rebuilder.members:
            key = next((key for key in _LISTS_OF_LAYERS if key in self._tree[path]), "layers")
            members = self._rebuilder.members[id(layer)]
            self._restore_list([(m.name, m.class_name, m.layer) for m in members], f"{path}/{key}")
            return
        for key, value in list(vars(layer).items()):
            if isinstance(value, keras.layers.Layer) and value.weights:
                if id(value) not in self._restored:
                    spelled = key if key in self._tree[path] else f"_{key}"
                    self.restore(value, f"{path}/{spelled}")
            elif isinstance(value, list) and key in self._tree[path]:
                inner = [each for each in value if isinstance(each, keras.layers.Layer)]
                self._restore_list([(e.name, type(e).__name__, e) for e in inner], f"{path}/{key}")
        if any(id(leaf) not in self._restored for leaf in _leaves(self._rebuilder, layer)):
            raise ValueError("the file lacks the weights of a layer inside it")

    def _restore_list(self, members: Sequence[tuple[str, str, Any]], path: str) -> None:
        groups = defaultdict(list)
        for key in sorted(self._tree[path], key=lambda key: (len(key), key)):
            groups[re.sub(r"_\d+$|_", "", key)].append(key)  # some releases skip numbers
        for name, class_name, layer in members:
            if id(layer) not in self._restored:
                keys = groups[class_name.rpartition(">")[2].replace("_", "").lower()]
                key = keys.pop(0) if keys else ""
                if layer is not None:
                    with blaming(name, class_name):
                        self.restore(layer, f"{path}/{key}")

    def _restore_vocabulary(self, layer: Any, path: str, stored: dict[str, Any]) -> None:
        layer.load_own_variables(stored)
        if asset := self._assets.get(f"assets{path}/vocabulary.txt"):
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "vocabulary.txt").write_bytes(self._archive.read(asset))
                layer.load_assets(folder)


def _assign(layer: Any, arrays: list[Any]) -> None:
    variables = keras_layers.own_weights(layer)
    arrays = _converted(layer, arrays)
    expected, found = ([tuple(each.shape) for each in side] for side in (variables, arrays))
    if expected != found:
        raise ValueError(f"its variables have the shapes {expected}, and the file's {found}")
    for variable, array in zip(variables, arrays, strict=True):
        variable.assign(array)
    if isinstance(layer, keras.layers.Normalization):
        layer.finalize_state()


def _converted(layer: Any, arrays: list[Any]) -> list[Any]:
    """From the layouts of Keras 1 and of cuDNN, which the number and shapes of the arrays tell."""
    if isinstance(layer, keras.layers.Conv1D) and arrays and arrays[0].shape[1:2] == (1,):
        return [arrays[0][:, 0] if arrays[0].ndim == 4 else arrays[0], *arrays[1:]]
    if not isinstance(layer, keras.layers.LSTMCell | keras.layers.GRUCell):
        return arrays
    is_lstm = isinstance(layer, keras.layers.LSTMCell)
    gates = (0, 2, 1, 3) if is_lstm else (0, 1, 2)  # Keras 1 has i, c, f, o
    if len(arrays) == 3 * len(gates):
        return [np.hstack([arrays[3 * gate + part] for gate in gates]) for part in range(3)]
    if len(arrays) == 3 and arrays[2].shape == (2 * len(gates) * layer.units,):
        kernels, recurrents = (np.hsplit(array, len(gates)) for array in arrays[:2])
        biases = arrays[2].reshape(2, -1)
        return [
            np.hstack([kernel.T.reshape(kernel.shape, order="F") for kernel in kernels]),
            np.hstack([recurrent.T for recurrent in recurrents]),
            biases.sum(axis=0) if is_lstm else biases,
        ]
    return arrays
