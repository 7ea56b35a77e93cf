"""Computes nodes over all rows, with a result that does not depend on the batch size.

What treats each example alone runs in batches. Its results are joined, and whatever combines
examples, such as the `mean` in `sqrt(mean(square(error)))`, runs once over all of them. Texts
are padded to the longest of all rows, as they would be in a single batch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfpipe.backend.compat import keras_layers
from tfpipe.backend.core.built_model import BuiltModel
from tfpipe.backend.core.values import Value, is_batched
from tfpipe.backend.lowering import rowwise
from tfpipe.backend.lowering.forward_pass import ForwardPass
from tfpipe.backend.runtime.rng import RngContext
from tfpipe.errors import input_error
from tfpipe.graph.graph import ForwardMode, grad_calls
from tfpipe.graph.nodes import InputNode, LayerNode
from tfpipe.runs.artifacts.npz import Arrays

_SUM_CHUNK = 4096

Tensors: TypeAlias = dict[str, tf.Tensor]


class Inference:
    """`outputs` maps labels to nodes. With `averaged`, each is reduced to its mean.

    The batches bring the values of the nodes in `cached`, beside the inputs.
    """

    def __init__(
        self,
        model: BuiltModel,
        mode: ForwardMode,
        stage: str,
        outputs: Mapping[str, str],
        *,
        averaged: bool,
        cached: Mapping[str, tf.TensorSpec] | None = None,
        batch_outputs: Callable[[ForwardPass], Mapping[str, tf.Tensor]] = lambda forward: {},
    ) -> None:
        self._model = model
        self._mode = mode
        self._rng_context = RngContext(stage)
        self._outputs = outputs
        self._averaged = averaged
        self._batch_outputs = batch_outputs
        self._deferred: dict[str, str] = {}  # the outputs that need all rows
        graph, cached = model.graph, cached or {}
        self._order = graph.ancestors(outputs.values(), mode, cut=cached)
        inputs = sorted(n for n in self._order if isinstance(graph.nodes[n], InputNode))
        self.inputs = (*inputs, *cached)
        signature = {**model.signature(inputs), **cached}
        layers = (node for name in self._order if isinstance(node := graph.nodes[name], LayerNode))
        self._padding = [
            node.name for node in layers if rowwise.pads_to_longest(model.layers[node.origin])
        ]
        self._per_batch = tf.function(self._trace_batch, autograph=False).get_concrete_function(
            signature, dict.fromkeys(self._padding, tf.TensorSpec([], tf.int32))
        )
        if self._padding:
            function = tf.function(self._trace_widths, autograph=False)
            self._widths = function.get_concrete_function(signature)
        if self._deferred:
            intermediates = tf.nest.map_structure(
                tf.TensorSpec.from_tensor, self._per_batch.structured_outputs[1]
            )
            function = tf.function(self._trace_all_rows, autograph=False)
            self._over_all = function.get_concrete_function(intermediates)

    def __call__(self, batches: Iterable[Arrays]) -> Arrays:
        if self._averaged:
            means = {label: _Mean() for label in self.symbolic}
            for chunk in self._chunks(batches):
                for label, tensor in chunk.items():
                    means[label].add(tensor.numpy())
            return {label: mean.result() for label, mean in means.items()}
        chunks = list(self._chunks(batches))
        return _arrays(
            {
                label: self._join(node, [chunk[label] for chunk in chunks if label in chunk])
                for label, node in self._outputs.items()
            }
        )

    @property
    def symbolic(self) -> dict[str, tf.Tensor]:
        """The outputs as they were traced, which tells their shapes and types before any run."""
        deferred = self._over_all.structured_outputs if self._deferred else {}
        return {**self._per_batch.structured_outputs[0], **deferred}

    @property
    def needs_all_rows(self) -> bool:
        """Whether a row's outputs depend on other rows, if only on the longest text."""
        return bool(self._deferred or self._padding)

    def in_chunks(self, batches: Iterable[Arrays]) -> Iterator[Arrays]:
        """All the outputs, a batch at a time unless one of them needs every row."""
        return iter([self(batches)]) if self._deferred else map(_arrays, self._chunks(batches))

    def _chunks(self, batches: Iterable[Arrays]) -> Iterator[dict[str, tf.Tensor]]:
        """The row-wise outputs of each batch, and then the outputs that need all rows."""
        held: dict[str, list[tf.Tensor]] = {}
        fed: Iterable[Tensors] = ({n: tf.constant(b[n]) for n in self.inputs} for b in batches)
        longest = {}
        if self._padding:
            fed = list(fed)
            widths = [self._widths(batch) for batch in fed]
            longest = {name: tf.reduce_max([w[name] for w in widths]) for name in self._padding}
        for batch in fed:
            results, intermediates = self._per_batch(batch, longest)
            for node, tensor in intermediates.items():
                held.setdefault(node, []).append(tensor)
            yield results
        if self._deferred:
            yield self._over_all({node: self._join(node, held.pop(node)) for node in list(held)})

    def _join(self, node: str, parts: list[tf.Tensor]) -> tf.Tensor:
        for part in parts[1:]:
            if part.shape[1:] != parts[0].shape[1:]:
                raise input_error(
                    self._model.graph.nodes[node].at,
                    f"the batches of {node!r} cannot be joined: its rows have the shape "
                    f"{list(parts[0].shape[1:])} in one and {list(part.shape[1:])} in another",
                    "Give it a fixed width, or set `batch_size: all`.",
                )
        return parts[0] if len(parts) == 1 else tf.concat(parts, 0)

    def _output(self, forward: ForwardPass, node: str) -> tf.Tensor:
        if not self._averaged:
            return forward.tensor(node)
        value = tf.cast(forward.number(node), tf.float64)
        return (
            tf.reduce_mean(value, axis=tf.range(1, tf.rank(value))) if is_batched(value) else value
        )

    def _trace_widths(self, inputs: Tensors) -> Tensors:
        forward = ForwardPass(self._model, self._mode, self._rng_context, inputs)
        return {name: tf.shape(forward.value(name))[-1] for name in self._padding}

    def _trace_batch(self, inputs: Tensors, widths: Tensors) -> tuple[Tensors, Tensors]:
        graph = self._model.graph
        forward = ForwardPass(self._model, self._mode, self._rng_context, inputs)
        for name in self._padding:
            forward.values[name] = _padded(forward.value(name), widths[name])
        tensors = {label: self._output(forward, node) for label, node in self._outputs.items()}

        mixed = set(forward.across_rows)
        for name in self._order:
            if not mixed.isdisjoint(graph.reads(name, self._mode)):
                mixed.add(name)
        self._deferred = {
            label: node
            for label, node in self._outputs.items()
            if node in mixed or not _can_concatenate(forward.values[node])
        }
        per_batch = {
            n for n, value in forward.values.items() if n not in mixed and _can_concatenate(value)
        }
        per_batch -= {n for n in per_batch if _is_masked(forward.values[n])}
        deferred = graph.ancestors(self._deferred.values(), self._mode, cut=per_batch)
        if any(
            grad_calls(graph.nodes[name], self._mode) for name in deferred if name not in per_batch
        ):
            # A gradient needs its whole path in one forward pass.
            per_batch &= inputs.keys()
            deferred = graph.ancestors(self._deferred.values(), self._mode, cut=per_batch)
        return (
            {label: tensor for label, tensor in tensors.items() if label not in self._deferred}
            | dict(self._batch_outputs(forward)),
            {name: forward.values[name] for name in deferred if name in per_batch},
        )

    def _trace_all_rows(self, intermediates: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        forward = ForwardPass(self._model, self._mode, self._rng_context, intermediates)
        return {label: self._output(forward, node) for label, node in self._deferred.items()}


class _Mean:
    """Sums in chunks of a fixed size, so that not even the rounding follows the batch size."""

    def __init__(self) -> None:
        self._total = 0.0
        self._count = 0
        self._pending = np.empty(0)

    def add(self, values: Any) -> None:
        self._count += np.size(values)
        self._pending = np.append(self._pending, values)
        while len(self._pending) > _SUM_CHUNK:
            self._total += float(self._pending[:_SUM_CHUNK].sum())
            self._pending = self._pending[_SUM_CHUNK:]

    def result(self) -> Any:
        total = self._total + float(self._pending.sum())
        return np.asarray(total / self._count if self._count else np.nan)


def _arrays(tensors: Mapping[str, tf.Tensor]) -> Arrays:
    return {label: np.asarray(tensor.numpy()) for label, tensor in tensors.items()}


def _padded(tokens: tf.Tensor, width: tf.Tensor) -> tf.Tensor:
    missing = [*[[0, 0]] * (tokens.shape.rank - 1), [0, width - tf.shape(tokens)[-1]]]
    return tf.ensure_shape(tf.pad(tokens, missing), tokens.shape)


def _can_concatenate(value: Value) -> bool:
    return tf.is_tensor(value) and is_batched(value)


def _is_masked(value: tf.Tensor) -> bool:
    return keras_layers.get_keras_mask(value) is not None
