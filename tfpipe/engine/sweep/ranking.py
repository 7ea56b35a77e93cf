"""Chooses the metric of a sweep, and orders its settings by it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from tfpipe.engine.sweep.grid import Trial
from tfpipe.engine.sweep.schedule import Outcome
from tfpipe.errors import input_error, suggest
from tfpipe.runs.compare.spread import spread
from tfpipe.spec.parser.common import mode_of
from tfpipe.spec.types import EvaluateStage, Stage, TrainStage

SEED = "seed.value"
_MODES = {"<": "min", "<=": "min", ">": "max", ">=": "max"}


@dataclass(frozen=True)
class Goal:
    stage: str
    metric: str
    mode: str | None  # "min" or "max"; None if nothing tells
    bounded: bool = False  # by `expect`

    def __str__(self) -> str:
        return f"{self.stage}.{self.metric}"

    def score(self, outcome: Outcome) -> float | None:
        metrics: Mapping[str, float] = outcome.stages.get(self.stage, {}).get("metrics", {})
        return metrics.get(self.metric)


def goal_of(trials: Sequence[Trial], wanted: str | None, mode: str | None) -> Goal | None:
    """None if no stage measures anything."""
    stages = [stage for trial in trials for stage in reversed(trial.stages)]
    stages.sort(key=lambda stage: not isinstance(stage, EvaluateStage))
    goals = [goal for stage in stages for goal in _goals(stage)]
    if wanted is not None:
        names = set(map(str, goals))
        goals = [goal for goal in goals if str(goal) == wanted]
        if not goals:
            message = f"--metric names {wanted!r}, which no stage measures"
            raise input_error(None, message, suggest(wanted, names, "metrics"))
    if not goals:
        return None
    own = (goal for goal in goals if goal.stage == goals[0].stage)
    goal = next((goal for goal in own if goal.mode or (mode and goal.bounded)), goals[0])
    if not (mode or goal.mode):
        message = f"the name {goal.metric!r} does not tell whether lower or higher is better"
        raise input_error(None, message, "Add `--mode min` or `--mode max`.")
    return Goal(goal.stage, goal.metric, mode or goal.mode)


def _goals(stage: Stage) -> Iterator[Goal]:
    """The likeliest first."""
    stated = {}
    if isinstance(stage, EvaluateStage):
        bounds = [bound for bound in stage.expect if bound.comparison in _MODES]
        for label in (bound.metric for bound in bounds):
            # The name first: a bound may be a sanity check, such as a loss above 0.
            sides = {_MODES[bound.comparison] for bound in bounds if bound.metric == label}
            mode = mode_of(label) or (sides.pop() if len(sides) == 1 else None)
            yield Goal(stage.name, label, mode, bounded=True)
    elif isinstance(stage, TrainStage):
        watches = filter(None, [stage.plateau, stage.early_stopping])
        stated = {watch.metric: "max" if watch.higher_is_better else "min" for watch in watches}
    for label in stage.labels:
        yield Goal(stage.name, label, stated.get(label) or mode_of(label))


def summary(
    trials: Sequence[Trial], outcomes: Sequence[Outcome], goal: Goal | None
) -> dict[str, Any]:
    entries = [_entry(*pair, goal) for pair in zip(trials, outcomes, strict=True)]
    return {
        "name": trials[0].plan.spec.name,
        "status": "failed" if any(outcome.errors for outcome in outcomes) else "succeeded",
        "metric": goal and str(goal),
        "mode": goal and goal.mode,
        "trials": entries,
        "ranking": _ranking(entries, highest_first=goal is not None and goal.mode == "max"),
    }


def winner(document: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """The first row of a summary's ranking that has a score, and no trial that failed."""
    for row in document["ranking"]:
        statuses = {document["trials"][index]["status"] for index in row["trials"]}
        if row["mean"] is not None and statuses == {"succeeded"}:
            return row
    return None


def _entry(trial: Trial, outcome: Outcome, goal: Goal | None) -> dict[str, Any]:
    return {
        "values": trial.values,
        "path": str(trial.folder.resolve()),
        "status": outcome.status,
        "stopped": asdict(outcome.stop) if outcome.stop else None,
        "errors": [error.message for error in outcome.errors],
        "score": goal and goal.score(outcome),
        "stages": {
            name: {"status": record["status"], "metrics": record["metrics"]}
            for name, record in outcome.stages.items()
        },
    }


def _ranking(entries: Sequence[Mapping[str, Any]], highest_first: bool) -> list[dict[str, Any]]:
    """Trials that differ only in their seed are one setting. Those with no score come last."""
    groups: dict[str, dict[str, Any]] = {}
    for index, entry in enumerate(entries):
        setting = {path: value for path, value in entry["values"].items() if path != SEED}
        group = groups.setdefault(json.dumps(setting), {"setting": setting, "trials": []})
        group["trials"].append(index)
    rows = [
        group | spread([entries[index]["score"] for index in group["trials"]])
        for group in groups.values()
    ]
    sign = -1 if highest_first else 1
    return sorted(rows, key=lambda row: (row["mean"] is None, sign * (row["mean"] or 0)))
