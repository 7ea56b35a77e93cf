"""Checks the data's bindings and the stages against the graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from tfpipe.errors import Problems, listing, suggest
from tfpipe.graph.exclusions import partition
from tfpipe.graph.graph import Graph
from tfpipe.graph.nodes import (
    IS_TRAINING,
    InputNode,
    InvalidNode,
    MetricNode,
    PlaceholderNode,
)
from tfpipe.graph.optimizing import check_optimizing
from tfpipe.graph.stages import StagePlan
from tfpipe.graph.variables import Variables
from tfpipe.spec.types import DataRef, ExportStage, Spec, Stage, TrainStage


def check_bindings(spec: Spec, graph: Graph, problems: Problems) -> None:
    _check_tokenizers(spec, graph, problems)
    for source in spec.data.values():
        for name, binding in source.inputs.items():
            if graph.valid and not isinstance(graph.nodes.get(name), InputNode | InvalidNode):
                inputs = spec.graph.inputs if problems.may_suggest() else ()
                hint = suggest(name, inputs, "inputs") or "Declare it in graph.inputs."
                problems.error(binding.at, f"the graph has no input {name!r}", hint)


def _check_tokenizers(spec: Spec, graph: Graph, problems: Problems) -> None:
    for source in spec.data.values():
        for name, binding in source.inputs.items():
            node = graph.nodes.get(name)
            if not (binding.tokenizer and isinstance(node, InputNode)):
                continue
            shape, dtype = node.decl.shape, node.decl.dtype
            axes = 2 if source.window and not isinstance(binding.ahead, int) else 1
            if dtype not in ("int32", "int64"):
                message = f"a tokenizer gives ids, but the input {name!r} is {dtype}"
                problems.error(node.decl.at, message, "Declare it with dtype: int32.")
            if len(shape) != axes or not shape[-1]:
                message = f"the input {name!r} needs a length for its tokenizer to pad and cut to"
                example = "[64]" if axes == 1 else "[null, 64]"
                problems.error(node.decl.at, message, f"Give it one, such as shape: {example}.")
            if binding.tokenizer != (first := spec.tokenizers[name]):
                message = f"another source fills {name!r} with the ids of {first}"
                problems.error(
                    binding.tokenizer.at, message, "Give both the same tokenizer and revision."
                )


def check_stages(
    spec: Spec, graph: Graph, stages: Sequence[StagePlan[Stage]], problems: Problems
) -> None:
    variables = Variables.declared(graph)
    for plan in stages:
        _check_stage(plan, graph, problems)
        for ref in plan.stage.reads:
            _check_data_ref(ref, spec, problems)
        if isinstance(plan.stage, TrainStage):
            _check_train(cast(StagePlan[TrainStage], plan), variables, problems)
        for stage in (plan.stage, *(turn.stage for turn in plan.turns)):
            problems.add(*(mistake for each in stage.selectors for mistake in each.mistakes))


def _check_stage(plan: StagePlan[Any], graph: Graph, problems: Problems) -> None:
    stage = plan.stage
    if not (stage.valid and graph.is_valid(plan.roots)):
        return
    used = {IS_TRAINING, *graph.ancestors(plan.roots)}
    for name, given in stage.feed.items():
        if name not in used and isinstance(graph.nodes.get(name), PlaceholderNode | InputNode):
            problems.warn(given.at, f"nothing in this stage reads {name!r}", "Remove it.")
    _check_data(plan, problems)
    if isinstance(stage, TrainStage):
        _check_loss(plan, graph, problems)
    elif isinstance(stage, ExportStage):
        _check_export(plan, graph, problems)


def _check_data(plan: StagePlan[Stage], problems: Problems) -> None:
    stage = plan.stage
    needs = f"the stage {stage.name!r} reads the input {listing(map(repr, plan.inputs))}"
    for part, ref in plan.reads:
        if not part.inputs:
            key = "data" if ref is part.stage.data else "validation"
            message = f"the stage {part.stage.name!r} reads no input"
            problems.error(ref.at, message, f"Remove `{key}`.")
    if plan.inputs and not (stage.data or isinstance(stage, ExportStage)):
        problems.error(stage.at, f"{needs}, but has no data", "Add `data: SOURCE`.")


def _check_loss(plan: StagePlan[TrainStage], graph: Graph, problems: Problems) -> None:
    if plan.outputs.get("loss", plan.loss) != plan.loss:
        problems.error(
            plan.stage.metrics["loss"].at,
            "in a train stage, `loss` is the name under which its own loss is reported",
            "Give this metric another label: `metrics: {other_loss: loss}`.",
        )
    for turn in plan.turns or [plan]:
        for name in _metrics_among(graph.ancestors([turn.loss]), graph):
            problems.error(
                turn.stage.loss.at,
                f"the loss depends on the metric {name!r}, which has no gradient",
                "Compute the loss with a function of keras.ops or keras.losses.",
            )


def _check_export(plan: StagePlan[ExportStage], graph: Graph, problems: Problems) -> None:
    for label, node in plan.outputs.items():
        at = plan.stage.outputs[label].at
        if not all(segment.isascii() and segment.isidentifier() for segment in label.split(".")):
            problems.error(
                at,
                "an exported output needs a name",
                "Declare the expression as a node, or write `outputs: {NAME: EXPRESSION}`.",
            )
        elif label.startswith("_"):
            hint = "Write `outputs: {NAME: EXPRESSION}` with another name."
            problems.error(at, "TensorFlow allows no output whose name starts with `_`", hint)
        elif label != node and isinstance(graph.nodes.get(label), InputNode | PlaceholderNode):
            problems.error(at, f"the output {label!r} has the name of an input", "Rename it.")
        for name in _metrics_among(graph.ancestors([node], plan.mode), graph):
            problems.error(
                at,
                f"the metric {name!r} cannot be exported",
                "Measure it in an evaluate stage, and export the predictions.",
            )


def _metrics_among(names: list[str], graph: Graph) -> list[str]:
    return [name for name in names if isinstance(graph.nodes[name], MetricNode)]


def _check_train(plan: StagePlan[TrainStage], variables: Variables, problems: Problems) -> None:
    check_optimizing(plan, variables, problems)
    for turn in plan.turns or [plan]:
        with problems.catching():
            problems.add(*partition(turn, variables).warnings)


def _check_data_ref(ref: DataRef, spec: Spec, problems: Problems) -> None:
    source = spec.data.get(ref.source)
    if source is None:
        hint = suggest(ref.source, spec.data, "sources") or "Declare it under `data`."
        problems.error(ref.at, f"unknown data source {ref.source!r}", hint)
    elif source.valid and ref.part and ref.part not in source.parts:
        hint = suggest(ref.part, source.parts, "parts") or "Give the source a `split`."
        problems.error(ref.at, f"the source {ref.source!r} has no part {ref.part!r}", hint)
