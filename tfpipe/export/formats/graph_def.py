"""A frozen binary GraphDef."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import tensorflow as tf

from tfpipe.backend.graphdef.graphs import GraphDef
from tfpipe.backend.graphdef.model import Arrays, Model, Runner, to_arrays, to_tensors

FILE_NAME = "model.pb"


def write(model: Model, path: Path) -> None:
    path.write_bytes(model.graph.SerializeToString(deterministic=True))


def load(path: Path, model: Model) -> Runner:
    return runner(model.with_graph(GraphDef.FromString(path.read_bytes())))


def runner(model: Model) -> Runner:
    graph = model.imported()
    specs, _ = model.specs()
    fetches = {name: graph.get_tensor_by_name(tensor) for name, tensor in model.outputs.items()}

    def run(feeds: Arrays) -> Arrays:
        feeds = to_arrays(to_tensors(feeds, specs))  # a session hands a fed str back as a str
        with tf.compat.v1.Session(graph=graph) as session:  # a new one restarts its random ops
            results = session.run(fetches, {t: feeds[name] for name, t in model.inputs.items()})
        return {n: np.asarray(results[n], t.dtype.as_numpy_dtype) for n, t in fetches.items()}

    return run
