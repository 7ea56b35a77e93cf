"""`tfpipe verify`: runs a run again, and says whether the result is the same to the last bit."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Iterator
from contextlib import closing, redirect_stdout
from dataclasses import asdict

from tfpipe.cli import options
from tfpipe.cli.display import RunDisplay
from tfpipe.cli.terminal import Line, Span, Terminal
from tfpipe.engine.verification import Verdict, verify
from tfpipe.errors import listing, run_error
from tfpipe.runs.reader import StoredRun, open_run

MOST_SHOWN = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=options.path, metavar="RUN", help="a run's folder")
    options.add_json(parser, "every difference")


def execute(arguments: argparse.Namespace, terminal: Terminal) -> None:
    run = open_run(arguments.run)
    display = RunDisplay(terminal.messages_only(), temporary=True)
    with redirect_stdout(sys.stderr), closing(display):
        verdict = verify(run, display)
    terminal.results.print([*_lines(verdict), *_unchecked(run, verdict)])
    terminal.answer({"identical": not verdict.differences, **asdict(verdict)})
    if verdict.differences:
        raise run_error(None, f"the rerun differs from {run.path}")


def _lines(verdict: Verdict) -> Iterator[Line]:
    if not verdict.differences:
        yield [Span("identical", "green"), Span(f": {', '.join(verdict.stages)}")]
    else:
        yield from _differences(verdict)
    if verdict.changes:
        yield [Span("changed since the run:", "bold")]
    elif verdict.differences:
        yield [Span("nothing that the run recorded of its environment and inputs has changed")]
    for change in verdict.changes:
        yield [Span(f"  {change.what}: {_brief(change.was)} -> {_brief(change.now)}")]


def _unchecked(run: StoredRun, verdict: Verdict) -> Iterator[Line]:
    if names := [s["name"] for s in run.record["stages"] if s["name"] not in verdict.stages]:
        why = "the rerun ended before them" if verdict.failure else "the run did not finish them"
        yield [Span(f"not checked, as {why}: {listing(names)}")]


def _differences(verdict: Verdict) -> Iterator[Line]:
    first, *later = dict.fromkeys(found.stage for found in verdict.differences)
    own = [found for found in verdict.differences if found.stage == first]
    yield [Span("different", "red"), Span(", first in "), Span(first, "bold"), Span(":")]
    yield from ([Span(f"  {found.kind} {found.name} {found.how}")] for found in own[:MOST_SHOWN])
    if len(own) > MOST_SHOWN:
        yield [Span(f"  and {len(own) - MOST_SHOWN:,} more; --json lists them", "dim")]
    if later:
        yield [Span(f"also different: {listing(later)}")]
    if verdict.failure:
        yield [Span("the rerun failed:", "bold")]
        yield from ([Span(f"  {line}")] for line in verdict.failure.splitlines())


def _brief(value: object) -> str:
    text = "absent" if value is None else str(value)
    return text[:10] if re.fullmatch("[0-9a-f]{40,}", text) else text
