"""The hashes that a source's fingerprint is made of."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

from tfpipe.errors import Position, cannot_read
from tfpipe.runs.cache.input_hashes import InputHashes
from tfpipe.spec.paths import is_glob
from tfpipe.spec.types import Constant, DataSource, InputDecl, Located

Entry: TypeAlias = tuple[str | None, object]  # a part, and something that it reads


def may_name_files(source: DataSource, inputs: Mapping[str, InputDecl]) -> bool:
    """Whether a column could hold the paths of texts, sounds or images for these inputs."""

    def may_take_sound(name: str, decl: InputDecl) -> bool:
        first, *others = source.columns_for(name)
        return bool(decl.shape) and "float" in decl.dtype and not (others or is_glob(first))

    return bool(source.read_as) or any(
        len(decl.shape) > 1 or may_take_sound(name, decl) for name, decl in inputs.items()
    )


def digest_values(values: Mapping[str, Located[Constant]]) -> str:
    content = json.dumps({name: rows.value for name, rows in values.items()}, sort_keys=True)
    return hashlib.sha256(content.encode()).hexdigest()


def of_file(path: Path, at: Position, hashes: InputHashes) -> tuple[str, str]:
    """The suffix counts, as it chooses the reader."""
    return path.suffix.lower(), content_of(path, at, hashes)


def content_of(path: Path, at: Position, hashes: InputHashes) -> str:
    try:
        return hashes.of_file(path)
    except OSError as error:
        raise cannot_read(at, path, error) from None
