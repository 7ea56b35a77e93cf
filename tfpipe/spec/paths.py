"""Finds what a path names: data files, or a TensorFlow checkpoint."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

from tfpipe.files import decode

_CHECKPOINT_PART = re.compile(r"\.(meta|index|data-\d+-of-\d+)$")
_LATEST = re.compile(r'^model_checkpoint_path: "(?:.*[/\\])?(.+)"', re.MULTILINE)


def is_glob(text: str) -> bool:
    return not set(text).isdisjoint("*?[")


def matches(path: Path) -> list[Path]:
    """Sorted, without hidden files. The start of the path that exists is no pattern: `run[1]/`."""
    if path.exists():
        return [path]
    base = next((folder for folder in path.parents if folder.exists()), None)
    if base is None or not is_glob(pattern := str(path.relative_to(base))):
        return []
    dots_wanted = any(part.startswith(".") for part in Path(pattern).parts)
    found = [each.relative_to(base) for each in base.glob(pattern)]
    shown = [each for each in found if dots_wanted or not _is_hidden(each)]
    return [base / each for each in sorted(shown, key=lambda each: each.parts)]


def files_in(folder: Path) -> list[Path]:
    """At any depth, sorted, without hidden files."""
    found = (path for path in folder.rglob("*") if not _is_hidden(path.relative_to(folder)))
    return sorted((path for path in found if not path.is_dir()), key=lambda path: path.parts)


def _is_hidden(relative: Path) -> bool:
    return any(part.startswith(".") for part in relative.parts)


def find_checkpoints(path: Path, search: bool = True) -> list[Path]:
    """The prefix behind a prefix, one of its files, or a folder whose `checkpoint` file names it.

    With `search`, any other folder gives all its prefixes. One may have a graph and no variables.
    """
    if not path.is_dir():
        prefix = checkpoint_prefix(path)
        return [prefix] if has_variables(prefix) or Path(f"{prefix}.meta").exists() else []
    with suppress(OSError, UnicodeError):
        latest = _LATEST.search(decode((path / "checkpoint").read_bytes()))
        if latest and has_variables(path / latest[1]):  # by name, as the folder may have moved
            return [path / latest[1]]
    parts = (*path.glob("*.index"), *path.glob("*.meta")) if search else ()
    return sorted(set(map(checkpoint_prefix, parts)))


def checkpoint_prefix(path: Path) -> Path:
    return Path(_CHECKPOINT_PART.sub("", str(path)))


def has_variables(prefix: Path) -> bool:
    """Before TensorFlow 0.12, a checkpoint was one file under the prefix itself."""
    return Path(f"{prefix}.index").is_file() or prefix.is_file()
