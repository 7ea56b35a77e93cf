"""What the command may do to start and end sooner, and a library may not: it owns its process."""

from __future__ import annotations

import gc

from tfpipe.backend import runtime
from tfpipe.cli.dispatch import main

# Python's default is to search for garbage after every 700 new objects. Importing TensorFlow and
# tracing make a great many, nearly all of which stay.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000

# TensorFlow and Keras need none of these, but import those they find, for helpers that only a
# plugin can reach, such as the audio loader.
_OPTIONAL = frozenset({"jax", "matplotlib", "pandas", "scipy", "sklearn"})


def command() -> int:
    """`main`, for a process that exists only to run it."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    runtime.hidden_at_import = _OPTIONAL
    try:
        return main()
    finally:
        gc.freeze()  # or Python takes TensorFlow apart, object by object, as it exits
