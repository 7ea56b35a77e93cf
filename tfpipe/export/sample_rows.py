"""The inputs that the proof runs on: the user's own, or seeded ones of a shape that works."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from tfpipe.backend.graphdef.graphs import all_nodes
from tfpipe.backend.graphdef.model import Arrays, Model
from tfpipe.backend.pretrained.sources import names, values
from tfpipe.backend.pretrained.sources.source import Source
from tfpipe.backend.runtime.failures import cause_of
from tfpipe.data.readers.tfrecord import is_tfrecord, read_records
from tfpipe.errors import Diagnostic, input_error, listing, nearest
from tfpipe.export.samples import seeded_samples

_ROWS = 4
_MOST_RECORDS = 256
_FEATURE_TYPES = {"bytes_list": tf.string, "float_list": tf.float32, "int64_list": tf.int64}
_RECORDS_HINT = " NumPy drops trailing zero bytes, so give serialized records as a TFRecord file."
_SIDES = (32, 64, 28, 224, 256)
_MOST_WIDTHS = 12
_MOST_ELEMENTS = 20_000_000


def sample_rows(source: Source, file: Path | None) -> tuple[Arrays, list[Diagnostic]]:
    """The rows, and what to tell the user about them."""
    specs, _ = source.model.specs()
    usual = {
        name: np.full(specs[name].shape, value) if _fills(value, specs[name]) else value
        for name, value in source.defaults.items()
    }
    if file is None:
        return _seeded(source, specs, usual), []
    given, unused = _read(file, source, specs)
    if missing := [name for name in specs if name not in given and name not in usual]:
        close = nearest(missing[0], unused)
        held = listing([*given, *unused]) or "nothing"
        raise input_error(
            None,
            f"{file} has no array for the input {listing(map(repr, missing))}",
            f"Rename its {close[0]!r}."
            if close
            else f"Key it by input name, or set a --constant. It holds {held}.",
        )
    if failure := _failure(source, usual | given):
        parses = any(node.op.startswith("Parse") for node in all_nodes(source.model.graph))
        hint = _RECORDS_HINT if parses and not is_tfrecord(file) else ""
        raise input_error(
            None,
            f"the model does not run on {file}: {failure}",
            f"Check its shapes and values.{hint}",
        )
    message = f"{listing(map(repr, unused))} in {file} is not an input of the export, and is unused"
    return usual | given, [Diagnostic(None, message, severity="note")] if unused else []


def _fills(value: np.ndarray, spec: tf.TensorSpec) -> bool:
    return value.ndim == 0 and bool(spec.shape.rank) and spec.shape.is_fully_defined()


def _read(
    file: Path, source: Source, specs: Mapping[str, tf.TensorSpec]
) -> tuple[dict[str, np.ndarray], list[str]]:
    arrays = _records(file, specs) if is_tfrecord(file) else values.read_numpy(file)
    if not isinstance(arrays, dict):
        raise input_error(
            None,
            f"{file} holds one array, with no name",
            f"Write it with numpy.savez, keyed by input name: {listing(specs)}.",
        )
    given, unused = {}, []
    for key, array in arrays.items():
        name = names.plain(key)
        name = name if name in specs else source.aliases.get(name, name)
        if name in specs:
            given[name] = values.cast(array, specs[name].dtype, f"{key!r} in {file}")
            values.check_shape(given[name], specs[name], f"{key!r} in {file}")
        else:
            unused.append(key)
    return given, unused


def _records(file: Path, specs: Mapping[str, tf.TensorSpec]) -> dict[str, np.ndarray]:
    """The first records as they are, for a model that parses them; else their features."""
    chunks = read_records(file, str(file), None)
    records = np.array(list(islice(chain.from_iterable(chunks), _MOST_RECORDS)), object)
    features = _features(records[0])
    if not features.keys() & specs.keys():
        texts = [name for name, spec in specs.items() if spec.dtype == tf.string]
        if len(texts) == 1:
            return {texts[0]: _shaped(records[:, None], specs[texts[0]])}
    try:
        wanted = {name: feature for name, feature in features.items() if name in specs}
        parsed = tf.io.parse_example(records, wanted) if wanted else {}
    except tf.errors.InvalidArgumentError as error:
        message = f"the records of {file} do not make arrays: {cause_of(error)}"
        raise input_error(None, message, "Give each a feature of the same length.") from error
    unused = {name: np.empty(0) for name in features if name not in specs}
    return unused | {name: _shaped(rows.numpy(), specs[name]) for name, rows in parsed.items()}


def _features(record: bytes) -> dict[str, tf.io.FixedLenFeature]:
    try:
        stored = tf.train.Example.FromString(record).features.feature
    except DecodeError:
        return {}
    kinds = {name: feature.WhichOneof("kind") for name, feature in sorted(stored.items())}
    return {
        name: tf.io.FixedLenFeature([len(getattr(stored[name], kind).value)], _FEATURE_TYPES[kind])
        for name, kind in kinds.items()
        if kind
    }


def _shaped(rows: np.ndarray, spec: tf.TensorSpec) -> np.ndarray:
    """A record holds flat lists, and an input may take one record, or a fixed number of them."""
    if spec.shape.rank is None:
        return rows[:, 0] if rows.shape[1] == 1 else rows
    shape = [-1 if size is None else size for size in spec.shape]
    with suppress(ValueError):
        if not shape:
            return rows[0].reshape(shape)
        rows = rows[: spec.shape[0]]
        return rows.reshape(len(rows), *shape[1:])
    return rows


def _seeded(source: Source, specs: Mapping[str, tf.TensorSpec], usual: Arrays) -> Arrays:
    free = {name: spec for name, spec in specs.items() if name not in usual}
    failures = []
    for guess in _guesses(source.model, free):
        rows = {**usual, **seeded_samples(guess)}
        if not (failure := _failure(source, rows)):
            return rows
        failures.append(failure)
    shapes = listing(f"{name} {spec.shape}" for name, spec in free.items())
    raise input_error(
        None,
        "the model does not run on made-up inputs" + "".join(f": {f}" for f in failures[:1]),
        f"Give real ones with --sample FILE.npz, keyed by input name: {shapes}.",
    )


def _failure(source: Source, rows: Arrays) -> str | None:
    try:
        results = source.run(rows)
    except (tf.errors.OpError, ValueError) as error:
        return cause_of(error)
    empty = [name for name, result in results.items() if not result.size]
    return f"{empty[0]!r} comes out empty" if empty else None


def _guesses(
    model: Model, specs: Mapping[str, tf.TensorSpec]
) -> Iterator[dict[str, tf.TensorSpec]]:
    """Each unknown axis gets one size; an unknown rank gets the usual shapes of data."""
    widths = _widths(model) if any(_is_open(spec) for spec in specs.values()) else []
    tails: list[list[int]] = [[width] for width in widths]
    tails += [[side, side, channels] for side in _SIDES for channels in (3, 1)]
    tails += [[_SIDES[0], width] for width in widths]
    plans = [dict.fromkeys(specs, tail) for tail in [*tails, *([side] for side in _SIDES)]]
    # Two images are often one picture at two scales.
    plans += [plans[0] | {name: [_SIDES[0] * scale]} for scale in (2, 3, 4) for name in specs]
    tried = []
    for plan in plans:
        shapes = {name: _closed(spec.shape, plan[name]) for name, spec in specs.items()}
        elements = sum(math.prod(shape[1:]) * _ROWS for shape in shapes.values())
        if shapes not in tried and (elements <= _MOST_ELEMENTS or not widths):
            tried.append(shapes)
            yield {name: tf.TensorSpec(shapes[name], specs[name].dtype) for name in specs}


def _is_open(spec: tf.TensorSpec) -> bool:
    return not spec.shape[1:].is_fully_defined() if spec.shape.rank != 0 else False


def _closed(shape: tf.TensorShape, tail: list[int]) -> list[int]:
    if shape.rank is None:
        return [_ROWS, *tail]
    axes = enumerate(shape.as_list())
    return [known if known is not None else tail[0] if axis else _ROWS for axis, known in axes]


def _widths(model: Model) -> list[int]:
    """A usual size, then those that the graph's reshapes and weights take, earliest first."""
    found = [_SIDES[0]]
    graph = model.imported()
    for op in graph.get_operations():
        if op.type == "Reshape" and op.outputs[0].shape.rank:
            found.append(math.prod(size for size in op.outputs[0].shape[1:] if size))
        elif op.type == "MatMul" and op.inputs[1].shape.rank:
            found.append(op.inputs[1].shape[int(op.get_attr("transpose_b"))] or 1)
    return list(dict.fromkeys(found))[:_MOST_WIDTHS]
