"""Separates the random ops that an export keeps on purpose from stray ones.

One is kept when its value is new on each call and can change an output: a stateful op, or a
stateless op whose seed comes from one. A spec's layers take their seeds from a `fresh_seed` scope.
A seed that is an input is the caller's to choose.
Stray ones are an op whose seed is constant, and dropout that the constants made the identity.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from weakref import WeakKeyDictionary

from tfpipe.backend.graphdef import graphs, passes
from tfpipe.backend.graphdef.graphs import NodeDef
from tfpipe.backend.graphdef.model import Model
from tfpipe.backend.graphdef.passes.dropout import constant_noise
from tfpipe.backend.graphdef.passes.editing import bodies_of
from tfpipe.backend.graphdef.passes.seeds import is_stateless_random_op
from tfpipe.backend.graphdef.passes.updates import WRITES

_SEED_SCOPE = re.compile(r"(.*?)/?fresh_seed(_\d+)?/")
_SIMPLIFIED: WeakKeyDictionary[Model, Model] = WeakKeyDictionary()


def kept_draws(model: Model) -> list[str]:
    """The scopes, or else the ops, that give new random values on each call."""
    random_ops = filter(_is_stateful, graphs.all_nodes(_without_dead_random_ops(model).graph))
    return sorted(
        {(m[1] if (m := _SEED_SCOPE.match(d.name)) else "") or d.name for d in random_ops}
    )


def stray_random_ops(model: Model) -> Iterator[NodeDef]:
    for body in bodies_of(model):
        yield from (node for node, _ in constant_noise(body))
    graph, library = model.graph, graphs.functions(model.graph)
    inputs = {graphs.node_name(tensor) for tensor in model.inputs.values()}
    for node in graph.node:
        for inner in graphs.with_callees([node], library):
            if not graphs.RANDOM_OP.search(inner.op) or _is_stateful(inner):
                continue
            sources = _seed_inputs(node) if inner is node else [node.name]
            before = graphs.with_callees(graphs.ancestors(graph, sources, control=False), library)
            if not any(_is_stateful(n) or (inner is node and n.name in inputs) for n in before):
                yield inner


def unrepeatable_outputs(model: Model) -> list[str]:
    """The outputs whose random values cannot be reproduced in a second graph.

    A seeded op repeats its sequence, but a loop's iterations may overlap and reach it in any order.
    The ops of a graph made elsewhere are not restarted for the comparison, seeded or not.
    """
    model = _without_dead_random_ops(model)
    graph, library = model.graph, graphs.functions(model.graph)

    def unrepeatable(node: NodeDef) -> bool:
        random_ops = filter(_is_stateful, graphs.with_callees([node], library))
        return any(not (d is node and _is_fresh_seed(d) and _is_seeded(d)) for d in random_ops)

    return [
        name
        for name, tensor in model.outputs.items()
        if any(map(unrepeatable, graphs.ancestors(graph, [tensor], control=False)))
    ]


def _without_dead_random_ops(model: Model) -> Model:
    """A graph made elsewhere holds its training-only random ops whatever the constants are."""
    nodes = list(graphs.all_nodes(model.graph))
    may_advance = any(map(is_stateless_random_op, nodes)) and any(
        node.op in WRITES for node in nodes
    )
    if not may_advance and all(map(_is_fresh_seed, filter(_is_stateful, nodes))):
        return model
    if model not in _SIMPLIFIED:
        _SIMPLIFIED[model] = passes.apply((*passes.FREEZING, passes.simplify), model)
    return _SIMPLIFIED[model]


def _is_stateful(node: NodeDef) -> bool:
    is_random = graphs.RANDOM_OP.search(node.op) and "Queue" not in node.op
    return bool(is_random and not node.op.startswith("Stateless"))


def _seed_inputs(node: NodeDef) -> list[str]:
    """Not the first of several: that is a shape or data, and may come from another random op."""
    inputs = graphs.operands(node)
    return inputs[1:] or inputs


def _is_fresh_seed(node: NodeDef) -> bool:
    return node.op == "RandomUniformInt" and bool(_SEED_SCOPE.match(node.name))


def _is_seeded(node: NodeDef) -> bool:
    return any(key in node.attr and node.attr[key].i for key in ("seed", "seed2"))
