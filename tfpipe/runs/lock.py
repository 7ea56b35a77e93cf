"""One process at a time in a run's folder. The system drops the lock when its holder dies."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tfpipe.errors import input_error

LOCK = ".lock"

if sys.platform == "win32":
    import msvcrt

    def _take(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

else:
    import fcntl

    def _take(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


@contextmanager
def locked(run: Path) -> Iterator[None]:
    if (run / LOCK).is_symlink() or (run / LOCK).is_dir():
        raise input_error(None, f"{run / LOCK} is in the way of the run's lock", "Move it away.")
    with (run / LOCK).open("ab") as file:
        try:
            _take(file.fileno())
        except (BlockingIOError, PermissionError):
            raise input_error(
                None,
                f"another process is running in {run}",
                "Wait for it or stop it, or choose another folder with `--out`.",
            ) from None
        yield
