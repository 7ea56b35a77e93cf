"""`tfpipe validate`: every check that needs no TensorFlow, on any number of specs."""

from __future__ import annotations

import argparse

from tfpipe.cli import options
from tfpipe.cli.diagnostics import report
from tfpipe.cli.terminal import Span, Terminal
from tfpipe.errors import InputError
from tfpipe.graph import load_plan
from tfpipe.wording import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("specs", nargs="+", type=options.path, metavar="SPEC", help="a YAML file")
    options.add_set(parser)
    options.add_json(parser, "the errors and warnings")


def execute(arguments: argparse.Namespace, terminal: Terminal) -> None:
    overrides = options.overrides(arguments)
    # Keyed by text: a mistake in a file that several specs extend is one mistake.
    found = {}
    failed = False
    for path in arguments.specs:
        try:
            plan = load_plan(path, overrides, download=False)
        except InputError as error:
            failed, diagnostics = True, error.diagnostics
        else:
            diagnostics = plan.warnings
            stages = Span(f" ({counted(len(plan.stages), 'stage')})", "dim")
            terminal.results.print([[Span(f"{path}: "), Span("ok", "green"), stages]])
        found.update({str(diagnostic): diagnostic for diagnostic in diagnostics})
    if failed:
        raise InputError(*found.values())
    report(terminal, list(found.values()))
