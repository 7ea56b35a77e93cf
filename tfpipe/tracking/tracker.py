"""The listener of `--track`. It only passes events on, to a process of its own.

So MLflow's imports, retries and printing stay out of the run, which never waits for a server.
"""

from __future__ import annotations

import multiprocessing
import os
import queue
import re
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from tfpipe import events
from tfpipe.errors import Diagnostic
from tfpipe.extras import require_extra
from tfpipe.graph import Plan
from tfpipe.runs.tensorboard import settings_of

_LOGGED = (events.StageStarted, events.Measured, events.StageFinished, events.RunFinished)
_INTERRUPTS = {signal.SIGINT, signal.SIGTERM}  # the writer outlives them, to log how the run ended
_SECONDS_TO_START = 60
_LONGEST_WARNING = 300


@dataclass(frozen=True)
class Begun:
    event: events.RunStarted
    params: Mapping[str, str]
    name: str
    spec: Path


@dataclass(frozen=True)
class Abandoned:
    """A trial ended without `RunFinished`."""

    status: str


@dataclass(frozen=True)
class Closed:
    status: str  # MLflow's word for how the command ended


class Tracker:
    """A context manager, whose exit waits for what is left to log.

    With `sweep`, the runs are nested under a parent run.
    """

    def __init__(self, warn: Callable[[Diagnostic], None], sweep: bool = False) -> None:
        require_extra("mlflow", "--track mlflow", None)
        self._warn, self._sweep = warn, sweep
        self._warned: set[str] = set()
        self._process: BaseProcess | None = None
        self._context = multiprocessing.get_context("spawn")  # TensorFlow does not survive a fork

    def log(
        self,
        plan: Plan,
        event: object,
        values: Mapping[str, str],
        trial: Path | None = None,
        name: str = "",
    ) -> None:
        """`values` are further params. `trial` tells apart the runs that go on at once."""
        if isinstance(event, events.RunStarted):
            params = {path: str(value) for path, value in settings_of(plan).items()}
            self._start()
            event = Begun(event, {**values, **params}, name or event.path.name, plan.loaded.path)
        if isinstance(event, (Begun, *_LOGGED)):
            self._send(trial, event)

    def end(self, trial: Path, failed: bool) -> None:
        """Ends a trial that crashed or was stopped. One that has finished stays as it is."""
        self._send(trial, Abandoned("FAILED" if failed else "KILLED"))

    def _send(self, trial: Path | None, message: object) -> None:
        if self._process and self._process.is_alive():
            self._messages.put((trial, time.time(), message))
            self._pass_on_warnings()

    def __enter__(self) -> Tracker:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if not (process := self._process):
            return
        status = "KILLED" if kind is KeyboardInterrupt else "FAILED" if kind else "FINISHED"
        self._send(None, Closed(status))
        try:
            while process.is_alive() and time.monotonic() < self._deadline.value:
                process.join(0.1)
                self._pass_on_warnings()
        finally:  # also after Ctrl-C, which ends the wait
            process.kill()
            process.join()
            self._pass_on_warnings()
            if process.exitcode:
                self._warning("logging to MLflow ended early, so its copy is incomplete")

    def _start(self) -> None:
        if self._process:
            return
        try:
            self._messages: multiprocessing.Queue[Any] = self._context.Queue()
            self._messages.cancel_join_thread()  # or what nobody reads would hold up the exit
            self._deadline = self._context.RawValue("d", time.monotonic() + _SECONDS_TO_START)
            self._warnings, theirs = self._context.Pipe(duplex=False)
            arguments = self._messages, theirs, self._deadline, self._sweep
            process = self._context.Process(target=_serve, args=arguments, daemon=True)
            with _interrupts_blocked():
                process.start()
        except OSError as error:
            self._warning(f"logging to MLflow cannot start: {error}")
        else:
            self._process, self._theirs = process, theirs  # kept open, so `poll` sees no EOF

    def _pass_on_warnings(self) -> None:
        while self._warnings.poll():
            self._warning(self._warnings.recv())

    def _warning(self, message: str) -> None:
        message = re.sub(r"(?<=://)[^/\s]*@", "", message)  # a URI may hold a password
        message = message.partition("\n")[0][:_LONGEST_WARNING]
        if message not in self._warned:
            self._warned.add(message)
            self._warn(Diagnostic(None, message, "The run itself is not affected.", "warning"))


@contextmanager
def _interrupts_blocked() -> Iterator[None]:
    """A new process inherits the mask, so it is safe from its start. Windows has no masks."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _INTERRUPTS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _serve(
    messages: multiprocessing.Queue[Any], warnings: Connection, deadline: Any, sweep: bool
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # where no mask blocks it
    silence = os.open(os.devnull, os.O_WRONLY)
    os.dup2(silence, 1)
    os.dup2(silence, 2)

    def allow(seconds: float) -> None:
        deadline.value = time.monotonic() + seconds

    try:
        from tfpipe.tracking.writer import Writer

        writer = Writer(sweep, warnings.send, allow)
        parent = multiprocessing.parent_process()
        while not writer.is_closed:
            allow(_SECONDS_TO_START)
            try:
                writer.add(*messages.get(timeout=1))
                while not messages.empty():  # so that rows which came meanwhile go as one batch
                    writer.add(*messages.get())
            except queue.Empty:
                if parent and not parent.is_alive():
                    writer.add(None, time.time(), Closed("KILLED"))
            writer.flush()
    except Exception as error:
        warnings.send(f"logging to MLflow failed: {error!r}")
