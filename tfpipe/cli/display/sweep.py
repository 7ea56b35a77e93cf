"""A sweep as text: its progress, and then the ranking of its settings."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfpipe import events
from tfpipe.cli.diagnostics import render
from tfpipe.cli.display.tables import metric_text, table, value_text
from tfpipe.cli.terminal import Line, Span, Terminal
from tfpipe.engine.sweep.grid import Trial
from tfpipe.engine.sweep.ranking import SEED
from tfpipe.engine.sweep.worker import Ended, Stop
from tfpipe.errors import Diagnostic
from tfpipe.wording import counted, duration, named_numbers, shown_path


class SweepProgress:
    """A line for each stage that ends, and each warning once."""

    def __init__(self, trials: Sequence[Trial], heading: str, terminal: Terminal) -> None:
        self._print = terminal.messages.print
        self._noted: set[str] = set()
        for trial in trials:
            for warning in trial.plan.warnings:
                self.note(warning)
        self._print([[Span(heading, "bold")]])

    def __call__(self, trial: Trial, event: events.Event | Ended) -> None:
        label = Span(f"{trial_label(trial)}  ", "dim")
        match event:
            case events.Noted(diagnostic):
                self.note(diagnostic)
            case events.StageFinished(record):
                how = duration(record["seconds"]) if record["status"] == "ran" else record["status"]
                rest = f"  {how}  {named_numbers(record['metrics'])}".rstrip()
                self._print([[label, Span(record["name"], "bold"), Span(rest)]])
            case Ended((first, *_)):
                self._print([[label, Span(first.message.partition("\n")[0], "red")]])
            case Ended(stop=Stop() as stop):
                where = f"step {stop.step:,} of {stop.steps:,}"
                how = f"  stopped at {where}: {stop.metric} is far behind"
                self._print([[label, Span(stop.stage, "bold"), Span(how, "yellow")]])

    def note(self, diagnostic: Diagnostic) -> None:
        if str(diagnostic) not in self._noted:
            self._noted.add(str(diagnostic))
            self._print(render(diagnostic))


def trial_label(trial: Trial) -> str:
    return " ".join(f"{path}={value_text(value)}" for path, value in trial.values.items())


def ranking_lines(document: Mapping[str, Any]) -> Iterator[Line]:
    trials, ranking = document["trials"], document["ranking"]
    has_seeds = SEED in trials[0]["values"]
    if metric := document["metric"]:
        order = "highest" if document["mode"] == "max" else "lowest"
        over = f", over {counted(len(ranking[0]['trials']), 'seed')}" if has_seeds else ""
        yield [Span(metric, "bold"), Span(f"  {order} first{over}")]
    rows: list[list[str | Span]] = []
    for place, row in enumerate(ranking, 1):
        own = [trials[index] for index in row["trials"]]
        counts = Counter(trial["status"] for trial in own if trial["status"] != "succeeded")
        ends = ", ".join(f"{n} {status}" if has_seeds else status for status, n in counts.items())
        rows.append(
            [
                "-" if row["mean"] is None else str(place),
                *map(value_text, row["setting"].values()),
                metric_text(row["mean"]),
                metric_text(row["std"]) if has_seeds else shown_path(Path(own[0]["path"])),
                Span(ends, "red" if counts["failed"] else "yellow"),
            ]
        )
    last = ["mean", "std"] if has_seeds else ["value", "run"]
    header = ["rank", *ranking[0]["setting"], *last, ""]
    yield from table(header, rows, left=len(header))
