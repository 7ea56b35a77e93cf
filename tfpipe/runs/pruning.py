"""Removes what tfpipe wrote in a run's folder, unless the run is in use."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from tfpipe.errors import InputError
from tfpipe.files import files_under, sha256_of
from tfpipe.runs.folder import (
    CHECKPOINTS,
    DRAFTS,
    MANIFEST,
    RECORD,
    REPORT,
    SPEC,
    TENSORBOARD,
    read_json,
)
from tfpipe.runs.lock import LOCK, locked
from tfpipe.runs.stored import StoredRun

# What tfpipe writes that no stage's manifest lists.
_UNLISTED = (
    f"{CHECKPOINTS}/*/*-*.npz",
    f"{CHECKPOINTS}/*/.*.tmp",
    f"{DRAFTS}/**/*",
    f"{TENSORBOARD}/**/events.out.tfevents.*.tfpipe",
    REPORT,
    SPEC,
    RECORD,  # late, so that a removal that is cut short can be repeated
    LOCK,
)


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
            pruned = Pruned(folder, sum(path.stat().st_size for path in ours), tuple(sorted(kept)))
            if not dry_run:
                _remove(folder, ours)
    except InputError:
        return None
    return pruned


def _written(folder: Path) -> Iterator[Path]:
    """Never a link, nor anything that is reached through one."""
    real = {folder / name for name in files_under(folder) if not (folder / name).is_symlink()}
    for manifest in real.intersection(folder.glob(f"*/{MANIFEST}")):
        hashes = read_json(manifest).get("files")
        for name, expected in hashes.items() if isinstance(hashes, dict) else ():
            if (path := manifest.parent / name) in real and sha256_of(path) == expected:
                yield path
        yield manifest
    for pattern in _UNLISTED:
        yield from real.intersection(folder.glob(pattern))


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
