"""`tfpipe crossval`: runs a spec once for each fold, and gives each metric's mean and spread."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, redirect_stdout
from typing import Any

from tfpipe.cli import options
from tfpipe.cli.diagnostics import render
from tfpipe.cli.display import RunDisplay
from tfpipe.cli.display.tables import metric_text, table
from tfpipe.cli.terminal import Line, Span, Terminal
from tfpipe.engine.folds import CrossValidation, FoldRun
from tfpipe.errors import RunError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spec", type=options.path, metavar="SPEC", help="a YAML file")
    parser.add_argument("--folds", type=int, default=5, metavar="N", help="how many (default: 5)")
    parser.add_argument(
        "--part",
        metavar="SOURCE.PART",
        help="the part that becomes the fold (default: that of the last evaluate stage)",
    )
    options.add_set(parser)
    parser.add_argument("--until", metavar="STAGE", help="stop each fold after this stage")
    parser.add_argument(
        "--out",
        type=options.path,
        metavar="DIR",
        help="write the runs to DIR/fold-0 and so on (default: runs/NAME/ID)",
    )
    parser.add_argument("--fresh", action="store_true", help="reuse nothing from earlier runs")
    options.add_json(parser, "the metrics of every fold, with mean and spread,")


def execute(arguments: argparse.Namespace, terminal: Terminal) -> None:
    overrides = options.overrides(arguments)
    folds = CrossValidation.of(
        arguments.spec, overrides, arguments.until, arguments.folds, arguments.part
    )
    for warning in folds.leaks():
        terminal.messages.print([*render(warning), []])
    folds.check(arguments.out, arguments.fresh)
    runs = [_run(folds, index, arguments, terminal) for index in range(folds.count)]
    summary = folds.summary(runs)
    terminal.results.print(_tables(summary))
    terminal.answer(summary)
    if missed := [diagnostic for run in runs for diagnostic in run.missed]:
        raise RunError(*missed)


def _run(
    folds: CrossValidation, index: int, arguments: argparse.Namespace, terminal: Terminal
) -> FoldRun:
    terminal.messages.print(
        [[Span(f"fold {index}", "bold"), Span(f"  ({index + 1}/{folds.count})", "dim")]]
    )
    with redirect_stdout(sys.stderr), closing(RunDisplay(terminal.messages_only())) as display:
        run = folds.run(index, arguments.out, arguments.fresh, display)
    terminal.messages.print([[]])
    return run


def _tables(summary: Mapping[str, Any]) -> Iterator[Line]:
    folds = summary["folds"]
    for stage, metrics in summary["metrics"].items():
        yield [Span(stage, "bold"), Span(f"  {len(folds)} folds as {summary['part']}")]
        columns = metrics.values()
        rows: list[list[str | Span]] = [
            [str(index), *(metric_text(column["values"][index]) for column in columns)]
            for index in range(len(folds))
        ]
        rows += (
            [key, *(Span(metric_text(column[key]), "bold") for column in columns)]
            for key in ("mean", "std")
        )
        lines = table(["fold", *metrics], rows) if metrics else [[Span("No fold reached it.")]]
        yield from ([Span("    "), *line] for line in lines)
        yield []
