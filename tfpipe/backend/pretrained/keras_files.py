"""Opens a Keras model of any age without running code from it, or says why it does not open."""

from __future__ import annotations

import json
import re
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import h5py  # type: ignore[import-untyped]
import keras

from tfpipe.backend.compat import keras_layers
from tfpipe.backend.pretrained import keras2
from tfpipe.backend.pretrained.hdf5_files import text_of
from tfpipe.backend.pretrained.keras2.configs import LayerRefused, Origin, UnknownName
from tfpipe.backend.pretrained.keras2.models import HoldsCode
from tfpipe.backend.runtime.failures import cause_of, in_plugin
from tfpipe.spec.model_files import FileKind, kind_of

_UNKNOWN = re.compile(r"(?:Could not locate \w+|Unknown [\w ]+:) '([^']+)'")
_EARLY_CLASS = re.compile(rb'("class_name":\s*"(?:Orthogonal|Identity|STFT))Initializer"')
_DAMAGED = "it is damaged, or another kind of file", "Save or download it again."


class Unloadable(Exception):
    """Its text is the cause. `hint` is empty where only the caller knows a way out."""

    def __init__(self, cause: str, hint: str = "") -> None:
        super().__init__(cause)
        self.hint = hint


def load_model(path: Path, plugins: Mapping[str, Any] | None = None) -> Any:
    """`plugins` are the classes beyond Keras's; None where the user cannot give any."""
    kind = kind_of(path)
    if kind is FileKind.KERAS_WEIGHTS:
        hint = (
            "Declare its layers in a spec and read it with a `load` stage, or save the whole model."
        )
        raise Unloadable("it holds weights, but no graph", hint)
    try:
        with keras_layers.fresh_automatic_names(), warnings.catch_warnings(action="ignore"):
            return _load(path, kind is FileKind.KERAS_ARCHIVE, dict(plugins or {}))
    except Exception as error:  # a layer's own code runs here, and may raise anything
        raise _explained(path, kind, error, takes_plugins=plugins is not None) from error


def _load(path: Path, is_archive: bool, plugins: dict[str, Any]) -> Any:
    origin = _origin(path, is_archive)
    if (1,) <= origin.version < (3,):
        return (keras2.load_archive if is_archive else keras2.load_hdf5)(path, origin, plugins)
    drops_masks = origin.version >= (3, 16)  # the model computes what it did when it was saved
    masks = keras_layers.dropping_masks() if drops_masks else nullcontext()
    with tempfile.TemporaryDirectory() as folder, masks:
        readable = _readable(path, Path(folder, "model.keras" if is_archive else "model.h5"))
        model = keras.saving.load_model(
            readable, custom_objects=plugins, compile=False, safe_mode=True
        )
    if not drops_masks:
        keras_layers.pass_masks_on(model)
    return model


def _origin(path: Path, is_archive: bool) -> Origin:
    if is_archive:
        with zipfile.ZipFile(path) as archive:
            has_metadata = "metadata.json" in archive.namelist()
            metadata = json.loads(archive.read("metadata.json")) if has_metadata else {}
        return Origin(str(metadata.get("keras_version", "")))
    with h5py.File(path, "r") as file:
        # Keras 3 always names itself.
        release, backend = file.attrs.get("keras_version", "2"), file.attrs.get("backend", "")
        return Origin(text_of(release), text_of(backend))


def _readable(path: Path, copy: Path) -> Path:
    """The file, or a copy where Keras would not know its suffix or the classes of early Keras 3."""
    if copy.suffix == ".keras":
        with zipfile.ZipFile(path) as archive:
            config, renamed = _EARLY_CLASS.subn(rb'\1"', archive.read("config.json"))
            if renamed:
                with zipfile.ZipFile(copy, "w") as target:
                    target.writestr("config.json", config)
                    for name in set(archive.namelist()) - {"config.json"}:
                        with (
                            archive.open(name) as old,
                            target.open(name, "w", force_zip64=True) as new,
                        ):
                            shutil.copyfileobj(old, new)
                return copy
    # An absolute path, which Keras cannot take for an address to download from.
    return path.absolute() if path.suffix == copy.suffix else shutil.copyfile(path, copy)


def _explained(path: Path, kind: FileKind, error: Exception, *, takes_plugins: bool) -> Unloadable:
    text = str(error)
    plugin_hint = "List the Python file that defines it under `plugins`." if takes_plugins else ""
    if isinstance(error, PermissionError):
        return Unloadable("it may not be read", "Check its permissions.")
    if not _is_intact(path, kind):
        return Unloadable(*_DAMAGED)
    if isinstance(error, LayerRefused):
        layer = f"its layer {error.layer}"
        if isinstance(error.cause, HoldsCode):
            return Unloadable(f"{layer} holds Python code, which tfpipe does not run")
        if isinstance(error.cause, UnknownName):
            cause = f"{layer} needs {str(error.cause)!r}, which is not part of Keras"
            return Unloadable(cause, plugin_hint)
        return Unloadable(f"{layer} cannot be rebuilt: {error.reason}")
    if "safe_mode" in text or "unsafe_deserialization" in text:
        return Unloadable("it holds Python code, such as a Lambda layer, which tfpipe does not run")
    if unknown := _UNKNOWN.findall(text):
        return Unloadable(f"it needs {unknown[-1]!r}, which is not part of Keras", plugin_hint)
    cause = cause_of(ValueError(text.rpartition("Exception encountered: ")[2]))
    return Unloadable(cause, in_plugin(error) if takes_plugins else "")


def _is_intact(path: Path, kind: FileKind) -> bool:
    """Whether it is one of Keras's containers, and can be read to its end."""
    if kind is FileKind.KERAS_ARCHIVE:
        with suppress(Exception), zipfile.ZipFile(path) as archive:  # zlib raises its own too
            return archive.testzip() is None
    return kind is FileKind.KERAS_HDF5
