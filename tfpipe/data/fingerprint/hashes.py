"""The hashes that a source's fingerprint is made of."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

from tfpipe.errors import Position, cannot_read
from tfpipe.runs.cache.input_hashes import InputHashes
from tfpipe.spec.types import Constant, Located

Entry: TypeAlias = tuple[str | None, object]  # a part, and something that it reads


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
