"""What the stages found: scores by class and group, fitted values, and the proofs of exports."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterator

import numpy as np

from tfpipe.drawing.labels import Json
from tfpipe.report.markup import Html, card, note, section, table, tag
from tfpipe.runs.reader import StoredRun
from tfpipe.wording import abridged, byte_size, number

MOST_CLASSES = 24  # with more, the worst classes and the commonest mistakes stand for the rest
MOST_ESTIMATES = 100
_SCORES = {"precision": "precision", "recall": "recall", "f1": "F1"}


def evaluation(run: StoredRun) -> Html | None:
    stages = run.record["stages"]
    return section(
        "Evaluation",
        (_scores(stage) for stage in stages),
        (_estimates(stage) for stage in stages if "standard_errors" in stage),
    )


def exports(run: StoredRun) -> Html | None:
    stages = run.record["stages"]
    return section("Export", (_export(stage, run) for stage in stages if "export" in stage))


def _scores(stage: Json) -> Iterator[Html]:
    if "confusion" in stage:
        yield card(tag("h3", stage["name"]), _confusion(stage["confusion"]))
    if "by" in stage:
        yield _groups(stage["name"], stage["by"], list(stage["metrics"]))


def _groups(stage: str, by: Json, labels: list[str]) -> Html:
    groups = [(value or "(empty)", group) for value, group in by["groups"].items()]
    rows = (
        [value, f"{group['rows']:,}", *(number(group["metrics"][label]) for label in labels)]
        for value, group in groups
    )
    matrices = (
        tag("details", tag("summary", f"{by['column']}: {value}"), _confusion(group["confusion"]))
        for value, group in groups
        if "confusion" in group
    )
    return card(
        tag("h3", f"{stage}, by {by['column']}"),
        table([by["column"], "rows", *labels], rows, "numbers"),
        matrices,
    )


def _confusion(scores: Json) -> Html:
    classes = [str(name) for name in scores["classes"]]
    shown, many = list(range(len(classes))), len(classes) > MOST_CLASSES
    if many:
        f1 = scores["f1"]
        shown = sorted(shown, key=lambda i: math.inf if f1[i] is None else f1[i])[:MOST_CLASSES]
    rows = (
        [
            classes[i],
            *("none" if scores[key][i] is None else f"{scores[key][i]:.3f}" for key in _SCORES),
            f"{scores['support'][i]:,}",
        ]
        for i in shown
    )
    title = f"worst {len(shown)} of {len(classes):,} classes" if many else "class"
    by_class = table([title, *_SCORES.values(), "examples"], rows, "numbers tight")
    counts = (_mistakes if many else _matrix)(classes, scores["matrix"])
    return tag("div", counts, by_class, class_="pair")


def _matrix(classes: list[str], matrix: list[list[int]]) -> Html:
    def cell(count: int, total: int, right: bool) -> Html:
        if not count:
            return tag("td", "·", class_="still")
        shade = f"heat{math.ceil(4 * count / total)}" if right else "miss"
        return tag("td", f"{count:,}", class_=shade, title=f"{count / total:.1%} of the row")

    rows = (
        [name, *(cell(count, sum(row), i == j) for j, count in enumerate(row))]
        for i, (name, row) in enumerate(zip(classes, matrix, strict=True))
    )
    upright = "upright" if max(map(len, classes)) > 4 else None
    header = (tag("span", abridged(name, 20, "…"), title=name, class_=upright) for name in classes)
    return table(["true ↓ predicted →", *header], rows, "matrix tight")


def _mistakes(classes: list[str], matrix: list[list[int]]) -> Html:
    wrong = ((n, i, j) for i, row in enumerate(matrix) for j, n in enumerate(row) if n and i != j)
    commonest = heapq.nlargest(MOST_CLASSES, wrong, key=lambda mistake: mistake[0])
    rows = ([classes[i], classes[j], f"{count:,}"] for count, i, j in commonest)
    return table(["true", "most often mistaken for", "examples"], rows, "numbers tight")


def _estimates(stage: Json) -> Html:
    rows = list(_estimate_rows(stage))
    left_out = len(rows) - MOST_ESTIMATES
    return card(
        tag("h3", stage["name"]),
        table(["parameter", "value", "standard error"], rows[:MOST_ESTIMATES], "numbers"),
        note(
            f"Residual sum of squares {number(stage['residual_sum_of_squares'])}, "
            f"with {stage['degrees_of_freedom']:,} degrees of freedom.",
            f" {left_out:,} more parameters are in run.json." if left_out > 0 else None,
        ),
    )


def _estimate_rows(stage: Json) -> Iterator[list[str]]:
    for name, errors in stage["standard_errors"].items():
        values = np.array(stage["values"][name], float)
        for index, error in np.ndenumerate(np.array(errors, float)):
            label = f"{name}{list(index)}" if index else name
            yield [label, f"{values[index]:.8g}", "none" if np.isnan(error) else f"± {error:.3g}"]


def _export(stage: Json, run: StoredRun) -> Html:
    report = stage["export"]
    rows = (
        [
            written["file"],
            name + (f", {written['quantize']}" if written["quantize"] else ""),
            byte_size(written["bytes"]),
            _difference(written["largest_difference"]),
            f"{written['tolerance']:g}",
        ]
        for name, written in report["formats"].items()
    )
    return card(
        tag("h3", stage["name"]),
        table(["file", "format", "size", "largest difference", "tolerance"], rows, "numbers"),
        tag("ul", (tag("li", proof) for proof in run.proofs(stage["name"])), class_="proofs"),
    )


def _difference(largest: float | None) -> str:
    return "not compared" if largest is None else f"{largest:.2g}"
