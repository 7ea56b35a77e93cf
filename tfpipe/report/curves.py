"""The histories of one run or several: a chart for each metric, with the stages end to end."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tfpipe.report.chart import Band, Line, chart
from tfpipe.report.markup import Html, note, section, tag
from tfpipe.runs.reader import StoredRun

COLOURS = 8  # the classes `c0` and on, in the style sheet
RATE = "learning_rate"


@dataclass(frozen=True)
class _History:
    band: Band
    rows: Sequence[Mapping[str, float]]
    best_step: int | None


def curves(runs: Mapping[str, StoredRun]) -> Html | None:
    histories = {label: list(_histories(run)) for label, run in runs.items()}
    charts: dict[str, list[Line]] = defaultdict(list)
    for index, (label, stages) in enumerate(histories.items()):
        for history in stages:
            for metric, line in _lines(history, label, index if len(runs) > 1 else None):
                charts[metric].append(line)
    if all(len({value for _, value in line.points}) == 1 for line in charts.get(RATE, ())):
        charts.pop(RATE, None)  # a rate that never changes within a stage is in the spec
    if not charts:
        return None
    bands = {label: [h.band for h in stages] for label, stages in histories.items() if stages}
    leader, marked = next(iter(bands.items()))
    last_step = max(each[-1].end for each in bands.values())
    order = sorted(charts, key=lambda metric: (metric != "loss", metric == RATE))
    uneven = any(each != marked for each in bands.values())
    return section(
        "Training",
        _legend([line for lines in charts.values() for line in lines], list(runs)),
        tag("div", (chart(m, charts[m], marked, last_step) for m in order), class_="charts"),
        note(f"The stages are marked as they fall in {leader}.") if uneven else None,
    )


def run_key(label: str, index: int) -> Html:
    """A run's name beside its colour."""
    return tag("span", label, class_=f"key c{index % COLOURS}")


def _histories(run: StoredRun) -> Iterator[_History]:
    start = 0.0
    for stage in run.kept_stages:
        if rows := run.history(stage["name"]):
            end = start + max(stage.get("steps", 0), rows[-1]["step"])
            yield _History(Band(stage["name"], start, end), rows, stage.get("best_step"))
            start = end


def _lines(history: _History, run: str, index: int | None) -> Iterator[tuple[str, Line]]:
    """Colour tells runs apart where there are several (`index`), else training from validation."""
    columns = [column for column in history.rows[0] if column not in ("step", "epoch")]
    start, stage = history.band.start, history.band.name
    for column in columns:
        values = {row["step"]: row[column] for row in history.rows if math.isfinite(row[column])}
        if not values:
            continue
        validates = column.startswith("val_") and column[4:] in columns
        best = None
        if history.best_step in values and column != RATE and f"val_{column}" not in columns:
            best = start + history.best_step, values[history.best_step]
        if index is None:
            label, style = f"{column} in {stage}", "c1 validation" if validates else "c0"
        else:
            label = f"{column} in {stage} of {run}"
            style = f"c{index % COLOURS}" + " validation dashed" * validates
        points = [(start + step, value) for step, value in values.items()]
        yield column[4:] if validates else column, Line(label, style, points, best)


def _legend(lines: Sequence[Line], runs: Sequence[str]) -> Html:
    several = len(runs) > 1
    keys = [run_key(label, index) for index, label in enumerate(runs)] if several else []
    if any("validation" in line.style for line in lines):
        keys.append(tag("span", "training", class_="key" if several else "key c0"))
        keys.append(tag("span", "validation", class_="key dashed" if several else "key c1"))
    if any(line.best for line in lines):
        keys.append(tag("span", "best step, whose weights were kept", class_="key ring"))
    return tag("p", keys, class_="legend")
