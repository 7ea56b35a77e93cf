"""A classifier's confusion matrix, the scores that follow from it, and their two tables."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from tfpipe.runs.artifacts.tables import as_text, write_table
from tfpipe.spec.types import Scalar

MOST_CLASSES = 2000  # the matrix goes into run.json


@dataclass(frozen=True, eq=False)
class ClassScores:
    classes: tuple[Scalar, ...]
    matrix: npt.NDArray[np.int64]  # a row for each true class, a column for each predicted one

    def by_class(self) -> dict[str, list[float | None]]:
        """None where a score would be 0 / 0."""
        hits, actual, predicted = self.matrix.diagonal(), self.matrix.sum(1), self.matrix.sum(0)
        return {
            "precision": _ratios(hits, predicted),
            "recall": _ratios(hits, actual),
            "f1": _ratios(2 * hits, actual + predicted),
        }

    def macro_averages(self) -> dict[str, float]:
        """Each over the classes that have that score."""
        return {
            f"macro_{name}": float(np.mean([score for score in scores if score is not None]))
            for name, scores in self.by_class().items()
        }

    def never_predicted(self) -> list[Scalar]:
        """Of the classes that have examples."""
        missed = (self.matrix.sum(0) == 0) & (self.matrix.sum(1) > 0)
        return [self.classes[index] for index in np.flatnonzero(missed)]

    def to_json(self) -> dict[str, Any]:
        return {"classes": list(self.classes), "matrix": self.matrix.tolist(), **self._columns()}

    def write(self, folder: Path) -> None:
        names = [as_text(name) if isinstance(name, str) else name for name in self.classes]
        counts = ([name, *row] for name, row in zip(names, self.matrix.tolist(), strict=True))
        write_table(folder / "confusion.csv", ["true \\ predicted", *names], counts)
        columns = self._columns()
        rows = zip(names, *columns.values(), strict=True)
        write_table(folder / "classes.csv", ["class", *columns], rows)

    def _columns(self) -> dict[str, list[Any]]:
        return {**self.by_class(), "support": self.matrix.sum(1).tolist()}


def _ratios(parts: npt.NDArray[Any], wholes: npt.NDArray[Any]) -> list[float | None]:
    pairs = zip(parts.tolist(), wholes.tolist(), strict=True)
    return [part / whole if whole else None for part, whole in pairs]
