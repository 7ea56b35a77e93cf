"""`tfpipe evaluate`: measures a finished run on new labelled rows."""

from __future__ import annotations

import argparse
import json
import sys
from contextlib import redirect_stdout

from tfpipe.cli import options
from tfpipe.cli.display import note_printer
from tfpipe.cli.display.summary import score_lines
from tfpipe.cli.terminal import Span, Terminal
from tfpipe.engine.finished import FinishedRun
from tfpipe.engine.finished.evaluation import evaluate
from tfpipe.runs.record import to_text
from tfpipe.wording import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", type=options.path, metavar="RUN", help="a run's folder, or a spec that has been run")
    add("data", type=options.path, metavar="DATA", help="a table, a folder or a glob, with labels")
    add("--by", metavar="COLUMN", help="also measure the rows of each value of this column")
    options.add_json(parser, "the metrics and the confusion matrix")


def execute(arguments: argparse.Namespace, terminal: Terminal) -> None:
    run = FinishedRun.open(arguments.run, note_printer(terminal))
    with redirect_stdout(sys.stderr):  # a plugin may print
        result = evaluate(run, arguments.data, arguments.by)
    rows = f"  {arguments.data}, {counted(result['rows'], 'row')}"
    terminal.results.print([[Span(result["stage"], "bold"), Span(rows)], *score_lines(result)])
    # As in run.json, where a metric that is not finite is null.
    terminal.answer(json.loads(to_text({"run": str(run.stored.path), **result})))
