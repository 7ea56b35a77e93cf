"""`tfpipe publish`: a run's SavedModel, as the next version for TensorFlow Serving."""

from __future__ import annotations

import argparse

from tfpipe.cli import options
from tfpipe.cli.terminal import Span, Terminal
from tfpipe.engine.finished import find_run
from tfpipe.runs.publish import publish


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=options.path, metavar="RUN", help="a run's folder, or its spec")
    parser.add_argument(
        "folder", type=options.path, metavar="DIR", help="the folder of the model's versions"
    )
    parser.add_argument(
        "--stage", metavar="NAME", help="the export stage (default: the last with a SavedModel)"
    )
    options.add_json(parser, "the version and its note")


def execute(arguments: argparse.Namespace, terminal: Terminal) -> None:
    published = publish(find_run(arguments.run), arguments.folder, arguments.stage)
    note = published.note
    origin = f"{note['name']} {note['id']}, stage {note['stage']}, is version {published.version}"
    terminal.messages.print([[Span(origin, "dim")]])
    terminal.results.print([[Span(str(published.path))]])
    terminal.answer({"path": str(published.path), "version": published.version, **note})
