"""Puts an export into a folder that holds other files, perhaps its own source."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tfpipe.errors import input_error, listing
from tfpipe.export.sources.recognition import is_export
from tfpipe.files import exchange, files_under

_OWN_FILES = frozenset({"saved_model.pb"})
_HINT = "Choose another --out."


def check(out: Path, names: Iterable[str], sources: Sequence[Path]) -> None:
    """Refuses to write where the source, or a file that no export wrote, would be changed."""
    if out.exists() and not out.is_dir():
        raise input_error(None, f"--out {out} is a file, not a folder", _HINT)
    for target in (out / name for name in names):
        for source in sources:
            if _within(source, target) or _within(out, source):
                message = f"writing {target} would change the source, {source}"
                raise input_error(None, message, _HINT)
        if not os.path.lexists(target):
            continue
        if target.is_symlink() or target.is_dir() == bool(target.suffix):
            raise input_error(None, f"{target} is in the way, and is not an export", _HINT)
        if target.is_dir() and (others := sorted(set(files_under(target)) - _OWN_FILES)):
            message = f"{target} holds {listing(others, 3)}, which replacing it would delete"
            raise input_error(None, message, _HINT)
        for file in [target / n for n in files_under(target)] if target.is_dir() else [target]:
            if not is_export(file):
                message = f"{file} is not as tfpipe writes it, and would be overwritten"
                raise input_error(None, message, "Move it away, or choose another --out.")


@contextmanager
def drafting(out: Path) -> Iterator[Path]:
    """A folder whose contents move into `out` once the block has ended well."""
    new = [folder for folder in (out, *out.parents) if not folder.exists()]
    out.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=".unproven-", dir=out) as draft:
            yield Path(draft)
            for path in sorted(Path(draft).iterdir()):
                if (out / path.name).is_dir():
                    exchange(path, out / path.name)
                else:
                    path.replace(out / path.name)
    except BaseException:
        with suppress(OSError):
            for folder in new:
                folder.rmdir()
        raise


def _within(inner: Path, outer: Path) -> bool:
    """By the files themselves, since links and letter case give one file several paths."""
    places = (inner.resolve(), *inner.resolve().parents)
    return outer.exists() and any(p.exists() and p.samefile(outer) for p in places)
