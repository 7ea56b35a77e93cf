"""What the formats that go through a converter share."""

from __future__ import annotations

import logging
import os
import re
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import tensorflow as tf

from tfpipe.backend.graphdef import graphs
from tfpipe.backend.graphdef.model import Arrays, Model
from tfpipe.errors import TfpipeError

LONGEST_CAUSE = 300
OTHER_FORMAT = "Export outputs that do not need it, or use saved_model or graph_def."

_TRIVIAL_OPS = ("Const", "Identity", "Placeholder")
_TYPES = {
    tf.resource: ("a lookup table", OTHER_FORMAT),
    tf.string: ("text", OTHER_FORMAT),
    tf.float64: ("float64", "Compute in float32, or use another format."),
}


class UnsupportedGraph(Exception):
    """A format cannot hold `what`. `ops` names the ops at fault, the likeliest first."""

    def __init__(self, what: str, ops: Iterable[str] = (), hint: str = OTHER_FORMAT) -> None:
        super().__init__(what)
        self.ops = list(ops)
        self.hint = hint


def refuse_random_ops(model: Model) -> None:
    """Another runtime generates other random numbers, so no proof could hold."""
    library = graphs.functions(model.graph)
    for node in model.graph.node:
        if any(graphs.RANDOM_OP.search(inner.op) for inner in graphs.with_callees([node], library)):
            raise UnsupportedGraph("a random op", [node.name])


def refuse_types(model: Model, dtypes: Collection[tf.DType]) -> None:
    ops = sorted(model.imported().get_operations(), key=lambda op: op.type in _TRIVIAL_OPS)
    for dtype in dtypes:
        if found := [
            op.name for op in ops if dtype in [t.dtype for t in (*op.inputs, *op.outputs)]
        ]:
            what, hint = _TYPES[dtype]
            raise UnsupportedGraph(what, found, hint)


def with_known_ranks(model: Model, samples: Arrays) -> tuple[Model, Mapping[str, tf.TensorShape]]:
    """Converters need a rank, so an input without one takes its sample's shape, batch aside."""
    shapes = {
        name: tf.TensorShape(
            [n if axis else None for axis, n in enumerate(np.shape(samples[name]))]
        )
        for name, spec in model.specs()[0].items()
        if spec.shape.rank is None
    }
    graph = model.copy_of_graph()
    nodes = {node.name: node for node in graph.node}
    for name, shape in shapes.items():
        nodes[graphs.node_name(model.inputs[name])].attr["shape"].shape.CopyFrom(shape.as_proto())
    return model.with_graph(graph), shapes


@contextmanager
def converter_errors(model: Model) -> Iterator[None]:
    """Silences a converter or a runtime, and attributes its errors to the ops they mention."""
    try:
        with _silence():
            yield
    except (UnsupportedGraph, TfpipeError, OSError, MemoryError):
        raise
    except Exception as error:  # they raise plain Exception too
        text = str(error).strip() or type(error).__name__
        quoted = [word.partition("__")[0] for word in re.findall(r"""["'(]([\w./]+)""", text)]
        names = {node.name for node in model.graph.node}
        cause = text.splitlines()[0][:LONGEST_CAUSE]
        raise UnsupportedGraph(
            f"this graph ({cause})", (word for word in quoted if word in names)
        ) from error


@contextmanager
def _silence() -> Iterator[None]:
    sys.stderr.flush()
    saved, level = os.dup(2), logging.root.manager.disable
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 2)  # C++ writes there whatever the log level
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)
        sys.stderr.flush()
        os.dup2(saved, 2)
        os.close(saved)
        os.close(nowhere)
