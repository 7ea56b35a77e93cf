"""Builds a layer with what it needs first: its adapted state, or a vocabulary's size."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Final

import numpy as np
import tensorflow as tf

from tfpipe.backend.build.word_vectors import read_vectors
from tfpipe.backend.compat import tracing
from tfpipe.backend.core.values import Value, as_tensor, tensors_in
from tfpipe.backend.layers import statistics
from tfpipe.backend.layers.variables import build_layer
from tfpipe.backend.lowering.forward_pass import ForwardPass
from tfpipe.backend.pretrained.matching import offered_by
from tfpipe.backend.runtime.failures import errors_at
from tfpipe.backend.runtime.rng import BUILD
from tfpipe.data.load import PlanData
from tfpipe.errors import Diagnostic, input_error, listing
from tfpipe.graph import Plan
from tfpipe.graph.adapt import (
    COUNTS_INDICES,
    layers_needed,
    needs_adapt,
    not_adapted_error,
    uses_in,
    vocabularies_behind,
)
from tfpipe.graph.graph import ForwardMode, depth_first, prerequisites
from tfpipe.graph.nodes import ImportedConfig, LayerNode, join
from tfpipe.graph.stages import StagePlan
from tfpipe.runs.artifacts.npz import Arrays
from tfpipe.spec.types import Argument, LoadStage, Located, ObjectConfig, Stage

# Keras's quantiles depend on how the rows are cut, so this size may never change.
VALUES_A_BATCH = 2**20
_TAKE_RAW_VALUES = ("Impute", "Normalization", "Rescaling")  # which 16 bits may not hold


@dataclass(frozen=True)
class LayerAdapter:
    plan: Plan
    data: PlanData
    builder: ForwardPass

    def build(self, node: LayerNode, arguments: list[Value], keywords: dict[str, Value]) -> None:
        model = self.builder.model
        config = self._completed(node, tensors_in([arguments, keywords]))
        state = self._state(replace(node, config=config)) if needs_adapt(config) else {}
        with tracing.outside_the_trace():
            complete = replace(node, config=statistics.given(config, state))
            build_layer(model, complete, arguments, keywords)
            if hasattr(layer := model.layers[node.origin], "get_vocabulary"):
                state = statistics.vocabulary_of(layer)
            if node.vectors:
                self._start_from_vectors(node, node.vectors)
        for key, value in state.items():
            self._keep(join(node.origin, key), value)
        if "variance" in state:
            self._warn_of_constants(node, state["variance"])

    def _start_from_vectors(self, node: LayerNode, file: Located[Path]) -> None:
        model = self.builder.model
        lookup = vocabularies_behind(node, self.plan.graph)[0]
        every = model.layers[lookup].get_vocabulary()
        count = len(model.layers[lookup].get_vocabulary(include_special_tokens=False))
        rows = {str(every[row]): row for row in range(len(every) - count, len(every))}
        variable = model.variables[join(node.origin, "embeddings")]
        table = np.array(variable.numpy())
        if len(table) < len(every):
            message = f"`input_dim` is {len(table)}, but {lookup!r} has {len(every):,} tokens"
            raise input_error(node.config.at, message, "Remove it: the vocabulary then sets it.")
        found = read_vectors(file, list(rows), table.shape[1])
        for word, vector in found.items():
            table[rows[word]] = vector
        variable.assign(table)
        message = f"{file.value.name} has vectors for {len(found):,} of the {count:,} words"
        absent = [repr(word) for word in rows if word not in found]
        hint = f"These keep their initial values: {listing(absent, 5)}." if absent else ""
        severity: Final = "note" if found else "warning"
        model.warnings.append(Diagnostic(file.at, f"{message} of {lookup!r}", hint, severity))

    def _keep(self, name: str, value: Any) -> None:
        model = self.builder.model
        if name.rpartition(".")[2] in statistics.ARGUMENTS:
            model.state[name] = value
        elif model.variables[name].shape == np.shape(value):  # or the load stage will refuse it
            with tracing.outside_the_trace():
                model.variables[name].assign(value)

    def _completed(self, node: LayerNode, operands: list[tf.Tensor]) -> ObjectConfig:
        if isinstance(config := node.config, ImportedConfig):
            return config
        implied: dict[str, Argument] = {}
        if self.plan.spec.runtime.precision and config.type in _TAKE_RAW_VALUES:
            implied["dtype"] = "float32"
        if config.type == "Normalization" and operands and operands[0].shape.rank == 1:
            implied["axis"] = None  # Keras would keep the last axis, which here is the batch
        if (size := COUNTS_INDICES.get(config.type)) and size not in config.arguments:
            behind = vocabularies_behind(node, self.plan.graph)
            implied[size] = max(_count(self.builder.model.layers[name]) for name in behind)
        return replace(config, arguments={**implied, **config.arguments})

    def _state(self, node: LayerNode) -> Arrays:
        graph = self.plan.graph
        for plan in (each for each in self.plan.stages if each.stage.adapts_layers):
            if isinstance(plan.stage, LoadStage):
                if loaded := _loaded(node, plan.stage):
                    return loaded
                continue
            for part in plan.by_data:
                if uses := uses_in(part, node.origin, graph):
                    return self._adapt(node, part, uses)
        if any(node.origin in layers_needed(plan, graph) for plan in self.plan.stages):
            raise input_error(node.at, *not_adapted_error(node))
        return _placeholder_state(node.config)

    def _adapt(self, node: LayerNode, plan: StagePlan[Stage], uses: list[LayerNode]) -> Arrays:
        graph = self.plan.graph
        upstream = {
            use.name: depth_first(prerequisites(use), lambda n: prerequisites(graph.nodes[n]))
            for use in uses
        }
        # A use that lies downstream of another cannot be computed before the layer is adapted.
        uses = [u for u in uses if all(graph.nodes[n].origin != u.origin for n in upstream[u.name])]
        self.builder.compute(name for use in uses for name in upstream[use.name])
        failure = f"{node.config.type} {node.origin!r} cannot be adapted on {plan.stage.data}"
        with tracing.outside_the_trace(), errors_at(node.at, failure):
            return statistics.ADAPT_FUNCTIONS[node.config.type](
                node.config, self._inputs(plan, uses)
            )

    def _inputs(self, plan: StagePlan[Stage], uses: list[LayerNode]) -> Iterator[tf.Tensor]:
        """The inputs to `adapt`, computed with every upstream layer in inference mode."""
        model = self.builder.model
        names = model.graph.inputs_of(use.name for use in uses)
        shapes = (spec.shape[1:] for spec in model.signature(names).values())
        width = sum(math.prod(size or 1 for size in shape) for shape in shapes)
        rows = self.data.rows.get(plan.stage.name)
        for batch in rows.batches(max(1, VALUES_A_BATCH // (width or 1))) if rows else [{}]:
            given = {name: tf.constant(batch[name]) for name in names}
            forward = ForwardPass(model, ForwardMode(constants=plan.mode.constants), BUILD, given)
            for use in uses:
                for name in model.graph.reads(use.name, forward.mode):
                    forward.value(name)
                yield as_tensor(
                    forward.lowering(use.name).lower(use.expressions[0]), forward.floatx
                )

    def _warn_of_constants(self, node: LayerNode, variance: Any) -> None:
        if (constant := np.flatnonzero(variance == 0)).size:
            which = f"the feature {listing(map(str, constant))}" if variance.ndim else "its input"
            message = f"{node.origin!r} has no spread to scale by: {which} never varies in training"
            hint = "Any other value will be scaled by ten million. Leave the column out."
            self.builder.model.warnings.append(Diagnostic(node.at, message, hint, "warning"))


def _count(layer: Any) -> int:
    """How many different indices the layer can give."""
    if hasattr(layer, "vocabulary_size"):
        with tracing.outside_the_trace():
            return int(layer.vocabulary_size())
    return len(layer.bin_boundaries) + 1 if hasattr(layer, "bin_boundaries") else layer.num_bins


def _loaded(node: LayerNode, stage: LoadStage) -> Arrays:
    offered = offered_by(stage)
    keys = (*statistics.ARGUMENTS, "mean", "variance", "median")
    return {key: offered[name] for key in keys if (name := join(node.origin, key)) in offered}


def _placeholder_state(config: ObjectConfig) -> Arrays:
    """For a layer that no stage uses, which is still built so that its mistakes are found."""
    if config.type == "Discretization":
        return {"bin_boundaries": np.zeros(1)}
    if config.type in ("Normalization", "Impute"):
        return {}
    state = {"vocabulary": np.array([1] if config.type == "IntegerLookup" else ["unused"])}
    weighted = config.arguments.get("output_mode") == "tf_idf"
    return state | ({"idf_weights": np.ones(1)} if weighted else {})
