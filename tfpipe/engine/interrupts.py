"""What Ctrl-C and SIGTERM do. A program's own handlers are left in place."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any


def interrupting_on_sigterm() -> AbstractContextManager[None]:
    """SIGTERM, which schedulers send before they kill, ends a run as Ctrl-C does."""
    return _handled(signal.SIGTERM, usually=signal.SIG_DFL, now=signal.default_int_handler)


def ending_on_ctrl_c() -> AbstractContextManager[None]:
    """For a wait inside TensorFlow, during which Python could not raise KeyboardInterrupt."""
    return _handled(signal.SIGINT, usually=signal.default_int_handler, now=signal.SIG_DFL)


@contextmanager
def _handled(number: signal.Signals, usually: Any, now: Any) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()  # no other may set a handler
    if not is_main or signal.getsignal(number) != usually:
        yield
        return
    signal.signal(number, now)
    try:
        yield
    finally:
        signal.signal(number, usually)
