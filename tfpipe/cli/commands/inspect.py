"""`tfpipe inspect`: the ops and tensors of a spec or of a saved model."""

from __future__ import annotations

import argparse
import sys
from contextlib import redirect_stdout
from fnmatch import fnmatchcase
from typing import Any

from tfpipe.backend.runtime.startup import import_tensorflow, start
from tfpipe.cli import options
from tfpipe.cli.diagnostics import render
from tfpipe.cli.display.ops import op_lines
from tfpipe.cli.terminal import Terminal
from tfpipe.engine.python_sources import call_sources
from tfpipe.errors import Diagnostic, input_error, listing, nearest
from tfpipe.graph import load_plan
from tfpipe.spec.paths import find_checkpoints

_SPEC_SUFFIXES = (".yaml", ".yml", ".json")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        type=options.readable,
        metavar="TARGET",
        help="a spec, or any model that `export` reads",
    )
    parser.add_argument(
        "--filter",
        metavar="PATTERN",
        help="only ops whose name contains this, or matches it if it has * or ?",
    )
    options.add_set(parser)
    options.add_json(parser, "the ops")


def execute(arguments: argparse.Namespace, terminal: Terminal) -> None:
    with redirect_stdout(sys.stderr):  # what a library or a plugin prints is not a result
        found = _listed(arguments)
    found = {"target": str(arguments.target), "total": len(found["ops"]), **found}
    for note in found["notes"]:
        terminal.messages.print(render(Diagnostic(None, note, severity="warning")))
    if arguments.filter is not None:
        found["ops"] = _filtered(found["ops"], arguments.filter)
    if not terminal.as_json:
        terminal.results.print(op_lines(found))
    terminal.answer(found)


def _listed(arguments: argparse.Namespace) -> dict[str, Any]:
    target, plan = arguments.target, None
    if target.suffix.lower() in _SPEC_SUFFIXES and not target.is_dir():
        plan = load_plan(target, options.overrides(arguments))
        start(plan.spec)
        call_sources(plan)
    elif not (target.exists() or find_checkpoints(target)):
        raise input_error(None, f"{target} does not exist", "Name a spec or a model.")
    elif arguments.set:
        raise input_error(None, f"--set changes a spec, and {target} is not one", "Leave it out.")
    import_tensorflow()  # quietly, before the modules below import it
    from tfpipe.backend.pretrained.opener import open_graph
    from tfpipe.backend.pretrained.sources.files import OpenedGraph
    from tfpipe.export.listing import list_ops
    from tfpipe.stages.describe.forward_graph import forward_graph

    return list_ops(OpenedGraph("spec", forward_graph(plan)) if plan else open_graph(target))


def _filtered(ops: list[dict[str, Any]], pattern: str) -> list[dict[str, Any]]:
    def folded(name: str) -> str:
        return name.lower().replace(".", "/")  # a spec's `encoder.fc` is the scope `encoder/fc`

    glob = folded(pattern if {"*", "?"} & set(pattern) else f"*{pattern}*")
    if kept := [op for op in ops if fnmatchcase(folded(op["name"]), glob)]:
        return kept
    names = {op["name"] for op in ops}
    names |= {part for name in names for part in (*name.split("/"), name.rpartition("/")[0])}
    close = nearest(pattern.strip("*"), names, 5)
    tops = dict.fromkeys(op["name"].partition("/")[0] for op in ops)
    hint = (
        f"The nearest names are {listing(close)}."
        if close
        else f"Names start with {listing(tops)}."
    )
    raise input_error(None, f"no op's name matches {pattern!r}", hint)
