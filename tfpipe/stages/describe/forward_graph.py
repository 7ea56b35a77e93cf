"""A spec's whole forward graph, in inference mode, as a GraphDef."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfpipe.backend.build.builder import building
from tfpipe.backend.graphdef.graphs import GraphDef
from tfpipe.backend.lowering.forward_pass import ForwardPass
from tfpipe.backend.runtime.failures import op_scope
from tfpipe.backend.runtime.rng import RngContext
from tfpipe.data.load import read_data
from tfpipe.graph import Plan
from tfpipe.graph.graph import ForwardMode
from tfpipe.graph.nodes import InputNode


def forward_graph(plan: Plan) -> GraphDef:
    with building(plan, read_data(plan)) as (_, model):
        graph = model.graph

        def forward(inputs: dict[str, Any]) -> None:
            forward = ForwardPass(model, ForwardMode(), RngContext("inspect"), inputs)
            forward.compute(name for name in graph.build_order if name in graph.named)

        inputs = (name for name, node in graph.nodes.items() if isinstance(node, InputNode))
        signature = {
            name: tf.TensorSpec(spec.shape, spec.dtype, op_scope(name))
            for name, spec in model.signature(inputs).items()
        }
        traced = tf.function(forward, autograph=False).get_concrete_function(signature)
        return traced.graph.as_graph_def(add_shapes=True)
