"""A classifier's scores by class, beside its confusion matrix where that fits."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tfpipe.cli.display.tables import table
from tfpipe.cli.terminal import Line, Span, display_width

_SCORES = ("precision", "recall", "f1")
_MOST_ROWS = 12
_MOST_CELLS = 87  # 100 columns, after the label of a stage's block


def confusion_lines(confusion: Mapping[str, Any]) -> list[Line]:
    """`confusion` is that field of an evaluate stage's record."""
    names, f1 = [*map(str, confusion["classes"])], confusion["f1"]
    header = ["", *_SCORES, "support"]
    rows: list[list[str | Span]] = [
        [name, *(_score(confusion[key][i]) for key in _SCORES), f"{confusion['support'][i]:,}"]
        for i, name in enumerate(names)
    ]
    if len(rows) > _MOST_ROWS:
        worst = sorted(range(len(rows)), key=lambda i: (f1[i] is None, f1[i]))[:_MOST_ROWS]
        note = Span(f"the {_MOST_ROWS} of {len(rows):,} classes with the lowest f1", "dim")
        return [*table(header, (rows[i] for i in worst)), [note]]
    counts = (
        [Span(f"{n:,}", "bold" if i == j else "" if n else "dim") for j, n in enumerate(row)]
        for i, row in enumerate(confusion["matrix"])
    )
    wide = table(
        [*header, "taken for", *names],
        ([*row, "", *taken] for row, taken in zip(rows, counts, strict=True)),
    )
    return (
        wide
        if sum(display_width(span.text) for span in wide[0]) <= _MOST_CELLS
        else table(header, rows)
    )


def _score(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"
