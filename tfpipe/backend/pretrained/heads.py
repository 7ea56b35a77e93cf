"""Finds the variables that training ties to the order of an input's classes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tfpipe.backend.core.built_model import BuiltModel
from tfpipe.graph.class_order import ClassOrder, Labels, merged
from tfpipe.graph.nodes import Ref, Weight
from tfpipe.graph.stages import StagePlan
from tfpipe.spec.expressions import Expression
from tfpipe.spec.types import Stage


def record_class_orders(
    model: BuiltModel, plan: StagePlan[Stage], classes: Mapping[str, Labels]
) -> None:
    """After a train stage, whose source numbered its inputs by `classes`."""
    for name, labels in classes.items():
        head = {variable for turn in plan.turns or [plan] for variable in _head(model, turn, name)}
        if not head:
            continue
        earlier = model.class_orders.get(name)
        if earlier and (both := merged(earlier.classes, labels)):
            labels, head = both, head | set(earlier.head)
        model.class_orders[name] = ClassOrder(labels, tuple(sorted(head)))


class _Origin(NamedTuple):
    labels: bool = False  # computed from the labels, and from no variable
    variables: frozenset[str] = frozenset()  # those back to the nearest kernel or table


def _head(model: BuiltModel, plan: StagePlan[Stage], input: str) -> set[str]:
    """The last variables before the loss meets the labels, or the first that take them in."""
    graph, owned = model.graph, defaultdict(set)
    for variable, info in model.info.items():
        owned[info.node].add(variable)
    origins: dict[str, _Origin] = {}
    head: set[str] = set()

    def matrices(variables: set[str]) -> set[str]:
        return {name for name in variables if len(model.variables[name].shape) > 1}

    def joined(parts: Sequence[_Origin]) -> _Origin:
        variables = frozenset[str]().union(*(part.variables for part in parts))
        labels = any(part.labels for part in parts)
        if labels:
            head.update(variables)
        return _Origin(labels and not variables, variables)

    def origins_of(parts: Sequence[Expression]) -> Iterator[_Origin]:
        for part in parts:
            if isinstance(part, Ref):
                yield origins.get(part.node, _Origin())
            elif isinstance(part, Weight):
                yield _Origin(variables=frozenset(owned[graph.nodes[part.layer].origin]))
            else:
                yield joined(list(origins_of(part.children())))

    updates = [update for entry in plan.updates for update in entry]
    for name in graph.ancestors([*filter(None, [plan.loss]), *(each.node for each in updates)]):
        node = graph.nodes[name]
        parts, own = list(origins_of(node.expressions)), owned[node.origin]
        if matrices(own):
            parts = [_Origin(part.labels) for part in parts]
        origins[name] = joined([*parts, _Origin(name == input, frozenset(own))])
    head.update(update.variable for update in updates if origins[update.node].labels)
    # Beside a kernel, a temperature or a normalization layer says nothing of the classes.
    layers = {model.info[name].node for name in matrices(head)}
    return {name for name in head if not layers or model.info[name].node in layers}
