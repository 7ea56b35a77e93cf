"""Opens a .keras or .h5 model in safe mode, or says in one line why it does not open."""

from __future__ import annotations

import re
import warnings
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py  # type: ignore[import-untyped]
import keras

from tfpipe.backend.compat import keras_layers
from tfpipe.backend.runtime.failures import cause_of, in_plugin

_UNKNOWN = re.compile(r"(?:Could not locate \w+|Unknown [\w ]+:) '([^']+)'")


class Unloadable(Exception):
    """Its text is the cause. `hint` is empty where only the caller knows a way out."""

    def __init__(self, cause: str, hint: str = "") -> None:
        super().__init__(cause)
        self.hint = hint


def load_model(path: Path, plugins: Mapping[str, Any] | None = None) -> Any:
    """`plugins` are the classes beyond Keras's; None where the user cannot give any."""
    try:
        with keras_layers.fresh_automatic_names(), warnings.catch_warnings(action="ignore"):
            # An absolute path, which Keras cannot take for an address to download from.
            return keras.saving.load_model(
                path.absolute(), custom_objects=dict(plugins or {}), compile=False, safe_mode=True
            )
    except Exception as error:  # a layer's own code runs here, and may raise anything
        raise _explained(path, error, takes_plugins=plugins is not None) from error


def _explained(path: Path, error: Exception, *, takes_plugins: bool) -> Unloadable:
    text = str(error)
    if isinstance(error, PermissionError):
        return Unloadable("it may not be read", "Check its permissions.")
    if path.suffix != (lower := path.suffix.lower()):
        return Unloadable(f"Keras does not know the ending {path.suffix}", f"Rename it to {lower}.")
    if path.is_file() and not _is_intact(path):
        return Unloadable("it is damaged, or another kind of file", "Save or download it again.")
    if "safe_mode" in text or "unsafe_deserialization" in text:
        return Unloadable("it holds Python code, such as a Lambda layer, which tfpipe does not run")
    if unknown := _UNKNOWN.findall(text):
        hint = "List the Python file that defines it under `plugins`." if takes_plugins else ""
        return Unloadable(f"it needs {unknown[-1]!r}, which is not part of Keras", hint)
    cause = cause_of(ValueError(text.rpartition("Exception encountered: ")[2]))
    return Unloadable(cause, in_plugin(error) if takes_plugins else "")


def _is_intact(path: Path) -> bool:
    """Whether it is the kind of container that its name says, and can be read to its end."""
    with suppress(Exception):  # zipfile, zlib and h5py each raise their own
        if path.suffix == ".keras":
            with zipfile.ZipFile(path) as archive:
                return "config.json" in archive.namelist() and archive.testzip() is None
        h5py.File(path, "r").close()
        return True
    return False
