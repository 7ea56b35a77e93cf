"""Finds the nodes that have the same value for an example at every step of a stage.

In doubt a node is not loop-invariant. That costs time, while a wrong yes would change the result.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import tensorflow as tf

from tfpipe.backend.compat import tracing
from tfpipe.backend.core.built_model import BuiltModel
from tfpipe.backend.lowering import rowwise
from tfpipe.backend.lowering.forward_pass import ForwardPass
from tfpipe.backend.runtime.rng import BUILD
from tfpipe.graph import nodes
from tfpipe.graph.graph import ForwardMode, Graph, grad_calls, live_parts
from tfpipe.graph.nodes import Node
from tfpipe.graph.variables import Variables

_ONLY_READ = ("ReadVariableOp", "ResourceGather", "VariableShape", "LookupTable", "Assert")
_LOCAL_STATE = ("TensorArray", "HashTable")  # of one call, or filled once and for all


@dataclass(frozen=True)
class Use:
    """What one turn computes, or the validation."""

    roots: Sequence[str]
    mode: ForwardMode

    def reached(self, graph: Graph, cut: Collection[str] = ()) -> list[str]:
        return graph.ancestors(self.roots, self.mode, cut)


class Invariance:
    """`moving` names variables, and `varying` placeholders and inputs.

    The spec rules out most nodes. `confirm` traces the others, and rules out those that are
    random or combine examples.
    """

    def __init__(
        self,
        model: BuiltModel,
        uses: Sequence[Use],
        moving: Collection[str],
        varying: Collection[str],
    ) -> None:
        self._model = model
        self._graph = graph = model.graph
        self._variables = Variables(graph, model.info)
        self._training = {name for use in uses for name in use.mode.training}
        self._moving, self._varying = moving, {*varying, *_differing(uses)}
        self.mode = replace(uses[0].mode, training=frozenset(), stopped=frozenset())
        self.causes: dict[str, str] = {}  # why a node is not loop-invariant
        self._order = list(dict.fromkeys(name for use in uses for name in use.reached(graph)))
        self._differentiated = _differentiated(graph, self._order)
        for name in self._order:
            self._rule_out(name, self._own_cause(graph.nodes[name]))

    @property
    def nodes(self) -> list[str]:
        """The loop-invariant nodes, in topological order."""
        return [name for name in self._order if name not in self.causes]

    @property
    def obstacles(self) -> dict[str, str]:
        """`causes`, from the inputs onward."""
        return {name: self.causes[name] for name in self._order if name in self.causes}

    def reads(self, name: str) -> list[str]:
        return self._graph.reads(name, self.mode)

    def confirm(self, inputs: Mapping[str, tf.Tensor]) -> ForwardPass:
        forward = _Probe(self._model, self.mode, BUILD, inputs)
        for name in self.nodes:
            self._rule_out(name, None)
            if name not in self.causes:
                self._rule_out(name, forward.probe(name))
        return forward

    def _rule_out(self, name: str, own: str | None) -> None:
        inherited = (self.causes[other] for other in self.reads(name) if other in self.causes)
        if cause := next(inherited, own and f"{name} {own}"):
            self.causes[name] = cause

    def _own_cause(self, node: Node) -> str | None:
        # With the conditions that a forward mode would decide, as they may be decided in two ways.
        named = {node.name, *self._graph.reads(node.name)}
        if any(name in self._moving for name in self._variables.read_by([node.name])):
            return "is trained or updated"
        if named & self._varying:
            return "changes during the stage"
        if node.name in self._differentiated:
            return "is needed by `grad`"
        if isinstance(node, nodes.MetricNode):
            return "is a metric"
        layers = _layers_of(self._model, node)
        asks = nodes.IS_TRAINING in named - {node.name}
        if node.name in self._training and (asks or any(map(rowwise.uses_training_mode, layers))):
            return "is in training mode"
        if any(map(rowwise.pads_to_longest, layers)):
            return "pads to the longest text of the batch"
        return "runs code of your own" if any(map(rowwise.runs_user_code, layers)) else None


class _Probe(ForwardPass):
    def probe(self, name: str) -> str | None:
        """Computes the node, and returns why it is not loop-invariant, if it is not."""
        traced = tf.compat.v1.get_default_graph()
        ops = len(traced.get_operations())
        self.compute([name])
        if name in self.random_nodes or _has_state(traced.get_operations()[ops:]):
            return "draws random numbers"
        if name in self.across_rows:
            return "combines examples"
        return "adds to the loss" if self.activity_losses.get(name) else None


def _layers_of(model: BuiltModel, node: nodes.Node) -> list[Any]:
    return [model.layers[node.origin]] if isinstance(node, nodes.LayerNode) else []


def _has_state(ops: Iterable[Any]) -> bool:
    for op in ops:
        if bodies := tracing.inner_graphs(op):
            if any(_has_state(body.get_operations()) for body in bodies):
                return True
        elif op.op_def.is_stateful and not op.type.startswith(_ONLY_READ + _LOCAL_STATE):
            return True
    return False


def _differing(uses: Sequence[Use]) -> Iterator[str]:
    """The placeholders that are not fed alike everywhere."""
    fed = [use.mode.constants for use in uses]
    for name in {name for constants in fed for name in constants} - {nodes.IS_TRAINING}:
        if any(constants.get(name) != fed[0].get(name) for constants in fed):
            yield name


def _differentiated(graph: Graph, names: Iterable[str]) -> set[str]:
    """Where the paths of each `grad` begin. A gradient needs its whole path in one trace."""
    found: set[str] = set()
    for call in (call for name in names for call in grad_calls(graph.nodes[name])):
        x = call.keywords.get("x") or call.arguments[1]
        if isinstance(x, nodes.Ref):
            found.update(graph.ancestors([x.node]))  # a scope is its last layer's very tensor
        elif isinstance(x, nodes.Weight):
            found.update(n for n, node in graph.nodes.items() if _uses(node, x.layer))
    return found


def _uses(node: nodes.Node, layer: str) -> bool:
    weights = (part for part in live_parts(node) if isinstance(part, nodes.Weight))
    return node.origin == layer or any(weight.layer == layer for weight in weights)
