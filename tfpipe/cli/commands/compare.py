"""`tfpipe compare`: what differs between the specs of runs, beside their metrics."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from tfpipe.cli import options
from tfpipe.cli.display.tables import metric_text, table, value_text
from tfpipe.cli.terminal import Span, Terminal
from tfpipe.runs.compare.spec_diff import spec_differences
from tfpipe.runs.reader import StoredRun, open_run, status_of
from tfpipe.runs.record import revision_of
from tfpipe.wording import shown_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=options.path, metavar="RUN", help="a run's folder")
    options.add_json(parser, "the differences and the metrics")


def execute(arguments: argparse.Namespace, terminal: Terminal) -> None:
    runs = [open_run(path) for path in arguments.runs]
    differences, metrics = spec_differences(runs), _metrics(runs)
    statuses = [status_of(run) for run in runs]
    rows: list[Sequence[str | Span]] = [
        [path, *("-" if value is None else value_text(value) for value in values)]
        for path, values in differences.items()
    ]
    rows += [[""] * (len(runs) + 1), ["status", *statuses]]
    revisions = [revision_of(run.record) for run in runs]
    if any(revision != revisions[0] for revision in revisions):
        rows.append(["results revision", *map(str, revisions)])
    rows += ([Span(name, "bold"), *map(metric_text, values)] for name, values in metrics.items())
    terminal.results.print(table(["", *_titles(runs)], rows, left=len(runs) + 1))
    if not differences and len(runs) > 1:
        terminal.results.print([[], [Span("The specs do not differ.")]])
    listed = [
        {"path": str(run.path.resolve()), "status": status, "results_revision": revision}
        for run, status, revision in zip(runs, statuses, revisions, strict=True)
    ]
    terminal.answer({"runs": listed, "differences": differences, "metrics": metrics})


def _titles(runs: Sequence[StoredRun]) -> list[str]:
    names = [run.path.resolve().name for run in runs]
    return names if len(set(names)) == len(names) else [shown_path(run.path) for run in runs]


def _metrics(runs: Sequence[StoredRun]) -> dict[str, list[float | None]]:
    found = [
        {
            f"{stage['name']}.{metric}": value
            for stage in run.record["stages"]
            for metric, value in stage["metrics"].items()
        }
        for run in runs
    ]
    names = dict.fromkeys(name for metrics in found for name in metrics)
    return {name: [metrics.get(name) for metrics in found] for name in names}
