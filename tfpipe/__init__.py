"""Declarative TensorFlow pipelines that prove what they freeze, seed and export."""

from __future__ import annotations

import inspect
import os
import random
import sys
import traceback
import warnings
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfpipe.errors import TfpipeError, system_error

if TYPE_CHECKING:
    from tfpipe.engine import Run
    from tfpipe.engine.finished.loaded import LoadedRun
    from tfpipe.events import Event, Listener

__all__ = ["TfpipeError", "load", "run"]


def run(
    path: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    fresh: bool = False,
    progress: bool = False,
) -> Run:
    """Runs a spec, as `tfpipe run` does, and returns a run with `.path` and `.record`.

    `path` is a spec's file, or the spec as a mapping, whose paths start from the working folder.
    `progress` prints each stage's progress and results, in a terminal or a notebook.
    `overrides` maps dotted paths to values: `{"params.width": 32}`. Raises `TfpipeError` where the
    command would exit with a status other than 0. The spec's warnings become Python warnings.
    """
    # Imported here, so that `import tfpipe` and the command's start-up stay quick.
    from tfpipe.engine import execute
    from tfpipe.graph import load_plan
    from tfpipe.spec import Override
    from tfpipe.spec.loading import source_of

    changes = [Override.of(key, value) for key, value in (overrides or {}).items()]
    folder = None if out is None else Path(out)
    state = random.getstate()  # here, since even importing TensorFlow draws from it
    try:
        plan = load_plan(source_of(path) if isinstance(path, Mapping) else Path(path), changes)
        with _showing() if progress else nullcontext(_warn) as listener:
            return execute(plan, out=folder, fresh=fresh, listener=listener)
    except OSError as error:
        raise system_error(error) from error
    finally:
        random.setstate(state)


def load(run: str | os.PathLike[str]) -> LoadedRun:
    """Opens a run's folder, or a spec's finished run, for its `predict` and its `weights`."""
    from tfpipe.engine.finished import FinishedRun, find_run
    from tfpipe.engine.finished.loaded import LoadedRun

    try:
        # Resolved, as the program may change its working folder.
        return LoadedRun(FinishedRun.open(find_run(Path(run)).path.resolve(), _warn))
    except OSError as error:
        raise system_error(error) from error


@contextmanager
def _showing() -> Iterator[Listener]:
    """The command's display. Warnings stay Python's, so that filters apply to them."""
    from tfpipe.cli.display import RunDisplay
    from tfpipe.cli.terminal import Terminal
    from tfpipe.events import Noted

    terminal = Terminal()
    # The live bar writes to a file descriptor, which does not lead to a notebook's cell.
    terminal.messages.is_terminal &= sys.stderr is sys.__stderr__
    with closing(RunDisplay(terminal)) as display:

        def listener(event: Event) -> None:
            is_warning = isinstance(event, Noted) and event.diagnostic.severity == "warning"
            (_warn if is_warning else display)(event)

        yield listener


def _warn(event: Event) -> None:
    from tfpipe.events import Noted

    if isinstance(event, Noted) and event.diagnostic.severity == "warning":
        warnings.warn(str(event.diagnostic), stacklevel=_level_of_caller())


def _level_of_caller() -> int:
    """The `stacklevel` of the line that called tfpipe, for the function that calls this one."""
    frames, own = traceback.walk_stack(inspect.currentframe()), Path(__file__).parent
    inside = (Path(frame.f_code.co_filename).is_relative_to(own) for frame, _ in frames)
    return next((level for level, is_inside in enumerate(inside) if not is_inside), 1)
