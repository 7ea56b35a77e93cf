"""Rebuilds a model that Keras 1 or 2 saved, from Keras 3 layers that compute the same."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py  # type: ignore[import-untyped]
import keras

from tfpipe.backend.pretrained.keras2 import configs, weights
from tfpipe.backend.pretrained.keras2.behaviour import keras2_hard_sigmoid
from tfpipe.backend.pretrained.keras2.configs import Origin
from tfpipe.backend.pretrained.keras2.models import Rebuilder


def load_hdf5(path: Path, origin: Origin, plugins: Mapping[str, Any]) -> Any:
    with h5py.File(path, "r") as file:
        rebuilder, model = _rebuilt(file.attrs["model_config"], origin, plugins)
        weights.restore_hdf5(rebuilder, model, file["model_weights"])
    return model


def load_archive(path: Path, origin: Origin, plugins: Mapping[str, Any]) -> Any:
    with zipfile.ZipFile(path) as archive:
        rebuilder, model = _rebuilt(archive.read("config.json"), origin, plugins)
        weights.restore_archive(rebuilder, model, archive)
    return model


def _rebuilt(
    text: str | bytes, origin: Origin, plugins: Mapping[str, Any]
) -> tuple[Rebuilder, Any]:
    saved = configs.decode(text)
    custom = {**keras.saving.get_custom_objects(), **plugins}
    rebuilder = Rebuilder(origin, custom, masked=configs.makes_masks(saved, custom))
    # Bidirectional copies its layer through a config, which holds the activation by name.
    with keras.saving.custom_object_scope(
        {**plugins, keras2_hard_sigmoid.__name__: keras2_hard_sigmoid}
    ):
        return rebuilder, rebuilder.layer(saved)
