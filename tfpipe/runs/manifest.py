"""`STAGE/.stage.json`: a stage's key and record, and the hashes of the files that it wrote."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from tfpipe.runs.record import FORMAT, to_text

MANIFEST = ".stage.json"
_CHECKSUM = "sha256"
_FIRST_FIELDS = {"format", "key", "record", "proofs", "description", "files"}


def manifest_text(facts: Mapping[str, Any], files: Mapping[str, str]) -> str:
    """It ends in a hash of itself, so that an edit shows."""
    fields = {"format": FORMAT, **facts, "files": files}
    fields.pop(_CHECKSUM, None)
    return to_text({**fields, _CHECKSUM: hashlib.sha256(to_text(fields).encode()).hexdigest()})


def read_manifest(folder: Path) -> dict[str, Any]:
    """Empty if it is missing, damaged or edited."""
    with suppress(OSError, ValueError, RecursionError):
        text = (folder / MANIFEST).read_text(encoding="utf-8")
        found = json.loads(text)
        if _is_well_formed(found) and text == _as_written(found):
            return dict(found)
    return {}


def _is_well_formed(found: Any) -> bool:
    if not isinstance(found, dict) or found.get("format") != FORMAT:
        return False
    if not isinstance(found.get("files"), dict) or not isinstance(found.get("key"), dict | None):
        return False
    paths = map(PurePosixPath, found["files"])
    return all(path.parts and not path.is_absolute() and ".." not in path.parts for path in paths)


def _as_written(found: dict[str, Any]) -> str:
    """The first release wrote no checksum, and no revision: its stages are never reused."""
    if found.keys() <= _FIRST_FIELDS and "revision" not in (found.get("key") or ()):
        return to_text(found)
    return manifest_text(found, found["files"])
