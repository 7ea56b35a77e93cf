"""Rewrites a stored graph into one that can train: its weights and its seeds are fed to it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

import tensorflow as tf

from tfpipe.backend.graphdef import passes
from tfpipe.backend.graphdef.graphs import (
    RANDOM_OP,
    GraphDef,
    NodeDef,
    all_nodes,
    ancestors,
    node_name,
    placeholder,
    unused_name,
)
from tfpipe.backend.graphdef.model import Arrays, Model
from tfpipe.backend.graphdef.passes.batch_norm import fold_batch_norms
from tfpipe.backend.graphdef.passes.canonical import make_canonical
from tfpipe.backend.graphdef.passes.editing import Body
from tfpipe.backend.graphdef.passes.names import name_endpoints
from tfpipe.backend.graphdef.passes.neutral import remove_neutral_ops
from tfpipe.backend.graphdef.passes.portable import make_portable
from tfpipe.errors import input_error

SEED = tf.TensorSpec([2], tf.int64)
GRADIENT_OVERRIDE = "_gradient_op_type"

_FREEZING = tuple(each for each in passes.FREEZING if each is not name_endpoints)
# These two keep the values but not the gradients: they merge weights, and drop StopGradient.
_SIMPLIFYING = tuple(
    each for each in passes.SIMPLIFYING if each not in (fold_batch_norms, remove_neutral_ops)
)
_STATELESS = {
    "RandomUniform": "StatelessRandomUniform",
    "RandomUniformInt": "StatelessRandomUniformInt",
    "RandomStandardNormal": "StatelessRandomNormal",
    "TruncatedNormal": "StatelessTruncatedNormal",
}


def replace_nodes(model: Model, specs: Mapping[str, tf.TensorSpec]) -> Model:
    """With a placeholder for each of these nodes."""
    graph = model.copy_of_graph()
    for node in graph.node:
        if node.name in specs:
            node.CopyFrom(placeholder(node.name, specs[node.name]))
    return model.with_graph(graph)


def with_fed_weights(model: Model, weights: Arrays) -> Model:
    """Simplified as for an export, with a placeholder for each weight that is still read."""
    frozen = _with_own_outputs(passes.apply(_FREEZING, model), weights)
    present = {node.name for node in frozen.graph.node} & weights.keys()
    specs = {name: tf.TensorSpec(weights[name].shape, weights[name].dtype) for name in present}
    fed = replace(
        replace_nodes(frozen, specs),
        inputs={**model.inputs, **{f"<{name}>": f"{name}:0" for name in sorted(present)}},
    )
    simple = replace(passes.simplify(fed, _SIMPLIFYING), inputs=model.inputs)
    graph = simple.copy_of_graph()
    needed = ancestors(simple.graph, simple.io_nodes, control=True)
    graph.ClearField("node")
    graph.node.extend(needed)
    for node in all_nodes(graph):
        node.op = "Identity" if node.op == "Snapshot" else node.op  # which has no gradient
    return make_canonical(_portable(simple.with_graph(graph)))


def has_custom_gradient(node: NodeDef) -> bool:
    return GRADIENT_OVERRIDE in node.attr and b"CustomGradient" in node.attr[GRADIENT_OVERRIDE].s


def _portable(model: Model) -> Model:
    """Keeps `gradient_override_map`. The name of a `tf.custom_gradient` died with its process."""
    return make_portable(model, lambda node: "" if has_custom_gradient(node) else GRADIENT_OVERRIDE)


def _with_own_outputs(model: Model, weights: Arrays) -> Model:
    """Each output becomes an Identity, through which whatever read that tensor now reads it."""
    graph, outputs, specs = model.copy_of_graph(), {}, model.specs()[1]
    for label, tensor in model.outputs.items():
        scope, slash, _ = node_name(tensor).rpartition("/")
        name = unused_name(f"{scope}{slash}output", {node.name for node in graph.node})
        if node_name(tensor) not in weights:
            for node in graph.node:
                same = (tensor, tensor.removesuffix(":0"))
                node.input[:] = [name if each in same else each for each in node.input]
        node = graph.node.add(name=name, op="Identity", input=[tensor])
        node.attr["T"].type = specs[label].dtype.base_dtype.as_datatype_enum
        outputs[label] = f"{name}:0"
    return replace(model, graph=graph, outputs=outputs)


def with_fed_seeds(model: Model) -> tuple[Model, list[str]]:
    """Makes the random ops stateless. Also gives the placeholders of their seeds."""
    graph, seeds = model.copy_of_graph(), []
    looping = Body(graph.node).in_loops
    for node in list(graph.node):
        if node.op in _STATELESS and node.name not in looping:
            seeds.append(unused_name(f"{node.name}/seed", {each.name for each in graph.node}))
            if node.op == "RandomUniformInt":
                node.attr["dtype"].type = node.attr.pop("Tout").type
            node.op = _STATELESS[node.op]
            node.input.insert(1, seeds[-1])
            node.attr["Tseed"].type = SEED.dtype.as_datatype_enum
            for key in ("seed", "seed2"):
                node.attr.pop(key, None)
            graph.node.append(placeholder(seeds[-1], SEED))
    _check_seeded(graph)
    return model.with_graph(graph), seeds


def _check_seeded(graph: GraphDef) -> None:
    for node in all_nodes(graph):
        if RANDOM_OP.search(node.op) and not re.match("Stateless", node.op):
            raise input_error(
                None,
                f"the random op {node.name!r} ({node.op}) cannot follow the run's seed",
                "Switch it off with `constants`, or cut the graph after it with `in`.",
            )
