"""An ONNX model, converted from the frozen graph by tf2onnx."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.backend.graphdef import graphs
from tfpipe.backend.graphdef.model import Arrays, Model, Runner
from tfpipe.backend.graphdef.passes.editing import Body
from tfpipe.backend.graphdef.passes.prune import prune
from tfpipe.export.formats import erf, onnx_integers, wire
from tfpipe.export.formats.converting import UnsupportedGraph, converter_errors, refuse_random_ops
from tfpipe.export.formats.onnx_names import make_canonical, subgraphs
from tfpipe.export.formats.zeros import ignore_sign_of_zero

FILE_NAME = "model.onnx"
OPSET = 17

_FILLS_TABLE = ("LookupTableImportV2", "InitializeTableV2")
# tf2onnx converts these without a look at the values of their weights.
_TAKES_ANY_WEIGHTS = ("MatMul", "BatchMatMulV2", "Einsum", "GatherV2")


def write(model: Model, path: Path) -> None:
    refuse_random_ops(model)
    with converter_errors(model):
        converted = _convert(erf.decompose(ignore_sign_of_zero(model), erf.FOR_ONNX))
        _refuse_unconverted(converted.graph)
        _session(converted.SerializeToString())  # while its errors still name the graph's own ops
    make_canonical(converted.graph)
    path.write_bytes(converted.SerializeToString(deterministic=True))


def load(path: Path, model: Model) -> Runner:
    specs, _ = model.specs()
    with converter_errors(model):
        session = _session(path.read_bytes())
    names = [output.name for output in session.get_outputs()]

    def run(feeds: Arrays) -> Arrays:
        given = {name: _for_runtime(feeds[name], spec.dtype) for name, spec in specs.items()}
        with converter_errors(model):
            results = session.run(names, given)
        return dict(zip(names, map(_from_runtime, results), strict=True))

    return run


def _convert(model: Model) -> Any:
    from tf2onnx import optimizer, tfonnx

    model, tables = _without_table_filling(_unshare_lists(_shield_products(model)))
    model, withheld = _without_weights(model)
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graphs.GraphDef.FromString(b"".join(wire.graph_def(model))), name="")
        converted = tfonnx.process_tf_graph(
            graph,
            opset=OPSET,
            input_names=[*model.inputs.values(), *withheld],
            output_names=list(model.outputs.values()),
            tensors_to_rename={t: name for name, t in {**model.inputs, **model.outputs}.items()},
            initialized_tables=tables,
            custom_rewriter=[onnx_integers.rewrite],
        )
        result = optimizer.optimize_graph(converted).make_model("")
    _put_back(withheld, result.graph)
    return result


def _without_weights(model: Model) -> tuple[Model, Arrays]:
    """Large weights pass for inputs, as tf2onnx copies the whole graph for each of its passes."""
    needed = set(model.io_nodes)
    for node in model.graph.node:
        if node.op not in _TAKES_ANY_WEIGHTS:
            needed.update(map(graphs.node_name, node.input))
    kept = {name: value for name, value in model.weights.items() if name in needed}
    withheld = {f"{n}:0": value for n, value in model.weights.items() if n not in needed}
    return replace(model, weights=kept), withheld


def _put_back(weights: Arrays, graph: Any) -> None:
    from onnx import numpy_helper

    for index in reversed(range(len(graph.input))):
        if (name := graph.input[index].name) in weights:
            del graph.input[index]
            graph.initializer.append(numpy_helper.from_array(weights[name], name))


def _shield_products(model: Model) -> Model:
    """tf2onnx takes any `max(c * x, x)` for a leaky ReLU, and fails unless `c` is a scalar."""
    graph = model.copy_of_graph()
    nodes = {node.name: node for node in graph.node}
    arrays = {
        name
        for name, node in nodes.items()
        if node.op == "Const" and node.attr["value"].tensor.tensor_shape.dim
    } | set(model.weights)
    for node in [node for node in graph.node if node.op == "Maximum"]:
        for index, operand in enumerate(node.input[:2]):
            product = nodes[graphs.node_name(operand)]
            if product.op == "Mul" and arrays & set(map(graphs.node_name, product.input)):
                name = node.input[index] = graphs.unused_name(f"{node.name}/{index}", nodes)
                graph.node.add(
                    name=name, op="Identity", input=[operand], attr={"T": node.attr["T"]}
                )
    return model.with_graph(graph)


def _unshare_lists(model: Model) -> Model:
    """tf2onnx deletes the empty list that a loop fills, though another may start from it too."""
    graph = model.copy_of_graph()
    nodes = {node.name: node for node in graph.node}
    for loop in [node for node in graph.node if node.op in graphs.LOOPS]:
        for index, operand in enumerate(loop.input):
            if (empty := nodes[graphs.node_name(operand)]).op == "TensorListReserve":
                own = graph.node.add()
                own.CopyFrom(empty)
                own.name = loop.input[index] = graphs.unused_name(f"{loop.name}/{index}", nodes)
    return model.with_graph(graph)


def _without_table_filling(model: Model) -> tuple[Model, dict[bytes, list[Any]]]:
    """tf2onnx wants the entries of each table beside the graph, under the table's shared name."""
    graph = model.copy_of_graph()
    nodes = {node.name: node for node in graph.node}
    body, tables = Body(graph.node, weights=dict(model.weights)), {}
    for node in graph.node:
        if node.op in _FILLS_TABLE:
            table = nodes[graphs.node_name(node.input[0])]
            tables[table.attr["shared_name"].s] = [body.value(name) for name in node.input[1:3]]
        graphs.keep_only(node.input, lambda name: not name.startswith("^"))
    return prune(model.with_graph(graph)), tables


def _refuse_unconverted(graph: Any) -> None:
    """tf2onnx logs an op that it does not know, and then copies it into the file."""
    from onnx import defs

    def unknown(node: Any) -> Iterator[str]:
        if not defs.has(node.op_type, node.domain):
            yield node.op_type
        yield from (op for body in subgraphs(node) for inner in body.node for op in unknown(inner))

    for node in graph.node:
        if op := next(unknown(node), None):
            raise UnsupportedGraph(f"the op {op}", [node.name])


def _session(content: bytes) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])


def _for_runtime(values: np.ndarray, dtype: tf.DType) -> np.ndarray:
    """ONNX Runtime has text as str, where TensorFlow has bytes."""
    array = np.asarray(values, dtype.as_numpy_dtype)
    return _each(tf.compat.as_text, array) if dtype == tf.string else array


def _from_runtime(values: np.ndarray) -> np.ndarray:
    return _each(tf.compat.as_bytes, values) if values.dtype == object else values


def _each(convert: Any, texts: np.ndarray) -> np.ndarray:
    return np.array([convert(text) for text in texts.flat], object).reshape(texts.shape)
