"""Computes a finished run's outputs for new rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from tfpipe.data.binding.convert import numpy_dtype
from tfpipe.data.new_rows import Batch, concatenated
from tfpipe.engine.finished.model import RestoredModel
from tfpipe.errors import input_error
from tfpipe.graph.nodes import InputNode
from tfpipe.graph.stages import check_constant
from tfpipe.runs.artifacts.npz import Arrays, texts_of
from tfpipe.spec.types import Constant, Located

if TYPE_CHECKING:
    from tfpipe.backend.lowering.inference import Inference


class Predictor:
    """It is built and traced once, when the first rows have been read."""

    def __init__(self, model: RestoredModel, baked: Mapping[str, Located[Constant]]) -> None:
        """`baked` holds the inputs that an export has as constants."""
        self._model, self._baked = model, {}
        for name, given in baked.items():
            if isinstance(node := model.plan.graph.nodes[name], InputNode):
                check_constant(given, node)
                value = np.array(given.value, numpy_dtype(node.decl.dtype))
                shape = value.shape or [size or 1 for size in node.decl.shape]
                self._baked[name] = np.broadcast_to(value, shape)

    def chunks(self, data: Any, keep: Sequence[str] = (), by_row: bool = False) -> Iterator[Arrays]:
        """The kept columns and then the outputs. With `by_row`, each must have a value a row."""
        model = self._model
        if both := [name for name in keep if name in model.bound.outputs]:
            message = f"{both[0]!r} is both a kept column and an output"
            raise input_error(None, message, "Rename the column, or name others with --output.")
        if not (inputs := [name for name in model.bound.inputs if name not in self._baked]):
            raise input_error(None, "every input of these outputs is a constant of the export")
        batches = model.read(data, keep, inputs)
        batches = chain([next(batches)], batches)  # most mistakes show before TensorFlow starts
        inference = self._inference
        for label, tensor in inference.symbolic.items() if by_row else ():
            if not tensor.shape.rank or tensor.shape[0] is not None:
                message = f"the output {label!r} does not have one value for each row"
                hint = "Name others with --output, or write an .npz file with --out."
                raise input_error(None, message, hint)
        if inference.needs_all_rows:
            yield self._predict(list(batches))
        else:
            yield from (self._predict([batch]) for batch in batches)

    @cached_property
    def _inference(self) -> Inference:
        with self._model.built() as (bound, context):
            from tfpipe.backend.lowering.inference import Inference

            name = bound.stage.name
            return Inference(context.model, bound.mode, name, bound.outputs, averaged=False)

    def _predict(self, batches: Sequence[Batch]) -> Arrays:
        from tfpipe.backend.runtime.failures import running

        with running(self._model.plan.graph, self._model.stage.at):
            outputs = self._inference({**self._constants(b.count), **b.inputs} for b in batches)
        kept = batches[0].kept if len(batches) == 1 else joined([b.kept for b in batches])
        return {**kept, **{label: _readable(array) for label, array in outputs.items()}}

    def _constants(self, rows: int) -> Arrays:
        return {name: np.repeat(value[None], rows, 0) for name, value in self._baked.items()}


def joined(chunks: Sequence[Arrays]) -> Arrays:
    if len(chunks) == 1:
        return chunks[0]
    chunks = list(alike(iter(chunks), typed=False))
    return {name: concatenated([chunk[name] for chunk in chunks]) for name in chunks[0]}


def alike(chunks: Iterator[Arrays], typed: bool = True) -> Iterator[Arrays]:
    """The same chunks, as long as they can be joined."""
    yield (first := next(chunks))
    for chunk in chunks:
        for name, array in chunk.items():
            shapes = [f"{each.dtype} {list(each.shape[1:])}" for each in (first[name], array)]
            if first[name].shape[1:] != array.shape[1:] or (typed and shapes[0] != shapes[1]):
                message = f"the first rows of {name!r} are {shapes[0]}, but later ones {shapes[1]}"
                raise input_error(None, message, "Give it one type and a fixed width.")
        yield chunk


def _readable(array: Any) -> Any:
    if array.dtype.kind in "OS":
        return np.array(texts_of(array), object).reshape(array.shape)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array
