"""Optimizes a model, writes it in each format and proves each file. All appear, or none."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfpipe.backend.graphdef import passes
from tfpipe.backend.graphdef.model import Arrays, Model, Runner
from tfpipe.backend.graphdef.weights import separate_weights
from tfpipe.backend.pretrained.sources import function as function_source
from tfpipe.backend.runtime.failures import cause_of
from tfpipe.errors import Position, input_error, run_error, suggest
from tfpipe.export import audit, custom_ops, divergence, randomness
from tfpipe.export.divergence import Locate
from tfpipe.export.formats import CONVERTED, FORMATS, keras_file, tflite, wire
from tfpipe.export.formats.converting import UnsupportedGraph, with_known_ranks
from tfpipe.export.proof import QUANTIZED_TOLERANCES, Mismatch, Proof, ProofFailure
from tfpipe.export.report import ExportReport, Size, Written
from tfpipe.export.samples import in_batches
from tfpipe.export.state import ExplicitState
from tfpipe.extras import require_extra
from tfpipe.files import drafting
from tfpipe.wording import byte_size

_OF_ANY_SIZE = {"saved_model", "keras"}


def export_function(function: Any, *, reference: Any = None, **options: Any) -> ExportReport:
    """Exports a ConcreteFunction that takes one dict of tensors and returns one.

    The files are proved against `reference`, if it is given, and else against the function itself.
    """
    original, run = function_source.read(function), function_source.runner(reference or function)
    return export_model(original, run, any_batch=True, **options)


def export_model(
    original: Model,
    run_original: Runner,
    *,
    formats: Sequence[str],
    folder: Path,
    samples: Arrays,
    at: Position | None,
    quantize: str | None = None,
    tolerance: float | None = None,
    calibration: Arrays | None = None,
    locate: Locate | None = None,
    any_batch: bool = False,  # whether a graph that takes only one batch size is a mistake
    state: ExplicitState | None = None,
    functional: Any = None,  # the original as a Keras model, for the format keras
) -> ExportReport:
    """With `quantize`, `tolerance` is that of the quantized file, and the others keep their own."""
    for name in formats:
        check_format(name, at)
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise input_error(at, f"the tolerance cannot be {tolerance}", "Give a number, 0 or more.")
    if state:
        original, calibration = state.model, calibration and {**calibration, **state.initial}
    original = separate_weights(original)
    quantization = _quantization(quantize, formats, original, calibration, at)
    audit.check_names(original, at)
    with _explained(at, "the graph", "Check the rows that it is run on (`data`) and the weights."):
        if state:
            calls, samples = state.original_calls(samples), {**samples, **state.initial}
            proof = Proof.of_calls(original, samples, calls, state.carried)
        else:
            proof = Proof.prepare(original, run_original, samples, any_batch=any_batch)
    model = _optimized(original, at)
    _check_size(model, formats, at)
    converted = any(name in CONVERTED for name in formats)
    fixed_shapes = with_known_ranks(model, samples)[1] if converted else {}
    usual = proof.tolerance if tolerance is None or quantize else tolerance

    def write(name: str, path: Path) -> Written:
        if lossy := quantization if name == "tflite" else None:
            allowed = QUANTIZED_TOLERANCES[lossy.kind] if tolerance is None else tolerance
            hint = "No model was written. Choose a milder `quantize`, or raise `tolerance`."
        else:
            allowed, hint = usual, "No model was written."

        def export(graph: Model, file: Path) -> Runner:
            if name == "keras":
                keras_file.write(functional, file)
                return keras_file.load(file, graph)
            graph = with_known_ranks(graph, samples)[0] if name in CONVERTED else graph
            if lossy:
                tflite.write(graph, file, lossy)
            else:
                FORMATS[name].write(graph, file)
            return FORMATS[name].load(file, graph)

        with _explained(at, path.name, hint), _at_spec_position(name, at, locate):
            try:
                match = proof.check(export(model, path), model, allowed, lossy=bool(lossy))
            except Mismatch as miss:
                if name == "keras":  # it cannot be written from a part of the graph
                    raise
                found = divergence.explain(original, miss, allowed, export, locate)
                advice = hint if lossy else divergence.quantization_hint(original, miss, at) or hint
                raise run_error(at, f"{path.name} {miss}{found}", advice) from None
        changed = {output: {"changed": n, "of": of} for output, (n, of) in match.changed.items()}
        kind = lossy.kind if lossy else None
        return Written(path.name, _bytes_in(path), match.difference, allowed, kind, changed)

    with _all_or_none(folder, at) as scratch:
        written = {n: write(n, scratch / _file_name(n)) for n in dict.fromkeys(formats)}
    return ExportReport(
        before=Size.of(original),
        after=Size.of(model),
        formats=written,
        tolerance=usual,
        batch_sizes=proof.batch_sizes,
        kept_draws=tuple(randomness.kept_draws(model)),
        uncompared=tuple(proof.uncompared),
        constant_outputs=tuple(proof.constant_outputs),
        fixed_shapes={name: shape.as_list() for name, shape in fixed_shapes.items()},
        custom_ops=tuple(custom_ops.libraries_of(model)),
        state=state.carried if state else {},
    )


def _file_name(format: str) -> str:
    return keras_file.FILE_NAME if format == "keras" else FORMATS[format].FILE_NAME


def check_format(name: str, at: Position | None) -> None:
    if name not in (*FORMATS, "keras"):
        raise input_error(at, f"unknown format {name!r}", suggest(name, FORMATS, "formats"))
    if name in CONVERTED:
        require_extra(name, f"the format {name}", at)


def check_exportable(
    function: Any, formats: Sequence[str], at: Position | None, locate: Locate
) -> None:
    """Before any training, refuses a name, an op or a size that a format cannot hold."""
    original = function_source.read(function)
    audit.check_names(original, at)
    converted = [name for name in formats if name in CONVERTED]
    if not converted and (wire.fits(original) or set(formats) <= _OF_ANY_SIZE):
        return
    model = _optimized(original, at)
    _check_size(model, formats, at)
    with tempfile.TemporaryDirectory() as scratch:
        for name in converted:
            with _explained(at, FORMATS[name].FILE_NAME), _at_spec_position(name, at, locate):
                FORMATS[name].write(model, Path(scratch, name))


def _check_size(model: Model, formats: Sequence[str], at: Position | None) -> None:
    if not wire.fits(model) and (single := [name for name in formats if name not in _OF_ANY_SIZE]):
        raise input_error(
            at,
            f"{single[0]} cannot hold this model of {byte_size(model.bytes)}: "
            f"its file is limited to {byte_size(wire.MOST_BYTES)}",
            "Use only the format saved_model, which keeps weights of this size in variables/.",
        )


def _optimized(original: Model, at: Position | None) -> Model:
    with _explained(at, "the optimized graph"):
        model = passes.optimize(original)
    audit.check_clean(model, at)
    return model


def _quantization(
    kind: str | None, formats: Sequence[str], model: Model, rows: Arrays | None, at: Position | None
) -> tflite.Quantization | None:
    if kind is None:
        return None
    if kind not in QUANTIZED_TOLERANCES:
        hint = suggest(kind, QUANTIZED_TOLERANCES, "quantizations")
        raise input_error(at, f"unknown quantization {kind!r}", hint)
    if "tflite" not in formats:
        raise input_error(at, "only the format tflite is quantized", "Add it to the formats.")
    if kind != "int8":
        return tflite.Quantization(kind)
    if rows is None:
        raise input_error(at, "int8 needs real rows to calibrate on", "Give some, or use dynamic.")
    return tflite.Quantization(kind, in_batches(model, rows))


@contextmanager
def _all_or_none(folder: Path, at: Position | None) -> Iterator[Path]:
    try:
        with drafting(folder) as scratch:
            yield scratch
    except OSError as error:
        raise run_error(
            at, f"cannot write the model: {error.strerror}", f"Check access and space in {folder}."
        ) from error


@contextmanager
def _at_spec_position(format: str, at: Position | None, locate: Locate | None) -> Iterator[None]:
    try:
        yield
    except UnsupportedGraph as unsupported:
        located = filter(None, map(locate, unsupported.ops) if locate else ())
        name, place = next(located, (next(iter(unsupported.ops), None), at))
        where = f", which {name!r} needs" if name else ""
        raise input_error(
            place, f"{format} cannot hold {unsupported}{where}", unsupported.hint
        ) from unsupported


@contextmanager
def _explained(
    at: Position | None, subject: str, hint: str = "No model was written."
) -> Iterator[None]:
    try:
        yield
    except ProofFailure as failure:
        raise run_error(at, f"{subject} {failure}", hint) from None
    except (tf.errors.OpError, ValueError) as error:
        raise run_error(at, f"{subject} fails in TensorFlow: {cause_of(error)}", hint) from error


def _bytes_in(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
