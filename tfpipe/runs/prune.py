"""Removes what tfpipe wrote in a run's folder, unless the run is in use."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from tfpipe.errors import InputError
from tfpipe.files import files_under, is_plain_file, sha256_of
from tfpipe.runs.checkpoints import checkpoint_files
from tfpipe.runs.folder import (
    CHECKPOINTS,
    DRAFTS,
    LOCK,
    RECORD,
    REPORT,
    RUNS,
    SPEC,
    locked,
    temporaries,
)
from tfpipe.runs.manifest import HASHES, MANIFEST, read_manifest
from tfpipe.runs.ownership import is_ours, own_drafts
from tfpipe.runs.reader import StoredRun
from tfpipe.runs.tensorboard import event_files

_DELETES_OPEN_FILES = sys.platform != "win32"


@dataclass(frozen=True)
class Pruned:
    path: Path
    freed: int  # bytes
    kept: tuple[str, ...]  # files that tfpipe did not write, or that were changed since


def all_but_latest(runs: Sequence[StoredRun], count: int) -> Iterator[StoredRun]:
    """`runs` come latest first, and each name keeps its own."""
    seen = Counter[str]()
    for run in runs:
        seen[run.record["name"]] += 1
        if seen[run.record["name"]] > count:
            yield run


def is_linked(folder: Path) -> bool:
    """Whether a link under `runs/` leads to it, so that it lies elsewhere."""
    return folder.resolve() != RUNS.resolve() / folder.relative_to(RUNS)


def size_of(folder: Path) -> int:
    total = 0
    for name in files_under(folder):
        with suppress(OSError):  # a run in progress has moved it
            total += (folder / name).lstat().st_size
    return total


def prune(folder: Path, *, dry_run: bool) -> Pruned | None:
    """None if a process is using the run."""
    try:
        with nullcontext() if dry_run and not (folder / LOCK).exists() else locked(folder):
            ours = list(dict.fromkeys(_written(folder)))
            kept = set(files_under(folder)) - {path.relative_to(folder).as_posix() for path in ours}
            pruned = Pruned(folder, sum(path.lstat().st_size for path in ours), tuple(sorted(kept)))
            if not dry_run:
                _remove(folder, [p for p in ours if _DELETES_OPEN_FILES or p != folder / LOCK])
    except InputError:
        return None
    if not (dry_run or _DELETES_OPEN_FILES) and folder / LOCK in ours:
        with suppress(OSError):  # a new run has opened it since, or the user's files remain
            (folder / LOCK).unlink()
            folder.rmdir()
    return pruned


def _written(folder: Path) -> Iterator[Path]:
    """Never a link, nor anything that is reached through one."""
    real = {folder / name for name in files_under(folder) if not (folder / name).is_symlink()}
    for manifest in real.intersection(folder.glob(f"*/{MANIFEST}")):
        if found := read_manifest(manifest.parent):
            for name, expected in found["files"].items():
                if (path := manifest.parent / name) in real and sha256_of(path) == expected:
                    yield path
            yield manifest
    for stage in folder.glob(f"{CHECKPOINTS}/*"):
        yield from checkpoint_files(stage)
    yield from (*own_drafts(folder), *event_files(folder), *temporaries(folder))
    # The record goes late, so that a removal that is cut short can be repeated.
    yield from (folder / name for name in (REPORT, SPEC, RECORD) if is_ours(folder, name))
    if is_plain_file(folder / HASHES) and is_ours(folder, RECORD):
        yield folder / HASHES
    if is_plain_file(folder / LOCK) and not (folder / LOCK).stat().st_size:
        yield folder / LOCK


def _remove(folder: Path, files: Sequence[Path]) -> None:
    # A SavedModel has empty folders of its own, which no manifest lists.
    tops = {folder / path.relative_to(folder).parts[0] for path in files}
    tops |= {folder / CHECKPOINTS, folder / DRAFTS}
    inner = [path for top in tops if not top.is_symlink() for path in (top, *top.rglob("*"))]
    for path in files:
        path.unlink()
    for path in (*sorted(inner, reverse=True), folder):
        with suppress(OSError):  # only an empty folder goes
            path.rmdir()
