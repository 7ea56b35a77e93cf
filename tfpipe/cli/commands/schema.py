"""`tfpipe schema`: the JSON Schema with which editors check and complete specs."""

from __future__ import annotations

import argparse

from tfpipe.cli.terminal import Terminal
from tfpipe.spec.editor import editor_schema_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "To refresh the copy that `init` wrote: tfpipe schema > tfpipe.schema.json"


def execute(arguments: argparse.Namespace, terminal: Terminal) -> None:
    terminal.results.write(editor_schema_text())
