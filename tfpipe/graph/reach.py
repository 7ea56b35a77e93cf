"""Checks that what a stage computes suits its type, its data and the values that it is given."""

from __future__ import annotations

from typing import Any

from tfpipe.errors import Problems, listing
from tfpipe.graph.graph import Graph
from tfpipe.graph.nodes import IS_TRAINING, InputNode, MetricNode, PlaceholderNode
from tfpipe.graph.stages import StagePlan
from tfpipe.spec.types import AssignStage, ExportStage, Stage, TrainStage


def check_reach(plan: StagePlan[Any], graph: Graph, problems: Problems) -> None:
    stage = plan.stage
    if not (stage.sound and graph.is_sound(plan.roots)):
        return
    used = {IS_TRAINING, *graph.ancestors(plan.roots)}
    for name, given in stage.feed.items():
        if name not in used and isinstance(graph.nodes.get(name), PlaceholderNode | InputNode):
            problems.warn(given.at, f"nothing in this stage reads {name!r}", "Remove it.")
    _check_data(plan, problems)
    if isinstance(stage, TrainStage):
        _check_train(plan, graph, problems)
    elif isinstance(stage, ExportStage):
        _check_export(plan, graph, problems)


def _check_data(plan: StagePlan[Stage], problems: Problems) -> None:
    stage = plan.stage
    needs = f"the stage {stage.name!r} reads the input {listing(map(repr, plan.inputs))}"
    if not plan.inputs:
        for ref in stage.reads:
            key = "data" if ref is stage.data else "validation"
            problems.error(ref.at, f"the stage {stage.name!r} reads no input", f"Remove `{key}`.")
    elif isinstance(stage, AssignStage):
        problems.error(stage.at, needs, "An assign stage has no data: it can read variables only.")
    elif not (stage.data or isinstance(stage, ExportStage)):
        problems.error(stage.at, f"{needs}, but has no data", "Add `data: SOURCE`.")


def _check_train(plan: StagePlan[TrainStage], graph: Graph, problems: Problems) -> None:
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
