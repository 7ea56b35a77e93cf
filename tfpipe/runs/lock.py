"""One process at a time in a run's folder. The system drops the lock when its holder dies."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import lock_descriptor

from tfpipe.errors import input_error, run_error

LOCK = ".lock"


@contextmanager
def locked(run: Path) -> Iterator[None]:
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
