"""Finds what a data path names."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path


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


_LATEST = re.compile(r'^model_checkpoint_path: "(?:.*[/\\])?(.+)"', re.MULTILINE)


def latest_prefix(folder: Path) -> Path | None:
    """What its `checkpoint` file names. By the name alone, as the folder may have moved."""
    with suppress(OSError, UnicodeError):
        if found := _LATEST.search((folder / "checkpoint").read_text("utf-8-sig")):
            return folder / found[1]
    return None
