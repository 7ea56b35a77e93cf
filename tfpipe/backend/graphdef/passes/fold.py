"""Runs Grappler's constant folding, dependency pruning and common subgraph elimination."""

from tfpipe.backend.compat import graph_defs
from tfpipe.backend.graphdef.model import Model

# Not "remap", "layout" or "arithmetic": they bring in ops that only this TensorFlow build has,
# and the runtime that loads the model applies them anyway, for its own hardware.
_OPTIMIZERS = ("dependency", "constfold", "loop", "common_subgraph_elimination", "dependency")


def fold_constants(model: Model) -> Model:
    return model.with_graph(graph_defs.run_grappler(model.graph, model.io_nodes, _OPTIMIZERS))
