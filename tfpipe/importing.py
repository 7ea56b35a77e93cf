"""Makes large libraries quicker to import, if the process belongs to the `tfpipe` command."""

from __future__ import annotations

import gc
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager

owns_process = False  # only the command sets it: a program that calls tfpipe keeps its own ways


@contextmanager
def hiding(packages: Collection[str]) -> Iterator[None]:
    """For a library that imports whichever of these it finds, and needs none."""

    class Finder:
        def find_spec(self, name: str, path: object = None, target: object = None) -> None:
            if owns_process and name in packages:
                raise ModuleNotFoundError(f"tfpipe starts without {name}", name=name)

    sys.meta_path.insert(0, finder := Finder())
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """For an import whose objects all stay: no collection scans them, now or later."""
    if not (owns_process and gc.isenabled()):
        yield
        return
    gc.collect()  # what is garbage by now may hold arrays, and must not be frozen
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
