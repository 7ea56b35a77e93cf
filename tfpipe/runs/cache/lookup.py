"""Finds finished stages, and checkpoints of unfinished ones, in a run's folder and its siblings."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfpipe.errors import Diagnostic
from tfpipe.files import sha256_of
from tfpipe.runs.cache.stage_keys import Key, why
from tfpipe.runs.manifest import MANIFEST, read_manifest


@dataclass(frozen=True)
class Finished:
    """A stage's folder, and what its manifest says."""

    folder: Path
    manifest: dict[str, Any]

    @property
    def files(self) -> dict[str, str]:
        return self.manifest["files"]

    def damaged(self, folder: Path | None = None) -> Path | None:
        """The first of its files, here or in a copy, that is not as it was written."""
        for name, expected in self.files.items():
            path = (folder or self.folder) / name
            if not path.is_file() or sha256_of(path) != expected:
                return self.folder / name
        return None

    def copy_to(self, draft: Path) -> bool:
        """False if the original changed meanwhile. Copies, as a link would share later edits."""
        for name in self.files:
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                shutil.copyfile(self.folder / name, draft / name)
            except FileNotFoundError:
                return False
        return not self.damaged(draft)


class StageCache:
    """`runs` are the folders to look in, best first."""

    def __init__(self, runs: Sequence[Path], note: Callable[[Diagnostic], None]) -> None:
        self.runs = runs
        self._note = note
        self._checked: dict[tuple[Path, str], bool] = {}

    def find(self, stage: str, key: Key) -> Finished | None:
        matching = (found for found in self._all(stage) if found.manifest["key"] == key)
        return next(filter(self._is_intact, matching), None)

    def why_not(self, stage: str, key: Key) -> str:
        earlier = [found.manifest["key"] for found in self._all(stage)]
        own = [run / stage for run in self.runs[:1]]
        is_edited = any((f / MANIFEST).exists() and not read_manifest(f) for f in own)
        return "its files were changed" if is_edited or key in earlier else why(key, earlier)

    def _all(self, stage: str) -> Iterator[Finished]:
        for run in self.runs:
            if (manifest := read_manifest(run / stage)).get("key"):
                yield Finished(run / stage, manifest)

    def _is_intact(self, found: Finished) -> bool:
        identity = found.folder, repr(found.files)
        if identity not in self._checked:
            if damaged := found.damaged():
                message = f"{damaged} is missing or is not as it was written, so it is not reused"
                self._note(Diagnostic(None, message, severity="note"))
            self._checked[identity] = not damaged
        return self._checked[identity]
