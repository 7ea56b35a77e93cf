"""Finds each `tf.custom_gradient` of a stored graph, and warns where training would need it.

A GraphDef holds only its name, so the ops inside it are differentiated instead.
"""

from __future__ import annotations

from collections.abc import Iterator

from tfpipe.backend.core.built_model import BuiltModel
from tfpipe.backend.graphdef import graphs
from tfpipe.backend.graphdef.model import Model
from tfpipe.backend.graphdef.passes.inline import inline_calls
from tfpipe.backend.graphdef.passes.portable import drop_placement
from tfpipe.backend.pretrained.imports.graph_layers import GraphInputs
from tfpipe.backend.pretrained.imports.rewriting import has_custom_gradient
from tfpipe.errors import Diagnostic, listing
from tfpipe.graph.nodes import join
from tfpipe.graph.partition import NO_GRADIENT, Partition
from tfpipe.graph.variables import Variables, covering_scopes


def nodes_behind(model: Model) -> set[str]:
    """The nodes whose gradients pass through a `tf.custom_gradient`."""
    if not any(map(has_custom_gradient, graphs.all_nodes(model.graph))):
        return set()
    graph = inline_calls(drop_placement(model)).graph
    library = graphs.functions(graph)
    holders = (
        node.name
        for node in graph.node
        if any(map(has_custom_gradient, graphs.with_callees([node], library)))
    )
    return {node.name for node in graphs.ancestors(graph, holders, control=False)}


def lost_gradients(model: BuiltModel, loss: str, partition: Partition) -> Iterator[Diagnostic]:
    graph, mode = model.graph, partition.mode
    stuck = (name for name, reason in partition.frozen.items() if reason == NO_GRADIENT)
    meant_to_train = {*partition.trained, *stuck}
    for entry in (graph.nodes[name] for name in graph.ancestors([loss], mode)):
        layer = model.layers.get(entry.origin)
        if not (isinstance(layer, GraphInputs) and layer.original):
            continue
        behind = (join(entry.scope, name) for name in layer.original.behind_custom_gradients)
        flowing = set(graph.ancestors(behind, mode, cut=mode.stopped)) - mode.stopped
        if affected := meant_to_train & Variables(graph, model.info).read_by(flowing, mode):
            yield Diagnostic(
                graph.nodes[entry.scope].at,
                f"{entry.scope!r} has a tf.custom_gradient that the import cannot keep, so the "
                f"gradient of {listing(covering_scopes(affected, model.variables))} "
                "comes from the ops inside it",
                "Freeze what lies before it. Or cut the graph there, and write that step in the "
                "spec, as in `x + stop_gradient(round(x) - x)`.",
                "warning",
            )
