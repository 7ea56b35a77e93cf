"""The lines that stay on the screen: one block for a stage, one line for the run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tfpipe.cli.display.confusion import confusion_lines
from tfpipe.cli.display.state import StageState
from tfpipe.cli.display.tables import table, value_text
from tfpipe.cli.terminal import Line, Span, Style, display_width
from tfpipe.errors import listing
from tfpipe.events import RunFinished, StageFinished, TrainingStarted, VariableGroup
from tfpipe.graph.variables import covering_scopes
from tfpipe.runs.checkpoints import latest_step
from tfpipe.wording import counted, duration, number, shown_path

_STATUS_SYMBOLS: dict[str, Span] = {
    "ran": Span("✓ ", "green"),
    "reused": Span("✓ ", "dim"),
    "failed": Span("✗ ", "red"),
    "interrupted": Span("- ", "yellow"),
}
_OUTCOMES: dict[str, Style] = {"succeeded": "green", "failed": "red", "interrupted": "yellow"}
_LABEL_WIDTH = 9
_MOST_MATRICES = 8


def stage_summary(
    finished: StageFinished,
    state: StageState | None,
    folder: Path | None,
    *,
    symbols: bool,
    interrupted: bool = False,
) -> Iterator[Line]:
    record = finished.record
    status = "interrupted" if interrupted else record["status"]
    outcome = duration(record["seconds"]) if status == "ran" else status
    yield [
        *([_STATUS_SYMBOLS.get(status, Span("- ", "dim"))] if symbols else []),
        Span(record["name"], "bold"),
        Span(f"  {state.activity if state else record['type']}"),
        Span(f"  ({outcome})", _OUTCOMES.get(status, "dim")),
    ]
    if reason := record.get("ran_because"):
        yield from _labelled("again", [[Span(reason)]])
    if (device := record.get("device")) and record["type"] == "train":
        yield from _labelled("device", [[Span(device)]])
    if state and state.training:
        yield from variable_lines(state.training)
    if "replicas" in record:
        yield from _labelled("replicas", [[Span(replicas_text(record["replicas"]))]])
    if record["type"] == "load":
        for label, text in load_facts(record):
            yield from _labelled(label, [[Span(text)]])
    yield from score_lines(record)
    yield from _labelled("checked", ([Span(proof)] for proof in finished.proofs))
    yield from _labelled("files", ([Span(_file(path, folder), "cyan")] for path in finished.files))
    if interrupted and state and folder:
        yield from _labelled("saved", _checkpoint(state, folder))
    yield []


def score_lines(record: Mapping[str, Any]) -> Iterator[Line]:
    """A stage's metrics, and the tables of an evaluate stage."""
    yield from _labelled("metrics", _metrics(record.get("metrics", {})))
    if "confusion" in record:
        yield from _labelled("classes", confusion_lines(record["confusion"]))
    if "by" in record:
        yield from _labelled("by", _groups(record["by"], list(record["metrics"])))


def _groups(by: Mapping[str, Any], labels: list[str]) -> Iterator[Line]:
    groups = [(value_text(value or "(empty)"), group) for value, group in by["groups"].items()]
    rows = (
        [value, f"{group['rows']:,}", *(number(group["metrics"][label]) for label in labels)]
        for value, group in groups
    )
    yield from table([by["column"], "rows", *labels], rows)
    matrices = [(value, group["confusion"]) for value, group in groups if "confusion" in group]
    if len(matrices) > _MOST_MATRICES:
        yield [Span("each value's confusion matrix is in the JSON", "dim")]
        return
    for value, confusion in matrices:
        yield [Span(f"{by['column']}: {value}", "bold")]
        yield from confusion_lines(confusion)


def variable_lines(training: TrainingStarted) -> Iterator[Line]:
    yield from _labelled("trained", [_group(training.trained)])
    yield from _labelled("frozen", map(_group, training.frozen))


def load_facts(stage: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """From the stage's record or its description. A stage that failed has nothing to say."""
    for key, remark in (("loaded", ""), ("skipped", " in the file"), ("new", " not set")):
        if names := stage.get(key):
            every = {*stage["loaded"], *stage["skipped"], *stage["new"]}
            side = every if key == "loaded" else {*stage["loaded"], *names}
            scopes = listing(covering_scopes(names, side), most=6)
            yield key, f"{scopes}  ({counted(len(names), 'variable')}{remark})"


def replicas_text(count: int | None) -> str:
    if count is None:
        return "those of the workers that TF_CONFIG names"
    return "1, so no batch is shared" if count == 1 else f"{count} share each batch"


def run_summary(finished: RunFinished, seconds: float) -> Line:
    status = finished.record["status"]
    return [
        Span(f"{finished.record['name']} ", "bold"),
        Span(status, _OUTCOMES.get(status, "yellow")),
        Span(f" {'in' if status == 'succeeded' else 'after'} {duration(seconds)}. Files: "),
        Span(shown_path(finished.path), "cyan"),
    ]


def _labelled(label: str, rows: Iterable[Line]) -> Iterator[Line]:
    for index, row in enumerate(rows):
        yield [Span(f"    {'' if index else label:{_LABEL_WIDTH}}", "dim"), *row]


def _metrics(metrics: Mapping[str, float | None]) -> Iterator[Line]:
    width = max(map(display_width, metrics), default=0)
    for name, value in metrics.items():
        yield [Span(name + " " * (width - display_width(name) + 2)), Span(number(value), "bold")]


def _checkpoint(state: StageState, folder: Path) -> Iterator[Line]:
    # One from before the last report of progress is not of this attempt.
    if 0 < state.step <= (step := latest_step(folder, state.started.name)):
        yield [Span(f"a checkpoint after step {step:,}")]


def _group(group: VariableGroup) -> Line:
    size = f"{counted(group.parameters, 'parameter')} in {counted(group.variables, 'variable')}"
    reason = f"; {group.reason}" if group.reason else ""
    return [Span(listing(group.scopes, most=6)), Span(f"  ({size}{reason})", "dim")]


def _file(path: Path, folder: Path | None) -> str:
    return shown_path(path, folder) + ("/" if path.is_dir() else "")
