import hashlib
import math
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from tfpipe.backend.graphdef import passes
from tfpipe.backend.graphdef.model import Model
from tfpipe.errors import InputError, RunError
from tfpipe.export import export_function
from tfpipe.export.exporter import export_model
from tfpipe.export.formats import graph_def
from tfpipe.export.samples import seeded_samples

ALL = ["saved_model", "graph_def", "tflite", "onnx"]
CONVOLUTION = [
    {"type": "Reshape", "target_shape": [6, 4, 1]},
    {"type": "Conv2D", "filters": 8, "kernel_size": 3},
    {"type": "BatchNormalization", "momentum": 0.5},
    {"type": "ReLU"},
    {"type": "Dropout", "rate": 0.3},
    {"type": "Flatten"},
    {"type": "Dense", "units": 64},
]
RECURRENT = [{"type": "GRU", "units": 4, "return_sequences": True}, {"type": "LSTM", "units": 5}]


@pytest.fixture
def x(lab):
    x = np.random.default_rng(0).normal(size=(40, 6, 4)).astype("float32")
    lab.arrays(x=x, y=x[:, -1, :3].argmax(-1))
    return x


def classifier(layers, **export):
    outputs = ["probs", "label", "net.logits"]
    return {
        "data": {"d": {"path": "data.npz"}},
        "graph": {
            "inputs": {"x": {"shape": [6, 4]}, "y": {"dtype": "int32"}},
            "nodes": {
                "net": {
                    "in": "x",
                    "layers": [*layers, {"name": "logits", "type": "Dense", "units": 3}],
                },
                "probs": "softmax(net)",
                "label": "argmax(net, axis=-1)",
                "loss": "sparse_categorical_crossentropy(y, net, from_logits=true)",
            },
        },
        "stages": [
            {"type": "train", "data": "d", "loss": "loss", "optimizer": "Adam", "steps": 10},
            {"type": "predict", "data": "d", "outputs": outputs},
            {"type": "export", "data": "d", "outputs": outputs, "formats": ALL, **export},
        ],
    }


def run_file(format, folder, names, **inputs):
    if format == "saved_model":
        serve = tf.saved_model.load(str(folder / "saved_model")).signatures["serving_default"]
        return serve(**{name: tf.constant(value) for name, value in inputs.items()})
    if format == "tflite":
        return Interpreter(str(folder / "model.tflite")).get_signature_runner()(**inputs)
    if format == "onnx":
        results = onnxruntime.InferenceSession(folder / "model.onnx").run(names, inputs)
        return dict(zip(names, results, strict=True))
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(
            tf.compat.v1.GraphDef.FromString((folder / "model.pb").read_bytes()), name=""
        )
        return session.run({n: f"{n}:0" for n in names}, {f"{n}:0": v for n, v in inputs.items()})


def digests(folder):
    files = [*folder.glob("model.*"), folder / "saved_model/saved_model.pb"]
    return {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in files}


@pytest.mark.parametrize("layers", [CONVOLUTION, RECURRENT], ids=["convolution", "recurrent"])
def test_a_trained_net_reaches_every_format_quietly(lab, x, layers, capfd):
    run = lab.run(classifier(layers))
    assert capfd.readouterr().err == ""
    expected = run.predictions()
    for format in ALL:
        for size in (1, 7):
            got = run_file(format, run.path / "export", list(expected), x=x[:size])
            for name, values in expected.items():
                np.testing.assert_allclose(got[name], values[:size], atol=1e-5, err_msg=format)


def test_another_process_writes_the_same_bytes(lab, x):
    run = lab.run(classifier(CONVOLUTION, quantize="int8") | {"seed": {"threads": 2}})
    done = lab.python("-m", "tfpipe", "run", "spec.yaml", "--out", "again", PYTHONHASHSEED="7")
    assert done.returncode == 0, done.stderr
    assert len(digests(run.path / "export")) == 4
    assert digests(lab.folder / "again/export") == digests(run.path / "export")


@pytest.mark.parametrize(
    ("kind", "stored", "tolerance"),
    [("float16", np.float16, 1e-2), ("dynamic", np.int8, 1e-1), ("int8", np.int8, 2e-1)],
)
def test_quantization(lab, x, kind, stored, tolerance):
    run = lab.run(classifier(CONVOLUTION, formats=["graph_def", "tflite"], quantize=kind))
    folder, formats = run.path / "export", run.stage("export")["export"]["formats"]
    tensors = Interpreter(str(folder / "model.tflite")).get_tensor_details()
    assert any(t["dtype"] == stored and t["shape"].prod() == 64 * 64 for t in tensors)
    free = [t["dtype"] for t in tensors if -1 in t["shape_signature"]]
    assert (np.int8 in free) == (kind == "int8")
    got, expected = run_file("tflite", folder, None, x=x)["probs"], run.predictions()["probs"]
    assert 0 < np.abs(got - expected).max() < tolerance
    changed = int((got.argmax(-1) != expected.argmax(-1)).sum())
    assert formats["tflite"]["predictions_changed"]["probs"] == {"changed": changed, "of": 40}
    assert (formats["tflite"]["tolerance"], formats["graph_def"]["tolerance"]) == (tolerance, 1e-4)


def test_a_missed_tolerance_leaves_no_model(lab, x):
    with pytest.raises(RunError, match=r"model\.tflite differs .* tolerance of 1e-06"):
        lab.run(classifier(CONVOLUTION, quantize="int8", tolerance=1e-6))
    assert not [*lab.folder.rglob("model.*"), *lab.folder.rglob("saved_model")]


def small(nodes, format, x=None, **export):
    return {
        "graph": {"inputs": {"x": x or {"shape": [3, 3]}}, "nodes": nodes},
        "stages": [{"type": "export", "outputs": list(nodes), "formats": [format], **export}],
    }


def test_quantize_needs_tflite_and_int8_needs_data(lab):
    for format, kind, words in [
        ("onnx", "dynamic", "only to tflite"),
        ("tflite", "int8", "`data`"),
    ]:
        with pytest.raises(InputError, match=words):
            lab.plan(small({"y": "x + 1"}, format, quantize=kind))


TEXT = {"dtype": "string"}
LOOKUP = {"type": "StringLookup", "in": "x", "vocabulary": ["0", "b"]}
NOISE = {"type": "GaussianNoise", "in": "x", "stddev": 1.0, "training": True}


@pytest.mark.parametrize(
    ("format", "node", "x", "what"),
    [
        ("tflite", NOISE, None, "a random op"),
        ("onnx", NOISE, None, "a random op"),
        ("tflite", LOOKUP, TEXT, "a lookup table"),
        ("tflite", {"type": "Hashing", "in": "x", "num_bins": 4}, TEXT, "text"),
        ("onnx", {"type": "Hashing", "in": "x", "num_bins": 4}, TEXT, "the op StringToHash"),
        ("tflite", {"type": "Dense", "in": "x", "units": 2, "dtype": "float64"}, None, "float64"),
        ("tflite", "det(x)", None, "the op MatrixDeterminant"),
        ("tflite", {"type": "LSTM", "in": "x", "units": 2}, {"shape": [None, 2]}, "a loop"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_at_its_node(lab, format, node, x, what):
    error = lab.error(small({"odd": node}, format, x))
    assert error.message.startswith(f"{format} cannot hold {what}")
    assert "'odd'" in error.message
    assert "odd" in error.at.line_text


def test_onnx_holds_a_vocabulary(lab):
    run = lab.run(small({"id": LOOKUP}, "onnx", TEXT))
    got = run_file("onnx", run.path / "export", ["id"], x=np.array(["b", "?", "0"], object))
    assert got["id"].tolist() == [2, 0, 1]


def test_a_missing_extra_is_named_before_the_run(lab, monkeypatch):
    monkeypatch.setattr("tfpipe.extras.find_spec", lambda _: None)
    error = lab.error(small({"y": "x + 1"}, "onnx"))
    assert "`onnx` extra" in error.message
    assert "[onnx]" in error.hint
    assert lab.marked(error) == "onnx"


def export(compute, folder, formats, x, **options):
    function = tf.function(lambda inputs: compute(inputs["x"]), autograph=False)
    traced = function.get_concrete_function({"x": tf.TensorSpec([None, *x.shape[1:]])})
    return export_function(
        traced, formats=formats, folder=folder, samples={"x": x}, at=None, **options
    )


def scale_constants(monkeypatch, factor):
    def wrong(model):
        graph = model.copy_of_graph()
        for node in graph.node:
            if node.op == "Const" and node.attr["dtype"].type == tf.float32:
                value = tf.make_ndarray(node.attr["value"].tensor) * np.float32(factor)
                node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value))
        return replace(model, graph=graph)

    monkeypatch.setattr(passes, "PASSES", (*passes.PASSES, wrong))


@pytest.mark.parametrize("format", ALL)
def test_a_wrong_pass_is_caught(tmp_path, monkeypatch, format):
    scale_constants(monkeypatch, 1.01)
    with pytest.raises(RunError, match="differs from the original in 'y'"):
        export(lambda x: {"y": x * 3}, tmp_path, [format], np.ones((2, 2), "float32"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "decide",
    [
        lambda x: tf.argmax(x + tf.constant([0.0, 1.0]), -1),
        lambda x: x[:, 0] <= 0.999_999_9 + x[:, 1],
    ],
)
def test_a_tie_may_tip_but_a_clear_decision_may_not(tmp_path, monkeypatch, decide):
    x = np.array([[1, 0], [1.5, 0], [0, 0]], "float32")
    scale_constants(monkeypatch, 1 + 1e-6)
    report = export(lambda x: {"y": decide(x)}, tmp_path, ["graph_def"], x)
    assert "1 of 3 predictions changed in y, each a tie" in report.proofs()[1]
    scale_constants(monkeypatch, 2)
    with pytest.raises(RunError, match="differs from the original in 'y'"):
        export(lambda x: {"y": decide(x)}, tmp_path, ["graph_def"], x)


def test_a_pass_that_makes_every_score_a_tie_is_caught(tmp_path, monkeypatch):
    scale_constants(monkeypatch, 0)
    x = np.eye(4, dtype="float32")
    with pytest.raises(RunError, match="differs from the original in 'y'"):
        export(lambda x: {"y": tf.argmax(x @ (1 + tf.eye(4)), -1)}, tmp_path, ["graph_def"], x)


@pytest.mark.parametrize("format", ["tflite", "onnx"])
def test_gelu(tmp_path, format):
    x = np.linspace(-6, 6, 49, dtype="float32")
    export(lambda x: {"y": tf.nn.gelu(x)}, tmp_path, [format], x)
    expected = [value * math.erfc(-value / math.sqrt(2)) / 2 for value in x.tolist()]
    np.testing.assert_allclose(run_file(format, tmp_path, ["y"], x=x)["y"], expected, atol=2e-6)


def test_onnx_holds_a_slope_for_each_channel(tmp_path):
    x = np.array([[-2, -2], [1, 3]], "float32")
    export(lambda x: {"y": tf.maximum(x * [0.5, 0.25], x)}, tmp_path, ["onnx"], x)
    assert run_file("onnx", tmp_path, ["y"], x=x)["y"].tolist() == [[-1, -0.5], [1, 3]]


def test_a_wider_tolerance_lets_a_small_error_through(tmp_path, monkeypatch):
    scale_constants(monkeypatch, 1.01)
    x = np.ones((2, 2), "float32")
    report = export(lambda x: {"y": x * 3}, tmp_path, ["graph_def"], x, tolerance=0.02)
    assert report.formats["graph_def"].largest_difference == pytest.approx(0.01, rel=1e-3)


def test_constant_repeated_and_echoed_outputs(tmp_path):
    def compute(x):
        return {"a": x + 1, "b": x + 1, "two": tf.constant(2.0), "flat": tf.ones_like(x), "x": x}

    report = export(compute, tmp_path, ALL, np.eye(3, dtype="float32"))
    assert report.constant_outputs == ("flat",)


def test_an_old_graph_with_odd_inputs(tmp_path):
    shapes = {"in/any": None, "in/free": [None], "fixed": [2, 3], "scalar": [], "unused": [None]}
    with tf.Graph().as_default() as graph:
        a, b, c, d, _ = (tf.compat.v1.placeholder(tf.float32, s, name=n) for n, s in shapes.items())
        tf.split(a * d + tf.reduce_sum(b) + tf.reduce_sum(c), 2, axis=1, name="net/halves")
    model = Model(graph.as_graph_def(), {n: f"{n}:0" for n in shapes}, {"net/half": "net/halves:1"})
    samples = seeded_samples(model.specs()[0], 3) | {"in/any": np.eye(5, 4, dtype="float32")}
    run = graph_def.runner(model)
    report = export_model(model, run, formats=ALL, folder=tmp_path, samples=samples, at=None)
    assert report.batch_sizes == (5, 1)
    assert report.fixed_shapes == {"in/any": [None, 4]}


def test_an_old_graph_that_takes_one_batch_size_is_proven_at_that_size(tmp_path):
    with tf.Graph().as_default() as graph:
        tf.reshape(tf.compat.v1.placeholder(tf.float32, [None, 3], name="x"), [9], name="y")
    model = Model(graph.as_graph_def(), {"x": "x:0"}, {"y": "y:0"})
    run, samples = graph_def.runner(model), {"x": np.eye(3, dtype="float32")}
    report = export_model(model, run, formats=ALL, folder=tmp_path, samples=samples, at=None)
    assert report.batch_sizes == (3,)
