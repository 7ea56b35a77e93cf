"""Imports TensorFlow without its noise, and applies the settings that hold for a whole process."""

from __future__ import annotations

import importlib
import logging
import math
import os
import sys
from collections.abc import Sequence

from tfpipe import importing
from tfpipe.backend.compat.cpp_logging import without_noise
from tfpipe.errors import input_error
from tfpipe.spec.types import InputDecl, Plugin, SeedPolicy, Spec

FEWEST_POOLED_VALUES = 2**9  # of one image

# TensorFlow, TensorBoard and Keras need none of these, but import those they find, for helpers
# that only a plugin can reach, such as the audio loader.
_OPTIONAL = ("boto3", "botocore", "fsspec", "jax", "matplotlib", "pandas", "scipy", "sklearn")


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
        with importing.hiding(() if plugins else _OPTIONAL), importing.without_garbage_collection():
            _import_quietly()
    if (backend := sys.modules["keras"].config.backend()) != "tensorflow":
        raise input_error(
            None,
            f"Keras already runs on {backend} in this process",
            "Set KERAS_BACKEND=tensorflow, or run the spec with the `tfpipe` command.",
        )


def _import_quietly() -> None:
    if "tensorflow" not in sys.modules:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        with without_noise():
            importlib.import_module("tensorflow")
        logging.getLogger("tensorflow").setLevel(logging.ERROR)
        logging.getLogger("absl").setLevel(logging.ERROR)
    importlib.import_module("keras")


def start(spec: Spec) -> None:
    """Makes TensorFlow ready for a run."""
    if importing.owns_process and any(map(_is_image, spec.graph.inputs.values())):
        _pool_memory()
    import_tensorflow(spec.plugins)
    set_threads(spec.seed)


def _is_image(declared: object) -> bool:
    shape = declared.shape if isinstance(declared, InputDecl) else ()
    return len(shape) > 2 and math.prod(size or math.inf for size in shape) >= FEWEST_POOLED_VALUES


def _pool_memory() -> None:
    """`malloc` returns a large tensor's pages to the system, and each step faults them in again.

    TensorFlow's BFC allocator keeps them. It is slower for small tensors, and never shrinks.
    """
    os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
    os.environ.setdefault("TF_CPU_BFC_MEM_LIMIT_IN_MB", str(2**24))  # or it would stop at 64 GB


def set_threads(policy: SeedPolicy) -> None:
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
