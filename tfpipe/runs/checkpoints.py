"""The checkpoints of one unfinished stage. Each is a single file, written atomically."""

from __future__ import annotations

import json
import re
import shutil
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tfpipe.errors import Diagnostic
from tfpipe.runs.arrays import Arrays, read_arrays, write_arrays
from tfpipe.runs.folder import CHECKPOINTS

KEPT = 2  # the latest, and one to fall back on
_NOTES = "notes"


@dataclass(frozen=True)
class Checkpoint:
    step: int
    arrays: Arrays
    notes: dict[str, Any]  # what JSON can hold


@dataclass(frozen=True)
class Checkpoints:
    run: Path
    stage: str
    key: str  # only a stage with the same key may go on from them
    elsewhere: Sequence[Path]  # the run folders to look in, this one too
    note: Callable[[Diagnostic], None]

    @property
    def folder(self) -> Path:
        return self.run / CHECKPOINTS / self.stage

    def save(self, checkpoint: Checkpoint) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        notes = np.frombuffer(json.dumps(checkpoint.notes).encode(), np.uint8)
        path = self.folder / f"{self.key}-{checkpoint.step}.npz"
        write_arrays(path, {**checkpoint.arrays, _NOTES: notes})
        # Those of later steps were damaged, or are from before a `--fresh`.
        kept = [p for step, p in self._listed([self.run]) if step <= checkpoint.step][:KEPT]
        for other in set(self.folder.iterdir()) - set(kept):
            other.unlink()

    def latest(self) -> Checkpoint | None:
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
        shutil.rmtree(self.folder, ignore_errors=True)
        with suppress(OSError):  # another stage has some too
            self.folder.parent.rmdir()

    def _listed(self, runs: Sequence[Path]) -> Iterator[tuple[int, Path]]:
        """The latest first."""
        paths = (path for run in runs for path in (run / CHECKPOINTS / self.stage).glob("*.npz"))
        named = ((re.fullmatch(rf"{self.key}-(\d+)", path.stem), path) for path in paths)
        return iter(sorted(((int(name[1]), path) for name, path in named if name), reverse=True))


def latest_step(run: Path, stage: str) -> int:
    """That of the stage's last checkpoint in this run's folder, or 0."""
    names = (path.stem for path in (run / CHECKPOINTS / stage).glob("*.npz"))
    return max(
        (int(found[1]) for name in names if (found := re.search(r"-(\d+)$", name))), default=0
    )
