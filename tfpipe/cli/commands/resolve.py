"""`tfpipe resolve`: a spec as one file, with its templates applied."""

from __future__ import annotations

import argparse

from tfpipe.cli import options
from tfpipe.cli.diagnostics import report
from tfpipe.cli.terminal import Stream, Terminal
from tfpipe.graph import load_plan


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spec", type=options.path, metavar="SPEC", help="a YAML file")
    options.add_set(parser)


def execute(arguments: argparse.Namespace, terminal: Terminal) -> None:
    plan = load_plan(arguments.spec, options.overrides(arguments), download=False)
    report(terminal, list(plan.warnings))
    # The output is a spec, so its bytes must not depend on the locale or the platform.
    file = terminal.results.file
    if reconfigure := getattr(file, "reconfigure", None):
        reconfigure(encoding="utf-8", newline="\n")
    Stream(file).write(plan.loaded.resolved(arguments.spec.parent))
