"""What the command may do to start and end sooner, and a library may not: it owns its process."""

from __future__ import annotations

import gc
import sys
import traceback

from tfpipe.cli.dispatch import main

# Python's default is to search for garbage after every 700 new objects. Importing TensorFlow and
# tracing make a great many, nearly all of which stay.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000

# TensorFlow and Keras need none of these, but import those they find, for helpers that no spec
# can reach, such as the audio loader.
_OPTIONAL = frozenset({"jax", "matplotlib", "pandas", "scipy", "sklearn"})


def command() -> int:
    """`main`, for a process that exists only to run it."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    sys.meta_path.insert(0, _WithoutOptionalPackages())
    try:
        return main()
    finally:
        gc.freeze()  # or Python takes TensorFlow apart, object by object, as it exits


class _WithoutOptionalPackages:
    """Hides them while TensorFlow or Keras is being imported. Afterwards anyone can have them."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in _OPTIONAL and any(
            frame.f_globals.get("__name__") in ("tensorflow", "keras")
            for frame, _ in traceback.walk_stack(None)
        ):
            raise ModuleNotFoundError(f"tfpipe starts TensorFlow without {name}", name=name)
