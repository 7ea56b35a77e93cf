"""Imports TensorFlow without its noise, and applies the settings that hold for a whole process."""

from __future__ import annotations

import importlib
import logging
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tfpipe.backend import runtime
from tfpipe.errors import input_error
from tfpipe.spec.types import Plugin, SeedPolicy

_NOISE = re.compile(
    rb"WARNING: All log messages before absl|I\d{4} |To enable the following instructions"
    rb"|.*(oneDNN custom operations|Could not find cuda drivers|computation placer already"
    rb"|Unable to register cu\w+ factory|failed call to cuInit|Could not find TensorRT)"
)


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def threads_of(policy: SeedPolicy) -> int:
    return policy.threads.value if policy.threads else available_cores()


def import_tensorflow(plugins: Sequence[Plugin] = ()) -> None:
    """A plugin may use any part of Keras, so no package is hidden for a spec that has one."""
    if "keras" not in sys.modules:
        os.environ["KERAS_BACKEND"] = "tensorflow"
    with _hiding(frozenset() if plugins else runtime.hidden_at_import):
        if "tensorflow" not in sys.modules:
            os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
            with _without_noise():
                importlib.import_module("tensorflow")
            logging.getLogger("tensorflow").setLevel(logging.ERROR)
            logging.getLogger("absl").setLevel(logging.ERROR)
        keras = importlib.import_module("keras")
    if (backend := keras.config.backend()) != "tensorflow":
        raise input_error(
            None,
            f"Keras already runs on {backend} in this process",
            "Set KERAS_BACKEND=tensorflow, or run the spec with the `tfpipe` command.",
        )


def start(policy: SeedPolicy, plugins: Sequence[Plugin] = ()) -> None:
    """Makes TensorFlow ready for a run."""
    import_tensorflow(plugins)
    threading = sys.modules["tensorflow"].config.threading
    wanted = threads_of(policy)
    try:
        threading.set_intra_op_parallelism_threads(wanted)
    except RuntimeError:
        current = (
            threading.get_intra_op_parallelism_threads()
            or int(os.environ.get("TF_NUM_INTRAOP_THREADS", "0"))
            or available_cores()
        )
        if current != wanted:
            raise input_error(
                policy.threads.at if policy.threads else None,
                f"the run needs `threads: {wanted}`, but TensorFlow has started with {current} "
                "in this process, and the count changes the result",
                f"Run it in a new process, or set seed.threads to {current}.",
            ) from None


@contextmanager
def _hiding(packages: frozenset[str]) -> Iterator[None]:
    class Finder:
        def find_spec(self, name: str, path: object = None, target: object = None) -> None:
            if name in packages:
                raise ModuleNotFoundError(f"tfpipe starts TensorFlow without {name}", name=name)

    sys.meta_path.insert(0, finder := Finder())
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


@contextmanager
def _without_noise() -> Iterator[None]:
    """TensorFlow's C++ logs to descriptor 2 before it reads any setting of its log level."""
    sys.stderr.flush()
    saved = os.dup(2)
    with tempfile.TemporaryFile() as captured:
        os.dup2(captured.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(saved, 2)
            os.close(saved)
            captured.seek(0)
            os.write(2, b"".join(line for line in captured if not _NOISE.match(line)))
