"""Lists, hashes, decodes and names files, and writes them so that no reader finds half of one."""

from __future__ import annotations

import ctypes
import hashlib
import json
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2

TEMPORARY = r"\.{}\.[0-9a-f]{{8}}\.tmp"  # matches what a kill leaves of `writing` this name


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """The file takes the place of `path` once the block has succeeded, and keeps its mode."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if is_plain_file(path):
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes) -> None:
    with writing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


@contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """An empty folder, whose entries move into `folder` once the block has succeeded."""
    with tempfile.TemporaryDirectory(prefix=".unproven-", dir=folder) as draft, ExitStack() as undo:
        yield Path(draft)
        for path in sorted(Path(draft).iterdir()):
            is_new = not os.path.lexists(target := folder / path.name)
            put_in_place(path, target)
            if is_new:
                undo.callback(target.replace, path)
        undo.pop_all()


def put_in_place(draft: Path, target: Path) -> None:
    """Two folders are swapped: in one step on Linux, elsewhere with `target` briefly absent."""
    if not (draft.is_dir() and target.is_dir()):
        draft.replace(target)
        return
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if rename and not rename(_AT_FDCWD, bytes(draft), _AT_FDCWD, bytes(target), _RENAME_EXCHANGE):
        return
    aside = target.rename(target.with_name(f".{target.name}.{secrets.token_hex(4)}.old"))
    draft.rename(target)
    aside.rename(draft)


def decode(content: bytes, errors: str = "strict") -> str:
    """UTF-8, UTF-16 or UTF-32, told apart by the rule that JSON and YAML share."""
    return content.decode(json.detect_encoding(content), errors)


def is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def same_files(paths: Iterable[Path], others: Iterable[Path]) -> list[Path]:
    """Those of `paths` that are among `others`: links and letter case give a file several names."""
    present = {path: identity for path in paths if (identity := _identity(path))}
    wanted = set(map(_identity, others)) if present else set()
    return [path for path, identity in present.items() if identity in wanted]


def _identity(path: Path) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        found = path.stat()
        return found.st_dev, found.st_ino
    return None


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_under(folder: Path) -> list[str]:
    """Every file beneath a folder, as sorted relative paths."""
    found = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(folder).as_posix() for path in found)


def relative_path(file: Path, folder: Path) -> str:
    """The file as a spec in `folder` names it."""
    # `..` leads out of the real folder, not out of a link to it.
    target, folder = file.parent.resolve() / file.name, folder.resolve()
    same_drive = target.drive == folder.drive
    return Path(os.path.relpath(target, folder) if same_drive else target).as_posix()
