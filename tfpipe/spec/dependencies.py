"""`depends_on`: the files that a user's Python reads."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from tfpipe.errors import Problems
from tfpipe.spec.paths import matches
from tfpipe.spec.yaml.tree import Leaf, Seq, Tree


def dependencies(listed: Tree | None, problems: Problems) -> tuple[Path, ...]:
    """Absolute paths of files, folders and globs. The schema reports what is not text."""
    paths = []
    for item in listed.items if isinstance(listed, Seq) else [listed]:
        if isinstance(item, Leaf) and isinstance(item.value, str):
            with suppress(OSError, ValueError, RuntimeError):
                if matches(path := Path(os.path.realpath(item.at.source.folder / item.value))):
                    paths.append(path)
                    continue
            hint = "A path starts from the folder of the file that names it."
            problems.error(item.at, f"no file matches {item.value!r}", hint)
    return tuple(paths)


def names_matched(path: Path) -> list[str]:
    """From the folder where the glob starts, so that they stay when the project moves."""
    folder = next((each for each in path.parents if each.is_dir()), path)
    return [file.relative_to(folder).as_posix() for file in matches(path)]
