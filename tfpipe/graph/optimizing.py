"""Optimizer groups, and the checks of `per_scope`, `no_decay` and scheduled placeholders."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import cast

from tfpipe.errors import Diagnostic, Problems, input_error, suggest
from tfpipe.graph.nodes import InvalidNode, PlaceholderNode
from tfpipe.graph.stages import StagePlan
from tfpipe.graph.variables import Variables
from tfpipe.spec.keras import catalog
from tfpipe.spec.types import Located, ObjectConfig, ScopeRule, Selector, TrainStage, shape_of

_DECAY_BY_DEFAULT = ("AdamW", "Muon")


@dataclass(frozen=True)
class OptimizerGroup:
    """The variables that follow one rule of `per_scope`, or none."""

    rule: ScopeRule | None
    variables: tuple[str, ...]

    def optimizer(self, stage: TrainStage) -> ObjectConfig:
        return (self.rule and self.rule.optimizer) or stage.optimizer


def update_count(stage: TrainStage, optimizer: ObjectConfig, done: int, steps: int) -> int:
    """How many updates an optimizer of this stage or turn makes in the first `done` of `steps`."""
    span = cast(int, optimizer.arguments.get("gradient_accumulation_steps") or 1)
    taken, in_all = -(-done // stage.every), -(-steps // stage.every)
    return -(-taken // span) if taken == in_all else taken // span


def optimizer_groups(
    stage: TrainStage, trained: Collection[str], variables: Variables
) -> list[OptimizerGroup]:
    rules = stage.per_scope
    picked = [variables.select(rule.selector).variables for rule in rules]
    ranks = [_specificity(rule.selector) for rule in rules]
    members: dict[int | None, list[str]] = {}
    for name in trained:
        claims = [index for index, names in enumerate(picked) if name in names]
        highest = max((ranks[index] for index in claims), default=None)
        winners = [index for index in claims if ranks[index] == highest]
        if len(winners) > 1:
            first, second = (rules[index].selector for index in winners[:2])
            raise input_error(
                second.at,
                f"{first.value!r} and {second.value!r} both select {name!r}, "
                "and neither is more specific",
                "Add a rule that spells out more of its name.",
            )
        members.setdefault(winners[0] if winners else None, []).append(name)
    return [
        OptimizerGroup(None if i is None else rules[i], tuple(names))
        for i, names in members.items()
    ]


def undecayed(stage: TrainStage, variables: Variables) -> set[str]:
    return {name for selector in stage.no_decay for name in variables.select(selector).variables}


def unused_selector_warnings(
    stage: TrainStage, trained: Collection[str], variables: Variables
) -> Iterator[Diagnostic]:
    for selector in _selectors(stage):
        if variables.select(selector).variables.isdisjoint(trained):
            message = f"{selector.value!r} selects nothing that the stage {stage.name!r} trains"
            yield Diagnostic(selector.at, message, "Remove it, or freeze less.", "warning")


def _selectors(stage: TrainStage) -> list[Selector]:
    return [*(rule.selector for rule in stage.per_scope), *stage.no_decay]


def _specificity(selector: Selector) -> tuple[int, int]:
    """Names that are spelt out count first, and then those with a `*`."""
    segments = [segment for segment in selector.segments if segment != "**"]
    return sum("*" not in segment for segment in segments), len(segments)


def check_optimizing(plan: StagePlan[TrainStage], variables: Variables, problems: Problems) -> None:
    for name, given in plan.stage.scheduled.items():
        with problems.catching():
            _check_scheduled(Located(name, at=given.at), plan, variables, problems)
    for stage in plan.stage.turns or [plan.stage]:
        for selector in _selectors(stage):
            with problems.catching():
                variables.select(selector)
        optimizers = [stage.optimizer, *filter(None, (r.optimizer for r in stage.per_scope))]
        if stage.valid and stage.no_decay and not any(map(_may_decay, optimizers)):
            problems.error(
                stage.no_decay[0].at,
                "`no_decay` has nothing to skip: no optimizer here has a weight decay",
                "Use AdamW, give the optimizer a `weight_decay`, or remove `no_decay`.",
            )


def _may_decay(optimizer: ObjectConfig) -> bool:
    by_default = optimizer.type in _DECAY_BY_DEFAULT or not catalog.keras_class(optimizer.type)
    arguments = optimizer.arguments
    return bool(arguments.get("weight_decay", by_default) or arguments.get("adam_weight_decay"))


def _check_scheduled(
    fed: Located[str], plan: StagePlan[TrainStage], variables: Variables, problems: Problems
) -> None:
    graph, name = variables.graph, fed.value
    node = graph.named.get(name)
    if not isinstance(node, PlaceholderNode):
        if graph.valid and not isinstance(node, InvalidNode):
            known = [other for other, n in graph.nodes.items() if isinstance(n, PlaceholderNode)]
            hint = suggest(name, known, "placeholders") or "Declare it in graph.placeholders."
            problems.error(fed.at, f"{name!r} is not a placeholder", hint)
        return
    if "float" not in node.dtype or shape_of(node.default) != ():
        message = f"{name!r} is not a single float, so it cannot be scheduled"
        raise input_error(fed.at, message, "Give the placeholder a default such as 1.0.")
    if plan.stage.valid and graph.is_valid(plan.roots) and name not in graph.ancestors(plan.roots):
        problems.warn(fed.at, f"nothing in this stage reads {name!r}", "Remove it.")
    for stage in plan.stage.turns or [plan.stage]:
        for selector in stage.exclusions.hold:
            held = variables.select(selector, beneath=False).nodes
            if name in graph.ancestors(graph.tensors_of(held)):
                problems.error(
                    selector.at,
                    f"{selector.value!r} cannot be held: it depends on {name!r}, "
                    "which is scheduled",
                    "Hold what comes before the placeholder, or use `freeze`.",
                )
