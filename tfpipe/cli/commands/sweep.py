"""`tfpipe sweep`: runs a spec over a grid of values, and ranks the results."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfpipe import events
from tfpipe.cli import options
from tfpipe.cli.diagnostics import render
from tfpipe.cli.display.tables import metric_text, table, value_text
from tfpipe.cli.terminal import Line, Span, Terminal
from tfpipe.engine.sweep.grid import Trial, read_axis, trials_of
from tfpipe.engine.sweep.ranking import SEED, goal_of, summary
from tfpipe.engine.sweep.schedule import Schedule
from tfpipe.engine.sweep.worker import Ended
from tfpipe.errors import Diagnostic, RunError, input_error
from tfpipe.wording import counted, duration, named_numbers, shown_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spec", type=options.path, metavar="SPEC", help="a YAML file")
    parser.add_argument(
        "--over",
        action="append",
        required=True,
        metavar="PATH=A,B",
        help="the values to try, as in seed.value=0,1,2; repeatable",
    )
    options.add_set(parser)
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="trials at once")
    parser.add_argument("--until", metavar="STAGE", help="stop each trial after this stage")
    parser.add_argument("--fresh", action="store_true", help="reuse nothing from before the sweep")
    parser.add_argument(
        "--metric",
        metavar="STAGE.METRIC",
        help="what to rank by (default: a metric of the last evaluate stage)",
    )
    parser.add_argument(
        "--mode", choices=("min", "max"), help="which is better (default: told by the metric)"
    )
    options.add_json(parser, "the trials and their ranking")


def execute(arguments: argparse.Namespace, terminal: Terminal) -> None:
    if arguments.jobs < 1:
        raise input_error(None, f"--jobs is {arguments.jobs}", "Give 1 or more.")
    axes = [read_axis(text) for text in arguments.over]
    trials = trials_of(arguments.spec, options.overrides(arguments), axes, arguments.until)
    goal = goal_of(trials, arguments.metric, arguments.mode)
    progress = _Progress(trials, terminal)
    outcomes = Schedule(trials, arguments.jobs, arguments.fresh, progress).run()
    document = summary(trials, outcomes, goal)
    terminal.messages.print([[]])
    terminal.results.print(_ranking(document))
    terminal.answer(document)
    errors = [
        replace(error, message=f"with {_label(trial)}: {error.message}")
        for trial, outcome in zip(trials, outcomes, strict=True)
        for error in outcome.errors
    ]
    if errors:
        raise RunError(*errors)


class _Progress:
    """A line for each stage that ends, and each warning once."""

    def __init__(self, trials: Sequence[Trial], terminal: Terminal) -> None:
        self._print = terminal.messages.print
        self._noted: set[str] = set()
        for trial in trials:
            for warning in trial.plan.warnings:
                self._note(warning)
        self._print([[Span(counted(len(trials), "trial"), "bold")]])

    def __call__(self, trial: Trial, event: events.Event | Ended) -> None:
        label = Span(f"{_label(trial)}  ", "dim")
        match event:
            case events.Noted(diagnostic):
                self._note(diagnostic)
            case events.StageFinished(record):
                how = duration(record["seconds"]) if record["status"] == "ran" else record["status"]
                rest = f"  {how}  {named_numbers(record['metrics'])}".rstrip()
                self._print([[label, Span(record["name"], "bold"), Span(rest)]])
            case Ended((first, *_)):
                self._print([[label, Span(first.message.partition("\n")[0], "red")]])

    def _note(self, diagnostic: Diagnostic) -> None:
        if str(diagnostic) not in self._noted:
            self._noted.add(str(diagnostic))
            self._print(render(diagnostic))


def _label(trial: Trial) -> str:
    return " ".join(f"{path}={value_text(value)}" for path, value in trial.values.items())


def _ranking(document: Mapping[str, Any]) -> Iterator[Line]:
    trials, ranking = document["trials"], document["ranking"]
    has_seeds = SEED in trials[0]["values"]
    if metric := document["metric"]:
        order = "highest" if document["mode"] == "max" else "lowest"
        over = f", over {counted(len(ranking[0]['trials']), 'seed')}" if has_seeds else ""
        yield [Span(metric, "bold"), Span(f"  {order} first{over}")]
    rows: list[list[str | Span]] = []
    for place, row in enumerate(ranking, 1):
        own = [trials[index] for index in row["trials"]]
        failed = sum(trial["status"] == "failed" for trial in own)
        rows.append(
            [
                "-" if row["mean"] is None else str(place),
                *map(value_text, row["setting"].values()),
                metric_text(row["mean"]),
                metric_text(row["std"]) if has_seeds else shown_path(Path(own[0]["path"])),
                Span("" if not failed else f"{failed} failed" if has_seeds else "failed", "red"),
            ]
        )
    last = ["mean", "std"] if has_seeds else ["value", "run"]
    header = ["rank", *ranking[0]["setting"], *last, ""]
    yield from table(header, rows, left=len(header))
