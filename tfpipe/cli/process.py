"""What the command may do to start and end sooner, and a library may not: it owns its process."""

from __future__ import annotations

import gc

from tfpipe import importing
from tfpipe.cli.dispatch import main

# Python's default is to search for garbage after every 700 new objects. Imports and tracing
# make a great many, nearly all of which stay.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def command() -> int:
    """`main`, for a process that exists only to run it."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    importing.owns_process = True
    try:
        return main()
    finally:
        gc.freeze()  # or Python takes TensorFlow apart, object by object, as it exits
