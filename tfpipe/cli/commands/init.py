"""`tfpipe init`: writes a spec that runs as it is, and the files that it needs."""

from __future__ import annotations

import argparse
import csv
import shlex
from pathlib import Path
from typing import Any

from tfpipe import starters
from tfpipe.cli import options
from tfpipe.cli.terminal import Span, Terminal
from tfpipe.errors import input_error
from tfpipe.spec.remote import is_remote
from tfpipe.spec.types import ReadOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=options.path, metavar="FILE", help="the spec to write")
    start = parser.add_mutually_exclusive_group()
    start.add_argument(
        "--template",
        metavar="NAME",
        help=f"copy a shipped pipeline (default: {starters.DEFAULT_TEMPLATE})",
    )
    start.add_argument(
        "--extends", type=options.path, metavar="SPEC", help="write a short child of this spec"
    )
    start.add_argument(
        "--data",
        metavar="PATH",
        help="write a spec that learns from this table, or folder of photos",
    )
    _add_table_arguments(parser)
    parser.epilog = starters.template_table()


def _add_table_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("with --data").add_argument
    add("--target", metavar="COLUMN", help="the column to predict")
    add("--preset", metavar="NAME", help="a model to fine-tune: hf://OWNER/NAME, or a folder")
    add("--task", choices=("classification", "regression"), help="by default, the target decides")
    add("--columns", type=_names, metavar="A,B", help="names, for a table with no header")
    add("--missing", action="append", metavar="TEXT", help="a spelling of no value; repeatable")
    add("--delimiter", metavar="MARK", help="one character, tab or whitespace")
    add("--decimal", choices=(".", ","), metavar="MARK", help="a point or a comma")
    add("--encoding", metavar="NAME", help="such as cp1252")
    add("--skip", type=int, metavar="N", help="how many lines lie above the header")
    add("--sheet", type=_sheet, metavar="NAME", help="a workbook's sheet, by name or from 1")


def _names(text: str) -> list[str]:
    return [name.strip() for row in csv.reader(text.splitlines()) for name in row]


def _sheet(text: str) -> str | int:
    return int(text) if text.isdecimal() else text


def _starter(arguments: argparse.Namespace) -> starters.Starter:
    given: dict[str, Any] = {
        key: value
        for key in ("target", "preset", "task", *vars(ReadOptions()))
        if (value := getattr(arguments, key)) is not None
    }
    if arguments.data is not None:
        return _from_data(arguments.data, arguments.file, given)
    if given:
        raise input_error(None, f"--{next(iter(given))} needs --data", "Name the table to read.")
    if arguments.extends:
        return starters.child_of(arguments.extends, arguments.file)
    name = starters.DEFAULT_TEMPLATE if arguments.template is None else arguments.template
    return starters.from_template(name, arguments.file)


def _from_data(written: str, file: Path, given: dict[str, Any]) -> starters.Starter:
    from tfpipe.starters import tabular  # Arrow is slow to import
    from tfpipe.starters.tabular.other_data import refuse_other_data

    if not written:
        raise input_error(None, "argument --data: the path is empty", "See `tfpipe init --help`.")
    data, url = options.readable(written), written if is_remote(written) else None
    target, preset = given.pop("target", None), given.pop("preset", None)
    refuse_other_data(data, written)
    if tabular.holds_photos(data):
        if preset is None:
            hint = "Name a pretrained model, such as hf://timm/resnet18.a1_in1k."
            raise input_error(None, "a folder of photos needs --preset", hint)
        if needless := ["target"] * (target not in (None, "label")) + list(given):
            hint = "Remove it. A photo's class is the name of its folder."
            raise input_error(None, f"--{needless[0]} is for a table, not for photos", hint)
        return tabular.from_photos(data, file, preset, url)
    if target is None:
        hint = "Name the column to predict."
        if preset:
            hint += " Photos need none, in a folder with one subfolder a class."
        raise input_error(None, "--data needs --target", hint)
    return tabular.from_table(data, target, file, given.pop("task", None), given, preset, url)


def execute(arguments: argparse.Namespace, terminal: Terminal) -> None:
    file, starter = arguments.file, _starter(arguments)
    outcomes = starter.write()
    if starter.notes:
        terminal.results.print([Span(line)] for line in (*starter.notes, ""))
    terminal.results.print(
        [Span(f"{outcome:5} ", "green" if outcome == "wrote" else "dim"), Span(str(path))]
        for path, outcome in outcomes.items()
    )
    steps = [f"  tfpipe {command} {_word(file)}" for command in ("plan", "run")]
    if arguments.data:
        steps.append(f"  tfpipe predict {_word(file)} NEW_DATA > predictions.csv")
    schema = starter.schema_path
    if outcomes[schema] == "kept":
        steps.append(f"  tfpipe schema > {_word(schema)}  # it differs from this version's")
    terminal.results.print([Span(line)] for line in ("", "Next:", *steps))


def _word(path: Path) -> str:
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))
