"""Eight TensorFlow 1 models that others trained, from the command line."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from tfpipe.backend.pretrained import opener
from tfpipe.backend.pretrained.sources import names
from tfpipe.cli import main

GRAPHS = Path(__file__).resolve().parents[3] / "shared" / "data" / "graphs"
BEATS_GRAPPLER = ["phasenet", "dcscn_l2", "mlnet_mnist_conv", "tf2onnx_gru"]
OTHERS = ["vespa_batch_norm", "vespa_dropout", "keras_audio_cnn", "keras_sentiment"]

pytestmark = [
    pytest.mark.skipif(not GRAPHS.is_dir(), reason="the public graphs are not in ../shared/data"),
    pytest.mark.parametrize("name", BEATS_GRAPPLER + OTHERS),
]


@pytest.fixture
def entry(name):
    return json.loads((GRAPHS / "manifest.json").read_text())[name]


def test_it_exports_small_and_right(name, entry, tmp_path):
    constants = [f"{key}={json.dumps(value)}" for key, value in entry["constants"].items()]
    words = [GRAPHS / entry["path"], "--output", *entry["outputs"], "--constant", *constants]
    words += ["--format", "graph_def", "saved_model", "--out", tmp_path]
    assert main(["export", *map(str, words)]) == 0

    graph = tf.compat.v1.GraphDef.FromString((tmp_path / "model.pb").read_bytes())
    sample = dict(np.load(GRAPHS / name / "sample.npz"))
    serve = tf.saved_model.load(tmp_path / "saved_model").signatures["serving_default"]
    served = serve(**{key: tf.constant(value) for key, value in sample.items()})
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(graph, name="")
        for output, wanted in np.load(GRAPHS / name / "expected.npz").items():
            got = session.run(f"{output}:0", {f"{key}:0": value for key, value in sample.items()})
            for each in (got, served[output].numpy()):
                np.testing.assert_allclose(each, wanted, rtol=0, atol=1e-4 * np.abs(wanted).max())

    ops = [node.op for node in graph.node]
    assert {node.name for node in graph.node if "Placeholder" in node.op} == set(sample)
    assert not [op for op in ops if re.search(r"Random|Variable|Assign|^_|^If$", op)]
    assert not any(node.device for node in graph.node)
    loop_variables = ops.count("NextIteration")
    assert ops.count("Switch") == ops.count("Merge") == loop_variables
    assert bool(loop_variables) == (name == "keras_sentiment")
    made_by = {node.name: node.op for node in graph.node}
    normalized = {made_by[n.input[0].split(":")[0]] for n in graph.node if "BatchNorm" in n.op}
    assert not normalized & {"Conv2D", "DepthwiseConv2dNative", "MatMul", "BiasAdd"}
    assert len(ops) <= entry["nodes_after_grappler"] - (name in BEATS_GRAPPLER)


def test_its_output_is_a_candidate_and_its_mode_is_found(name, entry):
    path = GRAPHS / entry["path"]
    opened = opener.open_graph(path)
    if not opened.signatures:
        assert set(entry["outputs"]) <= set(names.candidates(opened)[:3])
    flags = [
        found.hint.split()[-1] for found in opener.open_source(path, entry["outputs"]).diagnostics
    ]
    wanted = dict(entry["constants"])
    if name == "dcscn_l2":
        del wanted["is_training"]  # it does not reach the output
    assert {key: json.loads(value) for key, value in (f.split("=") for f in flags)} == wanted
