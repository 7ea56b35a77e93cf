"""`tfpipe predict`: scores new rows with a finished run."""

from __future__ import annotations

import argparse
import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from tfpipe.cli import options
from tfpipe.cli.display import note_printer
from tfpipe.cli.terminal import Span, Terminal, printable
from tfpipe.engine.finished import FinishedRun
from tfpipe.engine.finished.files import WRITERS, csv_texts
from tfpipe.errors import input_error
from tfpipe.files import same_files
from tfpipe.spec.paths import matches


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", type=options.path, metavar="RUN", help="a run's folder, or a spec that has been run")
    add("data", type=options.path, metavar="DATA", help="a table, a folder or a glob")
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    add("--output", **several, metavar="NAME", help="outputs or nodes (default: the export's)")
    add("--keep", **several, metavar="COLUMN", help="columns of DATA to copy, such as an ID")
    add("--stage", metavar="NAME", help="take the weights as this stage left them")
    add(
        "--out",
        type=options.path,
        metavar="FILE",
        help="a .csv, .parquet or .npz file (default: CSV on standard output)",
    )


def execute(arguments: argparse.Namespace, terminal: Terminal) -> None:
    file, suffix = arguments.out, arguments.out.suffix.lower() if arguments.out else ".csv"
    if suffix not in WRITERS:
        hint = "End it in .csv, .parquet or .npz."
        raise input_error(None, f"--out names {file}, whose format is not known", hint)
    run = FinishedRun.open(arguments.run, note_printer(terminal))
    if file:
        _check_free(file, arguments.data, run)
    predictor = run.predictor(arguments.output, arguments.stage)
    keep = list(dict.fromkeys(arguments.keep))
    with redirect_stdout(sys.stderr):  # a plugin may print
        chunks = predictor.chunks(arguments.data, keep, by_row=suffix != ".npz")
        if file:
            with options.saving(file, "--out") as opened:
                WRITERS[suffix](opened, chunks)
            terminal.results.print([[Span(str(file))]])
            return
        for text in csv_texts(chunks):
            if terminal.results.is_terminal:
                text = "\n".join(map(printable, text.split("\n")))
            terminal.results.write(text)


def _check_free(file: Path, data: Path, run: FinishedRun) -> None:
    """A file that is named is replaced, unless this command or the run reads it."""
    sources = run.spec.data.values()
    named = [data, *(path.value for source in sources for _, path in source.paths)]
    read = [found for path in named for found in matches(path.absolute())]
    read += (path for stage in run.spec.stages for path in stage.input_files)
    folders = {path.resolve() for path in read if path.is_dir()}
    folders.update((run.stored.path / stage).resolve() for stage in run.stage_names)
    if file.is_dir():
        cause = "is a folder"
    elif same_files([file], read):
        cause = "is an input"
    elif os.path.lexists(file) and not folders.isdisjoint(file.resolve().parents):
        cause = "is among the data, or is a file of the run"
    else:
        return
    raise input_error(None, f"--out names {file}, which {cause}", "Choose another file.")
