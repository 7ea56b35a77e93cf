"""`tfpipe check`: compares a spec's fast paths with the plain one, on this machine."""

from __future__ import annotations

import argparse
import shlex
import sys
from collections.abc import Iterator
from contextlib import closing, redirect_stdout
from dataclasses import asdict
from typing import TYPE_CHECKING

from tfpipe import events
from tfpipe.cli import options
from tfpipe.cli.display import RunDisplay
from tfpipe.cli.display.tables import table
from tfpipe.cli.terminal import Line, Span, Terminal
from tfpipe.engine.prepare import started
from tfpipe.errors import Diagnostic, RunError, listing
from tfpipe.graph import Plan, load_plan
from tfpipe.graph.nodes import lineage
from tfpipe.wording import counted

if TYPE_CHECKING:
    from tfpipe.check.results import Difference, StageCheck


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spec", type=options.path, metavar="SPEC", help="a YAML file")
    options.add_set(parser)
    options.add_json(parser, "each stage's result")


def execute(arguments: argparse.Namespace, terminal: Terminal) -> None:
    plan = load_plan(arguments.spec, options.overrides(arguments))
    with redirect_stdout(sys.stderr), closing(RunDisplay(terminal)) as display:
        results = _check(plan, display)
    from tfpipe.backend.runtime.devices import device_name  # TensorFlow, which has started by now

    device = device_name()
    terminal.results.print(_lines(results, device))
    errors = [_error(plan, each, each.difference) for each in results if each.difference]
    terminal.answer({"agree": not errors, "device": device, "stages": list(map(asdict, results))})
    if errors:
        raise RunError(*errors)


def _check(plan: Plan, listener: events.Listener) -> list[StageCheck]:
    for warning in plan.warnings:
        listener(events.Noted(warning))
    if (how := plan.spec.runtime.distribute) and how.value == "multi_worker":
        hint = (
            "To compare local ones, add --set runtime.distribute=mirrored --set runtime.replicas=2."
        )
        message = "this is one process, so no replicas are compared"
        listener(events.Noted(Diagnostic(how.at, message, hint, "note")))
    data = started(plan, listener)
    from tfpipe.check import check  # TensorFlow, which `started` has to import first

    return list(check(plan, data, listener))


def _lines(results: list[StageCheck], device: str) -> Iterator[Line]:
    yield from table(["stage", "result", "sample", "compared"], map(_row, results), left=4)
    if not any(each.difference for each in results):
        count = sum(bool(each.compared) for each in results)
        yield []
        if count:
            compared = f": {counted(count, 'stage')} compared on the {device}"
            yield [Span("all agree", "green"), Span(compared)]
        else:
            yield [Span("no stage has anything to compare")]


def _row(result: StageCheck) -> list[Span]:
    name = Span(result.name, "bold")
    if not result.compared:
        why = "proved by every run" if result.type == "export" else "has one way to be computed"
        return [name, Span("-", "dim"), Span(""), Span(why, "dim")]
    sizes = ((result.steps, "step"), (result.rows, "row"))
    sample = ", ".join(counted(count, noun) for count, noun in sizes if count)
    against = " against the plain path" if result.steps else ""
    verdict = Span("differs", "red") if result.difference else Span("agrees", "green")
    return [name, verdict, Span(sample), Span(listing(result.compared) + against)]


def _error(plan: Plan, result: StageCheck, found: Difference) -> Diagnostic:
    names = lineage(found.name) if found.kind in ("node", "variable") else []
    stage = next(stage for stage in plan.spec.stages if stage.name == result.name)
    at = next((plan.graph.nodes[name].at for name in names if name in plan.graph.nodes), stage.at)
    what = f"in {result.name!r}, the {found.kind} {found.name!r}"
    how = "differs from the plain path" if result.steps else "depends on the batch size"
    by = f" by up to {found.by:.3g}" if found.by else ""
    when = f", from step {found.step:,} on" if found.step else ""
    flags = " ".join(f"--set {shlex.quote(setting)}" for setting in found.avoided_by)
    return Diagnostic(at, f"{what} {how}{by}{when}", f"To avoid it: {flags}")
