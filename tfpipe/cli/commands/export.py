"""`tfpipe export`: bakes constants into a model made elsewhere, and proves the result."""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout, suppress
from typing import TYPE_CHECKING, Any

from tfpipe.backend.runtime.startup import import_tensorflow
from tfpipe.cli import options
from tfpipe.cli.diagnostics import as_json, render
from tfpipe.cli.terminal import Line, Span, Terminal
from tfpipe.errors import Diagnostic, input_error, listing

if TYPE_CHECKING:
    from tfpipe.backend.pretrained.sources.source import Source
    from tfpipe.export import ExportReport

_FORMATS = ("saved_model", "graph_def", "tflite", "onnx")
_INITIAL_STATE = "initial_state.npz"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def repeating(flag: str, metavar: str, text: str, **settings: Any) -> None:
        settings |= {"action": "extend", "nargs": "+", "default": []}
        parser.add_argument(flag, metavar=metavar, help=f"{text}; repeatable", **settings)

    def path(flag: str, metavar: str, text: str) -> None:
        parser.add_argument(flag, type=options.readable, metavar=metavar, help=text)

    path("model", "MODEL", "a GraphDef, a checkpoint, a SavedModel, or a .keras or .h5 file")
    repeating("--output", "NAME", "a tensor to return; leave it out to see the candidates")
    repeating("--input", "TENSOR", "a tensor to cut the graph at, which becomes an input")
    repeating("--constant", "NAME=VALUE", "a scalar, a list or a .npy file", type=_assignment)
    repeating("--format", "F", f"{listing(_FORMATS)} (default: the first)", choices=_FORMATS)
    parser.add_argument("--out", type=options.path, metavar="DIR", help="the folder to write to")
    path("--checkpoint", "PREFIX", "where to take the variables from")
    path("--sample", "FILE", "inputs for the proof, as .npz or TFRecord (default: seeded ones)")
    parser.add_argument(
        "--state",
        choices=("explicit",),
        help="make the state that the model keeps between calls extra inputs and outputs",
    )
    parser.add_argument(
        "--quantize",
        choices=("float16", "dynamic", "int8"),
        help="make the weights smaller; int8 is calibrated on --sample",
    )
    parser.add_argument(
        "--tolerance",
        type=_tolerance,
        metavar="FRACTION",
        help="the largest difference allowed, as a fraction of the output's scale",
    )
    options.add_json(parser, "the report")


def execute(arguments: argparse.Namespace, terminal: Terminal) -> None:
    if arguments.output and not arguments.out:
        raise input_error(None, "no --out was given", "Name the folder to write to: --out DIR.")
    if arguments.quantize == "int8" and not arguments.sample:
        raise input_error(None, "int8 is calibrated on real inputs", "Add --sample FILE.npz.")
    diagnostics: list[Diagnostic] = []

    def warn(found: Diagnostic) -> None:
        diagnostics.append(found)
        terminal.messages.print(render(found))

    with redirect_stdout(sys.stderr):  # what a library prints is not a result
        source, report = _export(arguments, warn)
    record = {
        "ok": True,
        "model": str(arguments.model),
        "inputs": [*source.model.inputs, *report.state],
        "outputs": [*source.model.outputs, *report.state.values()],
        "state": dict(report.state),
        "initial_state": str(arguments.out / _INITIAL_STATE) if report.state else None,
        "files": [str(arguments.out / file) for file in report.files],
        **report.to_record(),
        "diagnostics": list(map(as_json, diagnostics)),
    }
    terminal.results.print(_lines(record, report))
    terminal.answer(record)


def _export(
    arguments: argparse.Namespace, warn: Callable[[Diagnostic], None]
) -> tuple[Source, ExportReport]:
    import_tensorflow()  # quietly, before the modules below import it
    from tfpipe.backend.compat import keras_3_15
    from tfpipe.backend.runtime.devices import on_cpu

    with on_cpu(), keras_3_15.corrected():
        return _open_and_export(arguments, warn)


def _open_and_export(
    arguments: argparse.Namespace, warn: Callable[[Diagnostic], None]
) -> tuple[Source, ExportReport]:
    from tfpipe.backend.graphdef.passes.state import find_state
    from tfpipe.backend.pretrained.opener import open_source
    from tfpipe.export import destination, state
    from tfpipe.export.exporter import export_model
    from tfpipe.export.formats import FORMATS
    from tfpipe.export.sample_rows import sample_rows

    source = open_source(
        arguments.model, arguments.output, arguments.constant, arguments.checkpoint, arguments.input
    )
    for found in source.diagnostics:
        warn(found)
    formats = list(dict.fromkeys(arguments.format or _FORMATS[:1]))
    kept = find_state(source.model)
    explicit = state.ExplicitState.of(source, kept) if kept and arguments.state else None
    if kept and not explicit:
        warn(state.dropped(kept, None, "To make it inputs and outputs, add --state explicit"))
    elif arguments.state and not kept:
        message = "the outputs keep no state between calls, so --state changes nothing"
        warn(Diagnostic(None, message, severity="note"))
    files = [FORMATS[name].FILE_NAME for name in formats] + [_INITIAL_STATE] * bool(explicit)
    destination.check(arguments.out, files, source.files)
    samples, notes = sample_rows(source, arguments.sample)
    for found in notes:
        warn(found)
    with destination.drafting(arguments.out) as folder:
        if explicit:
            explicit.write_initial(folder / _INITIAL_STATE)
        return source, export_model(
            source.model,
            source.run,
            formats=formats,
            folder=folder,
            samples=samples,
            at=None,
            quantize=arguments.quantize,
            tolerance=arguments.tolerance,
            calibration=samples if arguments.quantize == "int8" else None,
            state=explicit,
        )


def _lines(record: dict[str, Any], report: ExportReport) -> Iterator[Line]:
    sizes = (written.bytes for written in report.formats.values())
    facts = {
        "inputs": [listing(record["inputs"]) or "none"],
        "outputs": [listing(record["outputs"])],
        "state": [
            *(f"feed each call's {after} to {before}" for before, after in report.state.items()),
            *([f"the first call's is in {record['initial_state']}"] if report.state else []),
        ],
        "checked": report.proofs(),
        "files": [f"{f} ({size:,} bytes)" for f, size in zip(record["files"], sizes, strict=True)],
    }
    for label, rows in facts.items():
        for index, row in enumerate(rows):
            yield [Span(f"{'' if index else label:9}", "dim"), Span(row)]


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name.strip() and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE, as in is_training=false")
    return name.strip(), value


def _tolerance(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of 0 or more, such as 1e-3")
