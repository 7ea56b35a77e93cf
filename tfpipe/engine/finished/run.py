"""A finished run, opened for use."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Self, TypeVar

from tfpipe import events
from tfpipe.engine.finished.bindings import StoredBindings
from tfpipe.engine.finished.finding import find_run, stored_spec
from tfpipe.engine.finished.model import RestoredModel
from tfpipe.engine.finished.predictor import Predictor
from tfpipe.errors import Diagnostic, Position, Source, input_error, suggest
from tfpipe.files import sha256_of
from tfpipe.runs.folder import BUILD, WEIGHTS
from tfpipe.runs.reader import StoredRun, status_of
from tfpipe.spec.expressions import Name
from tfpipe.spec.types import ExportStage, PredictStage, Stage

S = TypeVar("S", bound=Stage)


class FinishedRun:
    def __init__(self, stored: StoredRun, listener: events.Listener = lambda event: None) -> None:
        self.stored, self._listener = stored, listener
        self._loaded = stored_spec(stored)
        self.spec = self._loaded.spec
        self.stage_names = [BUILD, *(each.name for each in self.spec.stages)]

    @classmethod
    def open(cls, path: Path, listener: events.Listener = lambda event: None) -> Self:
        """`path` is a run's folder, or a spec."""
        stored = find_run(path)
        if (status := status_of(stored)) != "succeeded":
            message = f"the run {stored.path} has not succeeded: its status is {status}"
            listener(events.Noted(Diagnostic(None, message, severity="warning")))
        return cls(stored, listener)

    def last(self, kind: type[S]) -> S | None:
        return next((each for each in reversed(self.spec.stages) if isinstance(each, kind)), None)

    def model(self, stage: Stage, weights_after: str | None = None) -> RestoredModel:
        """By default with the weights that were in force at the stage."""
        weights = self.weights_file(weights_after or stage.name)
        return RestoredModel.of(
            self.stored, self._loaded, stage, weights, self._bindings, self._listener
        )

    def predictor(
        self, outputs: Sequence[str] = (), stage: str | None = None, flag: str = "--output"
    ) -> Predictor:
        """`stage` gives the weights and, if it exports or predicts, the outputs and constants.

        `flag` is what errors call `outputs`.
        """
        chosen = next((each for each in self.spec.stages if each.name == stage), None)
        if not isinstance(chosen, ExportStage | PredictStage):
            chosen = self.last(ExportStage) or self.last(PredictStage)
        if not (chosen or outputs):
            message = "the run has no export or predict stage to take the outputs from"
            raise input_error(None, message, f"Name nodes of its graph with {flag}.")
        declared, feed = (chosen.outputs, chosen.feed) if chosen else ({}, {})
        wanted = {name: declared.get(name) or Name(name, at=_place(flag, name)) for name in outputs}
        baked = {name: given for name, given in feed.items() if name in self.spec.graph.inputs}
        predict = PredictStage(
            name=chosen.name if chosen else "predict",
            at=chosen.at if chosen else _place(flag, outputs[0]),
            data=chosen.data if chosen else None,
            outputs=wanted or declared,
            feed={name: given for name, given in feed.items() if name not in baked},
        )
        usual = chosen.name if chosen else self.stage_names[-1]
        return Predictor(self.model(predict, stage or usual), baked)

    def weights_file(self, stage: str) -> Path:
        """Of the weights as that stage, or `build`, left them."""
        run, names = self.stored, self.stage_names
        if stage not in names:
            message = f"the run has no stage {stage!r}"
            raise input_error(None, message, suggest(stage, names, "stages"))
        up_to = self.spec.stages[: names.index(stage)]
        *earlier, owner = [BUILD, *(each.name for each in up_to if each.changes_weights)]
        if not run.has_files(owner):
            done = next(filter(run.has_files, reversed(earlier)))
            hint = f"Run its spec to the end, or name the stage {done!r} to take earlier weights."
            raise input_error(None, f"{run.path} has not finished the stage {owner!r}", hint)
        file = run.path / owner / WEIGHTS
        expected = run.manifest(owner).get("files", {}).get(WEIGHTS)
        if not file.is_file() or (expected and sha256_of(file) != expected):
            cause = "is not as the run wrote it" if file.is_file() else "is missing"
            hint = "Restore it from a copy, or run the spec again."
            raise input_error(None, f"{file} {cause}", hint)
        return file

    @cached_property
    def _bindings(self) -> StoredBindings:
        return StoredBindings.of(self.stored, self.spec)


def _place(flag: str, name: str) -> Position:
    return Position(Source(flag, name), 0, len(name))
