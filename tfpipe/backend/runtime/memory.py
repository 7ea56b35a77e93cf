"""Refuses weights that cannot fit in memory, where the system would kill the process."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import tensorflow as tf

from tfpipe.errors import Position, input_error
from tfpipe.wording import byte_size

ROOT = Path("/")
_SMALLEST_CHECKED = 2**20
_COPIES = 3  # the variable, and what an initializer holds while it computes a value
_COPIES_TO_LOAD = 2  # the variables, and the values that are read for them

# By controller, for cgroup v2 and v1: the folder, the limit's file, and the entry of memory.stat
# that cannot be reclaimed.
_CGROUPS = {
    "": ("sys/fs/cgroup", "memory.max", "anon"),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"),
}


def check_fits(name: str, shape: Sequence[int], dtype: str, at: Position) -> None:
    size = math.prod(shape) * tf.as_dtype(dtype).size
    if size >= _SMALLEST_CHECKED and _COPIES * size > (free := available_bytes()):
        raise input_error(
            at,
            f"{name!r} does not fit in memory: its shape {list(shape)} takes {byte_size(size)}, "
            f"and {byte_size(_COPIES * size)} to initialize, but {byte_size(int(free))} is free",
            "Make the model smaller, or run it with more memory.",
        )


def check_files_fit(name: str, files: Iterable[Path], at: Position | None) -> None:
    size = sum(file.stat().st_size for file in files)
    if _COPIES_TO_LOAD * size > (free := available_bytes()):
        raise input_error(
            at,
            f"{name} does not fit in memory: it takes {byte_size(size)} on disk, and "
            f"{byte_size(_COPIES_TO_LOAD * size)} to load, but {byte_size(int(free))} is free",
            "Import a smaller model, or run it with more memory.",
        )


def available_bytes() -> float:
    """The least that the machine and any cgroup above the process have left. Linux only."""
    machine = _numbers(ROOT / "proc/meminfo")
    free = 1024 * (machine.get("MemAvailable", math.inf) + machine.get("SwapFree", 0))
    return max(0, min([free, *_left_in_cgroups()]))


def _left_in_cgroups() -> Iterator[int]:
    for line in _text(ROOT / "proc/self/cgroup").splitlines():
        _, controller, path = line.split(":", 2)
        if controller in _CGROUPS:
            mount, limit_file, used = _CGROUPS[controller]
            own = Path(path.lstrip("/"))
            for folder in (ROOT / mount / group for group in (own, *own.parents)):
                if (limit := _text(folder / limit_file).strip()).isdigit():
                    yield int(limit) - _numbers(folder / "memory.stat").get(used, 0)


def _numbers(path: Path) -> dict[str, int]:
    return {key: int(number) for key, number in re.findall(r"(\w+):? +(\d+)", _text(path))}


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
