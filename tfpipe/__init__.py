"""Declarative TensorFlow pipelines that prove what they freeze, seed and export."""

from __future__ import annotations

import os
import random
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfpipe.errors import TfpipeError, system_error

if TYPE_CHECKING:
    from tfpipe.engine import Run
    from tfpipe.events import Event

__all__ = ["TfpipeError", "run"]


def run(
    path: str | os.PathLike[str],
    overrides: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    fresh: bool = False,
) -> Run:
    """Runs a spec, as `tfpipe run` does, and returns a run with `.path` and `.record`.

    `overrides` maps dotted paths to values: `{"params.width": 32}`. Raises `TfpipeError` where the
    command would exit with a status other than 0. The spec's warnings become Python warnings.
    """
    # Imported here, so that `import tfpipe` and the command's start-up stay quick.
    from tfpipe.engine import execute
    from tfpipe.graph import load_plan
    from tfpipe.spec import Override

    changes = [Override.of(key, value) for key, value in (overrides or {}).items()]
    folder = None if out is None else Path(out)
    state = random.getstate()  # here, since even importing TensorFlow draws from it
    try:
        return execute(load_plan(Path(path), changes), out=folder, fresh=fresh, listener=_warn)
    except OSError as error:
        raise system_error(error) from error
    finally:
        random.setstate(state)


def _warn(event: Event) -> None:
    from tfpipe.events import Noted

    if isinstance(event, Noted) and event.diagnostic.severity == "warning":
        warnings.warn(str(event.diagnostic), stacklevel=2)
