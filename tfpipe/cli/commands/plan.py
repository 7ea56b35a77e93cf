"""`tfpipe plan`: prepares every stage as a run would, and shows the result without running it."""

from __future__ import annotations

import argparse
import sys
from contextlib import closing, redirect_stdout
from pathlib import Path
from typing import Any

from tfpipe import drawing, events
from tfpipe.cli import options
from tfpipe.cli.display import RunDisplay
from tfpipe.cli.display.overview import overview_lines
from tfpipe.cli.terminal import Span, Terminal
from tfpipe.engine import built
from tfpipe.engine.inputs import HashedInputs
from tfpipe.errors import input_error, listing, suggest
from tfpipe.files import same_files
from tfpipe.graph import Plan, load_plan


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spec", type=options.path, metavar="SPEC", help="a YAML file")
    options.add_set(parser)
    parser.add_argument(
        "--graph",
        type=options.path,
        metavar="FILE",
        help=f"draw the graph in this file ({listing(drawing.BY_SUFFIX)})",
    )
    parser.add_argument(
        "--stage",
        metavar="NAME",
        help="shade what this train stage freezes (default: the first that freezes anything)",
    )
    options.add_json(parser, "the nodes, variables and stages")


def execute(arguments: argparse.Namespace, terminal: Terminal) -> None:
    file = arguments.graph
    if file:
        _check_file(file)
    plan = load_plan(arguments.spec, options.overrides(arguments))
    if arguments.stage is not None:
        _check_stage(arguments.stage, file, plan)
    if file and file.exists():
        _check_not_an_input(file, plan)
    with redirect_stdout(sys.stderr), closing(RunDisplay(terminal)) as display:
        overview = _overview(plan, display)
    if not terminal.as_json:
        terminal.results.print(overview_lines(overview))
    if file:
        draw = drawing.BY_SUFFIX[file.suffix.lower()]
        options.save(file, draw(drawing.diagram_of(overview, arguments.stage)), "--graph")
        terminal.messages.print([[Span(f"wrote {file}", "dim")]])
    terminal.answer(overview)


def _check_file(file: Path) -> None:
    if file.suffix.lower() not in drawing.BY_SUFFIX:
        hint = f"End its name in one of {listing(drawing.BY_SUFFIX)}."
        raise input_error(None, f"--graph cannot tell the format of {file}", hint)
    if file.is_dir():
        raise input_error(None, f"--graph names the folder {file}", "Name a file.")


def _check_not_an_input(file: Path, plan: Plan) -> None:
    if same_files([file], [plan.loaded.path, *HashedInputs.of(plan).files]):
        raise input_error(None, f"--graph names {file}, which is an input", "Name another file.")


def _check_stage(name: str, file: Path | None, plan: Plan) -> None:
    if not file:
        raise input_error(None, "--stage chooses what a drawing shades", "Add `--graph FILE`.")
    names = [stage.name for stage in plan.spec.stages if stage.type == "train"]
    if name not in names:
        hint = suggest(name, names, "train stages") or "The spec has none: leave `--stage` out."
        raise input_error(None, f"--stage names {name!r}, which is not a train stage", hint)


def _overview(plan: Plan, listener: events.Listener) -> dict[str, Any]:
    for warning in plan.warnings:
        listener(events.Noted(warning))
    with built(plan, listener) as pipeline:
        return pipeline.overview()
