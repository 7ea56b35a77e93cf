"""What `tfpipe.load` returns."""

from __future__ import annotations

import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy.typing as npt

from tfpipe.engine.finished.predictor import Predictor, joined
from tfpipe.engine.finished.run import FinishedRun
from tfpipe.errors import system_error
from tfpipe.runs.artifacts.npz import read_arrays, storable


class LoadedRun:
    """A finished run: its folder, the contents of its `run.json`, and its model."""

    def __init__(self, run: FinishedRun) -> None:
        self.path: Path = run.stored.path
        self.record: dict[str, Any] = run.stored.record
        self._run = run
        self._predictors: dict[tuple[tuple[str, ...], str | None], Predictor] = {}

    def __repr__(self) -> str:
        return f"LoadedRun(path={self.path!r})"

    def predict(
        self, data: Any, outputs: str | Sequence[str] = (), stage: str | None = None
    ) -> dict[str, npt.NDArray[Any]]:
        """Arrays by output name, for a path, a mapping of columns or a data frame.

        `outputs` and `stage` are `--output` and `--stage` of `tfpipe predict`. Only the first call
        with them builds the graph.
        """
        key = ((outputs,) if isinstance(outputs, str) else tuple(outputs), stage)
        state = random.getstate()  # even importing TensorFlow draws from it
        try:
            if key not in self._predictors:
                self._predictors[key] = self._run.predictor(*key, flag="outputs")
            arrays = joined(list(self._predictors[key].chunks(data)))
        except OSError as error:
            raise system_error(error) from error
        finally:
            random.setstate(state)
        return {name: storable(array) for name, array in arrays.items()}

    def weights(self, stage: str | None = None) -> dict[str, npt.NDArray[Any]]:
        """Arrays by variable name, as that stage or `"build"` left them; by default the last."""
        return read_arrays(self._run.weights_file(stage or self._run.stage_names[-1]))
