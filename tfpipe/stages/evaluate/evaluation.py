"""Measures an evaluate stage's metrics and confusion matrix, overall and for each group."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tfpipe.backend.lowering.inference import Inference
from tfpipe.errors import Diagnostic
from tfpipe.events import Noted
from tfpipe.graph.stages import StagePlan
from tfpipe.runs.artifacts.class_scores import MOST_CLASSES, ClassScores
from tfpipe.runs.artifacts.npz import Arrays
from tfpipe.runs.artifacts.tables import as_text, write_table
from tfpipe.spec.types import EvaluateStage, Located
from tfpipe.stages.context import Context
from tfpipe.stages.evaluate.confusion import Confusion

MOST_CELLS = MOST_CLASSES**2  # in the matrices of all groups, which go into run.json


@dataclass(frozen=True)
class Scores:
    metrics: Mapping[str, float]
    confusion: ClassScores | None
    by: Mapping[str, Any] | None  # as in the record

    def details(self) -> dict[str, Any]:
        """The fields of the stage's record, besides its metrics."""
        found = {"confusion": self.confusion and self.confusion.to_json(), "by": self.by}
        return {name: value for name, value in found.items() if value}

    def write(self, folder: Path) -> None:
        if self.confusion:
            self.confusion.write(folder)
        if self.by:
            header = map(as_text, [self.by["column"], "rows", *self.metrics])
            rows = (
                [as_text(value), group["rows"], *group["metrics"].values()]
                for value, group in self.by["groups"].items()
            )
            write_table(folder / "by.csv", header, rows)


class Evaluation:
    """Traces when it is made, so that a mistake waits for no training."""

    def __init__(self, plan: StagePlan[EvaluateStage], context: Context) -> None:
        self._stage = stage = plan.stage
        self._context = context
        self._means = Inference(context.model, plan.mode, stage.name, plan.outputs, averaged=True)
        self._confusion = Confusion(plan, context) if stage.confusion else None

    def measure(self) -> Scores:
        stage = self._stage
        metrics = self._metrics(self._context.batches(stage, stage.batch_size))
        for label, value in metrics.items():
            if not np.isfinite(value):
                hint = "Look for a log, a root or a division that fails with these weights or rows."
                message = f"the metric {label!r} is {value}"
                self._note(Diagnostic(stage.metrics[label].at, message, hint, "warning"))
        confusion = self._confusion.measure() if self._confusion else None
        if confusion:
            metrics |= confusion.macro_averages()
        classes = len(confusion.classes) if confusion else 0
        return Scores(metrics, confusion, self._by(stage.by, classes) if stage.by else None)

    def _metrics(self, batches: Iterable[Arrays]) -> dict[str, float]:
        means = self._means(batches) if self._stage.metrics else {}
        return {label: float(mean) for label, mean in means.items()}

    def _by(self, column: Located[str], classes: int) -> dict[str, Any]:
        """Each group is a pass of its own, since an AUC or an RMSE is no mean over rows."""
        groups = self._context.data.groups[self._stage.name]
        with_matrices = len(groups) * classes**2 <= MOST_CELLS
        if not with_matrices:
            message = (
                f"{len(groups)} confusion matrices of {classes:,} classes would have over "
                f"{MOST_CELLS:,} cells, so each value of {column.value!r} gets only its metrics"
            )
            self._note(Diagnostic(column.at, message, severity="note"))
        measured: dict[str, dict[str, Any]] = {}
        for value, rows in groups.items():
            size = self._stage.batch_size or rows.count
            metrics = self._metrics(rows.batches(size))
            measured[value] = {"rows": rows.count, "metrics": metrics}
            if self._confusion:
                scores = self._confusion.count(rows.batches(size), classes)
                metrics |= scores.macro_averages()
                if with_matrices:
                    measured[value]["confusion"] = scores.to_json()
        return {"column": column.value, "groups": measured}

    def _note(self, diagnostic: Diagnostic) -> None:
        self._context.listener(Noted(diagnostic))
