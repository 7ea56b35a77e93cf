"""Cuts a stored graph at any tensors, such as an iterator's, by putting placeholders there."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

import tensorflow as tf

from tfpipe.backend.graphdef import graphs
from tfpipe.backend.graphdef.graphs import GraphDef, NodeDef, node_name, operands, unused_name
from tfpipe.backend.pretrained.sources import subgraph
from tfpipe.errors import InputError, input_error


def with_placeholders(graph: GraphDef, tensors: Iterable[str]) -> tuple[GraphDef, dict[str, str]]:
    """A copy that is fed at these tensors, named as in `x:0`, and the placeholder of each.

    A placeholder takes the name of the op that it replaces, unless that op has several results.
    What only led to the tensors stays until `subgraph.cut` removes it.
    """
    copy = GraphDef()
    copy.CopyFrom(graph)
    nodes = {node.name: node for node in copy.node}
    placeholders: dict[str, str] = {}
    for tensor in dict.fromkeys(tensors):
        name, _, port = tensor.partition(":")
        if nodes[name].op in subgraph.PLACEHOLDERS and port == "0":
            nodes[name].CopyFrom(_bare(nodes[name]))
            placeholders[tensor] = name
            continue
        spec, is_only_result = _spec(graph, tensor)
        if is_only_result:
            nodes[name].CopyFrom(_placeholder(name, spec))
        else:
            name = unused_name(f"{name}_{port}", nodes)
            copy.node.append(_placeholder(name, spec))
            nodes[name] = copy.node[-1]
            _redirect(copy, tensor, name)
        placeholders[tensor] = name
    return copy, placeholders


def _bare(placeholder: NodeDef) -> NodeDef:
    op = "Placeholder" if placeholder.op == "PlaceholderWithDefault" else placeholder.op
    return NodeDef(name=placeholder.name, op=op, attr=placeholder.attr)


def _placeholder(name: str, spec: tf.TensorSpec) -> NodeDef:
    node = graphs.placeholder(name, spec)
    if spec.shape.rank == 0:
        node.op = "PlaceholderV2"  # in old graphs only it can be a scalar
    return node


def _redirect(graph: GraphDef, tensor: str, placeholder: str) -> None:
    moved = dict.fromkeys([tensor, tensor.removesuffix(":0")], placeholder)
    moved[f"^{node_name(tensor)}"] = f"^{placeholder}"
    for node in graph.node:
        node.input[:] = [moved.get(reference, reference) for reference in node.input]


def _spec(graph: GraphDef, tensor: str) -> tuple[tf.TensorSpec, bool]:
    """The tensor's type and shape, and whether its op has no other result."""
    name, _, index = tensor.partition(":")
    port, node = int(index), next(node for node in graph.node if node.name == name)
    shapes = node.attr["_output_shapes"].list.shape if "_output_shapes" in node.attr else []
    recorded = tf.TensorShape(shapes[port] if port < len(shapes) else None)
    try:
        results = subgraph.imported(subgraph.cut(graph, [name])).get_operation_by_name(name).outputs
    except InputError:  # an op that this TensorFlow lacks is a good reason to cut
        if dtype := _type_read(graph, tensor):
            return tf.TensorSpec(recorded, dtype), len(shapes) == 1
        raise
    if port >= len(results):
        has = ", ".join(result.name for result in results) or "no tensor"
        message = f"there is no tensor {tensor!r}: that op ({node.op}) gives {has}"
        raise input_error(None, message, "`tfpipe inspect` lists the tensors.")
    if results[port].dtype in (tf.resource, tf.variant):
        message = f"{tensor!r} is a handle ({node.op}), so it cannot be an input"
        raise input_error(None, message, "Name the op that reads from it.")
    shape = results[port].shape
    with suppress(ValueError):  # only the record knows what `set_shape` said, but it may be stale
        shape = shape.merge_with(recorded)
    return tf.TensorSpec(shape, results[port].dtype.base_dtype), len(results) == 1


def _type_read(graph: GraphDef, tensor: str) -> tf.DType | None:
    """The type that an op declares for its first operand, where that is this tensor."""
    for node in graph.node:
        if operands(node)[:1] in ([tensor], [tensor.removesuffix(":0")]):
            for key in ("SrcT", "T"):
                if key in node.attr and node.attr[key].type:
                    return tf.as_dtype(node.attr[key].type)
    return None
