"""Finds the checkpoint that a folder stands for, without TensorFlow."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

_LATEST = re.compile(r'^model_checkpoint_path: "(?:.*[/\\])?(.+)"', re.MULTILINE)


def latest_prefix(folder: Path) -> Path | None:
    """What its `checkpoint` file names. By the name alone, as the folder may have moved."""
    with suppress(OSError, UnicodeError):
        if found := _LATEST.search((folder / "checkpoint").read_text("utf-8-sig")):
            return folder / found[1]
    return None
