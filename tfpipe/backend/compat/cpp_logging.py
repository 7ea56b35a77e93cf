"""Filters what TensorFlow's C++ writes whatever its log level, without importing TensorFlow."""

from __future__ import annotations

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

_NOISE = re.compile(
    rb"WARNING: All log messages before absl|I\d{4} |To enable the following instructions"
    rb"|.*(oneDNN custom operations|Could not find cuda drivers|computation placer already"
    rb"|Unable to register cu\w+ factory|failed call to cuInit|Could not find TensorRT)"
)


@contextmanager
def without_noise() -> Iterator[None]:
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


def _ignores_log_level() -> bool:
    """Before 2.21, Grappler, sessions and XLA also do so later."""
    is_old = sys.modules["tensorflow"].__version__.startswith(("2.19.", "2.20."))
    return is_old and os.environ.get("TF_CPP_MIN_LOG_LEVEL", "0") != "0"


def keeping_log_level() -> AbstractContextManager[None]:
    return without_noise() if _ignores_log_level() else nullcontext()


@cache
def start_xla_quietly() -> None:
    """XLA announces its first compilation in a process."""
    if _ignores_log_level():
        tf = sys.modules["tensorflow"]
        with without_noise(), tf.init_scope():
            tf.function(tf.negative, autograph=False, jit_compile=True)(tf.zeros([]))
