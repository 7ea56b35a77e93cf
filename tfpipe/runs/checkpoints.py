"""The checkpoints of one unfinished stage. Each is a single file, written atomically."""

from __future__ import annotations

import json
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfpipe.errors import Diagnostic
from tfpipe.files import TEMPORARY, is_plain_file
from tfpipe.runs.folder import CHECKPOINTS

if TYPE_CHECKING:
    from tfpipe.runs.artifacts.npz import Arrays

KEPT = 2  # the latest, and one to fall back on
_NOTES = "notes"
_NAME = r"[0-9a-f]{10}-\d+\.npz"
_FILE = re.compile(f"{_NAME}|{TEMPORARY.format(_NAME)}")


@dataclass(frozen=True)
class Checkpoint:
    step: int
    arrays: Arrays
    notes: dict[str, Any]  # what JSON can hold


@dataclass(frozen=True)
class Checkpoints:
    run: Path
    stage: str
    key: str  # only a stage with the same key may resume from them
    elsewhere: Sequence[Path]  # the run folders to look in, this one too
    note: Callable[[Diagnostic], None]

    @property
    def folder(self) -> Path:
        return self.run / CHECKPOINTS / self.stage

    def save(self, checkpoint: Checkpoint) -> None:
        import numpy as np  # which a reused run does without

        from tfpipe.runs.artifacts.npz import write_arrays

        self.folder.mkdir(parents=True, exist_ok=True)
        notes = np.frombuffer(json.dumps(checkpoint.notes).encode(), np.uint8)
        path = self.folder / f"{self.key}-{checkpoint.step}.npz"
        write_arrays(path, {**checkpoint.arrays, _NOTES: notes})
        # Those of later steps were damaged, or are from before a `--fresh`.
        kept = [p for step, p in self._listed([self.run]) if step <= checkpoint.step][:KEPT]
        for other in set(checkpoint_files(self.folder)) - set(kept):
            other.unlink()

    def latest(self) -> Checkpoint | None:
        from tfpipe.runs.artifacts.npz import read_arrays  # NumPy

        for step, path in self._listed(self.elsewhere):
            try:
                with zipfile.ZipFile(path) as archive:
                    if archive.testzip():
                        raise ValueError("a checksum differs")
                arrays = read_arrays(path)
                return Checkpoint(step, arrays, json.loads(arrays.pop(_NOTES).tobytes()))
            except Exception:  # zipfile and NumPy raise many kinds on a broken file
                message = f"the checkpoint {path} is damaged, so the stage goes back before it"
                self.note(Diagnostic(None, message, severity="note"))
        return None

    def clear(self) -> None:
        for path in checkpoint_files(self.folder):
            path.unlink()
        for folder in (self.folder, self.folder.parent):
            with suppress(OSError):  # only an empty one goes
                folder.rmdir()

    def _listed(self, runs: Sequence[Path]) -> Iterator[tuple[int, Path]]:
        """The latest first."""
        paths = (path for run in runs for path in (run / CHECKPOINTS / self.stage).glob("*.npz"))
        named = ((re.fullmatch(rf"{self.key}-(\d+)", path.stem), path) for path in paths)
        return iter(sorted(((int(name[1]), path) for name, path in named if name), reverse=True))


def checkpoint_files(folder: Path) -> list[Path]:
    """tfpipe's own in `.checkpoints/STAGE/`, whatever their key, and none through a link."""
    if folder.is_symlink() or folder.parent.is_symlink():
        return []
    return [path for path in folder.glob("*") if _FILE.fullmatch(path.name) and is_plain_file(path)]


def latest_step(run: Path, stage: str) -> int:
    """That of the stage's last checkpoint in this run's folder, or 0."""
    names = (path.stem for path in (run / CHECKPOINTS / stage).glob("*.npz"))
    return max(
        (int(found[1]) for name in names if (found := re.search(r"-(\d+)$", name))), default=0
    )
