"""A run's folder. Each stage's part of it is replaced whole, and others' files are left alone."""

from __future__ import annotations

import itertools
import json
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import lock_descriptor

from tfpipe.errors import Diagnostic, input_error, run_error
from tfpipe.files import (
    TEMPORARY,
    files_under,
    is_plain_file,
    put_in_place,
    sha256_of,
    write_atomically,
)
from tfpipe.runs.manifest import MANIFEST, WrittenHashes, manifest_text, read_manifest
from tfpipe.runs.record import to_text

RUNS = Path("runs")
RECORD = "run.json"
SPEC = "spec.yaml"
WEIGHTS = "weights.npz"
BUILD = "build"
GRAPH = "graph.pb"
NODES = "nodes.json"
REPORT = "report.html"
TENSORBOARD = "tensorboard"
LOCK = ".lock"
CHECKPOINTS = ".checkpoints"
DRAFTS = ".drafts"
DRAFT_NAME = r"tfpipe-[0-9a-f]{8}"  # of a folder in DRAFTS


@dataclass(frozen=True)
class RunFolder:
    """It may be claimed only once `ownership.check_free` has passed."""

    path: Path
    note: Callable[[Diagnostic], None] = lambda note: None

    def family(self) -> list[Path]:
        """This folder, then the others beside it, the latest first."""
        records = (
            path for path in self.path.parent.glob(f"*/{RECORD}") if path.parent != self.path
        )
        return [self.path, *(path.parent for path in sorted(records, key=_age))]

    def check_unlocked(self) -> None:
        if (self.path / LOCK).exists():
            with locked(self.path):
                pass

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Makes the folder, keeps other processes out, and clears what a killed one left."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError, PermissionError) as error:
            message = f"the run folder {self.path} cannot be made: {error.strerror}"
            raise input_error(None, message, "Choose another with `--out`.") from None
        with locked(self.path):
            _discard(self.path / DRAFTS)
            for leftover in temporaries(self.path):
                leftover.unlink()
            yield

    def write_spec(self, text: str) -> None:
        path = self.path / SPEC
        if not (path.is_file() and path.read_bytes() == text.encode()):
            self._write(SPEC, text)

    def write_record(self, record: Mapping[str, Any]) -> None:
        self._write(RECORD, to_text(record))

    def _write(self, name: str, text: str) -> None:
        stored, path = WrittenHashes(self.path), self.path / name
        if os.path.lexists(path) and not stored.knows(name):  # saved while the run was going
            self._warn_moved(path, path.rename(self.path / _aside(Path(name), self.path)))
        stored.add(name, text.encode())
        write_atomically(path, text)

    @contextmanager
    def draft(self, stage: str) -> Iterator[Path]:
        """An empty folder for a stage to fill. It is thrown away unless it is published."""
        (draft := self.path / DRAFTS / f"tfpipe-{secrets.token_hex(4)}" / stage).mkdir(parents=True)
        try:
            yield draft
        finally:
            _discard(draft.parent)
            with suppress(OSError):
                (self.path / DRAFTS).rmdir()

    def publish(self, draft: Path, facts: Mapping[str, Any]) -> tuple[Path, ...]:
        """Puts a draft in its stage's place, and returns the entries that the stage wrote."""
        target = self.path / draft.name
        written = tuple(target / entry.name for entry in sorted(draft.iterdir()))
        hashes = {name: sha256_of(draft / name) for name in files_under(draft)}
        write_atomically(draft / MANIFEST, manifest_text(facts, hashes))
        moved = _carry_over(target, draft, hashes) if target.exists() else {}
        put_in_place(draft, target)
        for old, new in moved.items():
            self._warn_moved(target / old, target / new)
        return written

    def _warn_moved(self, old: Path, new: Path) -> None:
        message = f"{old} is not as tfpipe wrote it, so it was moved to {new}"
        self.note(Diagnostic(None, message, severity="warning"))


@contextmanager
def locked(run: Path) -> Iterator[None]:
    """One process at a time in a run's folder. The system drops the lock when its holder dies."""
    if (run / LOCK).is_symlink() or (run / LOCK).is_dir():
        raise input_error(None, f"{run / LOCK} is in the way of the run's lock", "Move it away.")
    with (run / LOCK).open("ab") as file:
        try:
            is_ours = lock_descriptor(file.fileno(), blocking=False)
        except OSError as error:
            message = f"the file system cannot lock {run / LOCK}: {error.strerror}"
            hint = "Mount it with locks (`-o flock`), or choose a local folder with `--out`."
            raise run_error(None, message, hint) from None
        if not is_ours:
            hint = "Wait for it or stop it, or choose another folder with `--out`."
            raise input_error(None, f"another process is running in {run}", hint)
        yield


def temporaries(run: Path) -> list[Path]:
    """Temporary files of the record, the spec or the report, left by a killed process."""
    name = re.compile(TEMPORARY.format(f"({RECORD}|{SPEC}|{REPORT})"))
    return [p for p in run.glob(".*.tmp") if name.fullmatch(p.name) and is_plain_file(p)]


def _age(path: Path) -> float:
    with suppress(OSError):
        return -path.stat().st_mtime
    return 0


def read_json(path: Path) -> dict[str, Any]:
    """Empty if the file is missing, or is not a JSON object."""
    with suppress(OSError, ValueError, RecursionError):
        if isinstance(document := json.loads(path.read_bytes()), dict):
            return document
    return {}


def _carry_over(old: Path, new: Path, written: Mapping[str, str]) -> dict[Path, Path]:
    """Links the user's files into the new folder, so that they are never in neither.

    One that was edited, or whose name is now taken, gets another name. Returns those.
    """
    manifest = read_manifest(old)
    listed = manifest.get("files", {})
    our_folders = {parent for name in listed for parent in Path(name).parents}
    moved = {}

    def carry(source: Path, target: Path) -> None:
        name, path = source.as_posix(), old / source
        is_folder = path.is_dir() and not path.is_symlink()
        if is_plain_file(path):
            ours = [hashes[name] for hashes in (listed, written) if name in hashes]
            if (name == MANIFEST and manifest) or (ours and sha256_of(path) in ours):
                if source == target and is_plain_file(new / target):  # one made private stays so
                    shutil.copymode(path, new / target)
                return
        is_taken = os.path.lexists(new / target) and not (is_folder and (new / target).is_dir())
        if is_taken or (name in listed and source == target):
            target = moved[source] = _aside(target, old, new)
        if not is_folder:
            _link(path, new / target)
            return
        (new / target).mkdir(exist_ok=True)
        for entry in path.iterdir():
            carry(source / entry.name, target / entry.name)
        if source.parts and source in our_folders and not any((new / target).iterdir()):
            (new / target).rmdir()
        else:
            shutil.copymode(path, new / target)

    carry(Path(), Path())
    return moved


def _aside(name: Path, *folders: Path) -> Path:
    """`weights.npz` becomes `weights.changed-1.npz`, or the next that none of the folders has."""
    names = (name.with_stem(f"{name.stem}.changed-{number}") for number in itertools.count(1))
    return next(n for n in names if not any(os.path.lexists(folder / n) for folder in folders))


def _link(source: Path, target: Path) -> None:
    try:
        os.link(source, target, follow_symlinks=False)
    except (OSError, NotImplementedError):
        shutil.copy2(source, target, follow_symlinks=False)


def _discard(drafts: Path) -> None:
    """Only folders are made writable: a file may share its mode with the user's own."""
    for folder, _, _ in os.walk(drafts):
        with suppress(OSError):
            Path(folder).chmod(0o700)
    shutil.rmtree(drafts, ignore_errors=True)
