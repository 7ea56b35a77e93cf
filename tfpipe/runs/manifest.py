"""The hashes of the files that tfpipe wrote: a stage's, with its key and record, and the others."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from tfpipe.files import is_plain_file, sha256_of
from tfpipe.runs.record import FORMAT, is_text_of, to_text

MANIFEST = ".stage.json"
HASHES = ".tfpipe.sha256"
_CHECKSUM = "sha256"
_FIRST_FIELDS = {"format", "key", "record", "proofs", "description", "files"}


@dataclass(frozen=True)
class WrittenHashes:
    """Of the files at the top of a run's folder, or of an export.

    Each is appended before its file is put in place, so a kill leaves no file with an unknown hash.
    """

    run: Path

    def hashes(self, name: str) -> set[str]:
        if not is_plain_file(self.run / HASHES):
            return set()
        text = (self.run / HASHES).read_text(encoding="utf-8", errors="replace")
        return set(re.findall(f"([0-9a-f]{{64}})  {re.escape(name)}\n", text))

    def knows(self, name: str) -> bool:
        """Whether the file is as tfpipe wrote it."""
        return is_plain_file(self.run / name) and sha256_of(self.run / name) in self.hashes(name)

    def add(self, name: str, content: bytes) -> None:
        if (self.run / HASHES).is_symlink():
            raise OSError(f"{self.run / HASHES} is a link")
        if (sha256 := hashlib.sha256(content).hexdigest()) not in self.hashes(name):
            with (self.run / HASHES).open("ab") as file:
                file.write(f"{sha256}  {name}\n".encode())
                file.flush()
                os.fsync(file.fileno())


def manifest_text(facts: Mapping[str, Any], files: Mapping[str, str]) -> str:
    """It ends in a hash of itself, so that an edit shows."""
    fields = {"format": FORMAT, **facts, "files": files}
    fields.pop(_CHECKSUM, None)
    text = to_text(fields)  # once, as a confusion matrix can make it megabytes
    last = to_text({_CHECKSUM: hashlib.sha256(text.encode()).hexdigest()})
    return text.removesuffix("\n}\n") + "," + last.removeprefix("{")


def read_manifest(folder: Path) -> dict[str, Any]:
    """Empty if it is missing, damaged or edited."""
    with suppress(OSError, ValueError, RecursionError):
        text = (folder / MANIFEST).read_text(encoding="utf-8")
        found = json.loads(text)
        if _is_well_formed(found) and _is_as_written(found, text):
            return dict(found)
    return {}


def _is_well_formed(found: Any) -> bool:
    if not isinstance(found, dict) or found.get("format") != FORMAT:
        return False
    if not isinstance(found.get("files"), dict) or not isinstance(found.get("key"), dict | None):
        return False
    paths = map(PurePosixPath, found["files"])
    return all(path.parts and not path.is_absolute() and ".." not in path.parts for path in paths)


def _is_as_written(found: dict[str, Any], text: str) -> bool:
    """The first release wrote no checksum, and no revision: its stages are never reused."""
    if found.keys() <= _FIRST_FIELDS and "revision" not in (found.get("key") or ()):
        return is_text_of(found, text)
    return text == manifest_text(found, found["files"])
