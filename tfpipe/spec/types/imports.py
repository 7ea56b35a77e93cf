"""What an `Import` node declares, and what can be known of it without TensorFlow."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from tfpipe.spec.hub import Preset
from tfpipe.spec.types import Constant, Decl, Located, Lora, Wiring

IMPORT = "Import"
OWN_TYPES = ("Variable", IMPORT)  # what a node's `type` may name beside a class
PRETRAINED = "imagenet"  # any other text under `weights` names a file


@dataclass(frozen=True, kw_only=True)
class ImportDecl(Decl):
    """Has a `path`, an `application`, a `preset` or a `function`."""

    wiring: Wiring
    path: Located[Path] | None = None  # absolute; a file, a folder or a checkpoint's prefix
    signature: Located[str] | None = None
    application: Located[str] | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)  # a file of weights is a `Path`
    preset: Preset | None = None
    function: Located[str] | None = None  # a plugin's, which builds the model from `arguments`
    trainable: bool | None = None
    lora: Lora | None = None
    # Only a graph has these. The pairs are sorted by name.
    constants: tuple[tuple[str, Located[Constant]], ...] = ()
    outputs: tuple[tuple[str, Located[str]], ...] = ()
    checkpoint: Located[Path] | None = None  # a prefix


@cache
def applications() -> tuple[str, ...]:
    """The models of the installed keras.applications, read from its source."""
    keras = importlib.util.find_spec("keras")
    if not (keras and keras.origin):
        return ()
    source = Path(keras.origin).parent / "applications" / "__init__.py"
    text = source.read_text("utf-8") if source.is_file() else ""
    return tuple(sorted(set(re.findall(r"\b([A-Z]\w+) as \1\b", text))))
