"""Removes what ties a graph to the process that made it: devices, hints and debug records."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tfpipe.backend.graphdef.graphs import NodeDef, all_nodes
from tfpipe.backend.graphdef.model import Model


def make_portable(model: Model, kept: Callable[[NodeDef], str] = lambda node: "") -> Model:
    """`kept` names a private attribute that the node needs."""
    graph = model.copy_of_graph()
    graph.ClearField("debug_info")
    for node in all_nodes(graph):
        for field in ("device", "experimental_debug_info", "experimental_type"):
            node.ClearField(field)
        node.attr.pop("config_proto", None)  # a call's copy of this process's settings
        _drop_hints(node.attr, kept(node))
    for function in graph.library.function:
        _drop_hints(function.attr)
        function.ClearField("arg_attr")
        function.ClearField("resource_arg_unique_id")
    return model.with_graph(graph)


def drop_placement(model: Model) -> Model:
    """Comes first: old graphs name absent devices and nodes, and record shapes that are wrong."""
    graph = model.copy_of_graph()
    for node in graph.node:
        node.ClearField("device")
        for key in ("_class", "_output_shapes"):
            node.attr.pop(key, None)
    return model.with_graph(graph)


def _drop_hints(attributes: Any, kept: str = "") -> None:
    for key in [key for key in attributes if key.startswith("_") and key != kept]:
        del attributes[key]
