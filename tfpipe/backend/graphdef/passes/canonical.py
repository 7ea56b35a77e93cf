"""Makes equal models equal byte for byte.

TensorFlow numbers functions across the process, and Grappler's order of nodes varies.
"""

from __future__ import annotations

import hashlib
from typing import Any

from tfpipe.backend.graphdef.graphs import (
    FunctionDef,
    callees,
    controls,
    functions,
    node_name,
    operands,
    renamed,
    unused_name,
)
from tfpipe.backend.graphdef.model import Model
from tfpipe.graph.graph import depth_first


def make_canonical(model: Model) -> Model:
    graph = model.copy_of_graph()
    _canonicalize(graph.node, functions(graph), {})
    distinct = functions(graph)
    graph.library.ClearField("function")
    graph.library.function.extend(distinct[name] for name in sorted(distinct))
    return model.with_graph(graph)


def _canonicalize(body: Any, library: dict[str, FunctionDef], names: dict[str, str]) -> None:
    """Orders the body, and names each function that it calls after that function's content."""
    for node in body:
        node.input[:] = [*operands(node), *sorted(set(controls(node)))]
        for callee in callees(node):
            if callee.name not in names:
                function = library[callee.name]
                _number_arguments(function)
                _canonicalize(function.node_def, library, names)
                names[callee.name] = function.signature.name = _content_name(function)
            callee.name = names[callee.name]
    places = _places(body)
    body.sort(key=lambda node: places[node.name])


def _content_name(function: FunctionDef) -> str:
    """Functions are registered by name across a process, so two models must not share one."""
    function.signature.ClearField("name")
    digest = hashlib.sha256(function.SerializeToString(deterministic=True))
    return f"function_{digest.hexdigest()[:16]}"


def _number_arguments(function: FunctionDef) -> None:
    taken = {node.name for node in function.node_def}
    names = {}
    for index, argument in enumerate(function.signature.input_arg):
        names[argument.name] = unused_name(f"argument{index}", taken)
        argument.name = names[argument.name]
    for node in function.node_def:
        node.input[:] = [renamed(reference, names) for reference in node.input]
    results = dict(function.ret)
    function.ClearField("ret")
    for index, result in enumerate(function.signature.output_arg):
        function.ret[f"result{index}"] = renamed(results[result.name], names)
        result.name = f"result{index}"
    function.signature.control_output.sort()


def _places(body: Any) -> dict[str, int]:
    """Each node after its inputs, but for the back edge of a Switch and Merge loop."""
    inputs = {node.name: [node_name(reference) for reference in node.input] for node in body}
    order = depth_first(sorted(inputs), lambda name: filter(inputs.__contains__, inputs[name]))
    return {name: place for place, name in enumerate(order)}
