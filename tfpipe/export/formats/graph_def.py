"""A frozen binary GraphDef."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from tfpipe.backend.compat.graph_defs import cpu_session
from tfpipe.backend.graphdef.graphs import GraphDef
from tfpipe.backend.graphdef.model import Arrays, Model, Runner, to_arrays, to_tensors
from tfpipe.backend.graphdef.weights import separate_weights
from tfpipe.export.formats import wire

FILE_NAME = "model.pb"


def write(model: Model, path: Path) -> None:
    wire.write(path, wire.graph_def(model))


def load(path: Path, model: Model) -> Runner:
    graph = GraphDef.FromString(path.read_bytes())
    return runner(separate_weights(replace(model, graph=graph, weights={})))


def runner(model: Model) -> Runner:
    graph = model.imported()
    specs, _ = model.specs()
    fetches = {name: graph.get_tensor_by_name(tensor) for name, tensor in model.outputs.items()}
    weights = {f"{name}:0": value for name, value in model.weights.items()}

    def run(feeds: Arrays) -> Arrays:
        feeds = to_arrays(to_tensors(feeds, specs))  # a session hands a fed str back as a str
        with cpu_session(graph) as session:  # a new one restarts its random ops
            fed = {tensor: feeds[name] for name, tensor in model.inputs.items()}
            results = session.run(fetches, weights | fed)
        return {n: np.asarray(results[n], t.dtype.as_numpy_dtype) for n, t in fetches.items()}

    return run
