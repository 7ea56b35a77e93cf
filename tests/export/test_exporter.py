import json
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfpipe.backend.graphdef import passes
from tfpipe.backend.graphdef.graphs import all_nodes, constant
from tfpipe.errors import InputError, RunError
from tfpipe.export import export_function
from tfpipe.export.formats import graph_def

ROWS = np.random.default_rng(0).normal(size=(5, 3)).astype("float32")


def export(body, folder, unbatched=(), formats=("saved_model", "graph_def"), **samples):
    specs = {
        name: tf.TensorSpec(a.shape if name in unbatched else (None, *a.shape[1:]), a.dtype, name)
        for name, a in samples.items()
    }
    function = tf.function(lambda i: body(i), autograph=False).get_concrete_function(specs)
    folder.mkdir(exist_ok=True)
    return export_function(function, formats=formats, folder=folder, samples=samples, at=None)


def served(folder, **inputs):
    signature = tf.saved_model.load(str(folder / "saved_model")).signatures["serving_default"]
    results = signature(**{name: tf.constant(value) for name, value in inputs.items()})
    return {name: tensor.numpy() for name, tensor in results.items()}


def nodes_in(folder):
    return list(all_nodes(tf.compat.v1.GraphDef.FromString((folder / "model.pb").read_bytes())))


def trained(layer, shape):
    layer.build(shape)
    random = np.random.default_rng(1)
    for weight in layer.weights:
        weight.assign(random.uniform(0.1, 0.9, weight.shape))
    return layer


def fresh_seed():
    with tf.name_scope("noise"), tf.name_scope("fresh_seed"):
        return tf.random.uniform([2], maxval=2**31 - 1, dtype=tf.int32, seed=7)


def test_a_net_is_frozen_and_loads_in_plain_tensorflow(tmp_path):
    layers = keras.layers
    stack = [layers.Dense(4, name="fc"), layers.BatchNormalization(), layers.Dropout(0.5)]
    net = trained(keras.Sequential(stack), (None, 3))
    report = export(lambda i: {"encoder.fc": net(i["x"], training=False)}, tmp_path, x=ROWS)

    assert report.files == (Path("saved_model"), Path("model.pb"))
    assert sorted(tmp_path.iterdir()) == sorted(tmp_path / file for file in report.files)
    record = json.loads(json.dumps(report.to_record()))
    assert record["nodes_before"] > record["nodes_after"] == len(nodes_in(tmp_path))
    assert record["ops_removed"]["Rsqrt"] == 1
    assert record["batch_sizes"] == [5, 1]
    assert "/fc" in next(node.name for node in nodes_in(tmp_path) if node.op == "MatMul")

    script = """
import json, tensorflow as tf
x = [[1., 2., 3.], [4., 5., 6.]]
serve = tf.saved_model.load("saved_model").signatures["serving_default"]
first = serve(x=tf.constant(x))["encoder.fc"].numpy()
with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    tf.import_graph_def(tf.compat.v1.GraphDef.FromString(open("model.pb", "rb").read()), name="")
    print(json.dumps([first.tolist(), session.run("encoder.fc:0", {"x:0": x}).tolist()]))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    expected = net(np.arange(1.0, 7).reshape(2, 3)).numpy()
    np.testing.assert_allclose(json.loads(printed), [expected, expected], rtol=1e-5)


def test_outputs_may_be_inputs_constants_and_each_other(tmp_path):
    def body(i):
        y = tf.multiply(i["X"], i["a.t"], name="y") + i["x"]
        return {"X": i["X"], "same": i["x"], "c": tf.constant(3), "y": y, "Identity": y}

    inputs = {"X": ROWS, "x": ROWS + 1, "a.t": np.array(2, "float32"), "unused": ROWS}
    export(body, tmp_path, unbatched=["a.t"], **inputs)
    y = ROWS * 3 + 1
    results = served(tmp_path, **inputs)
    for name, expected in {"X": ROWS, "same": ROWS + 1, "c": 3, "y": y, "Identity": y}.items():
        np.testing.assert_allclose(results[name], expected, atol=1e-6)


def test_float64_without_inputs(tmp_path):
    w = keras.Variable(np.array(0.1), dtype="float64")
    report = export(lambda _: {"w": w.value, "third": w / 3}, tmp_path)
    assert served(tmp_path) == pytest.approx({"w": 0.1, "third": 0.1 / 3}, rel=1e-15)
    assert report.tolerance == 1e-9


def test_a_recurrent_net_keeps_its_loop_and_its_bytes(tmp_path):
    words = np.array([[1, 2, 0], [3, 1, 2]], "int32")
    for name in "ab":
        embed = trained(keras.layers.Embedding(4, 3, name="embed"), (None, None))
        lstm = trained(keras.layers.LSTM(2, name="lstm"), (None, None, 3))
        export(lambda i, e=embed, r=lstm: {"h": r(e(i["x"]))}, tmp_path / name, x=words)
    assert any("While" in node.op for node in nodes_in(tmp_path / "a"))
    np.testing.assert_allclose(served(tmp_path / "a", x=words)["h"], lstm(embed(words)), rtol=1e-5)
    for file in ("model.pb", "saved_model/saved_model.pb"):
        assert (tmp_path / "a" / file).read_bytes() == (tmp_path / "b" / file).read_bytes()


def test_vocabularies_and_captured_tensors_travel(tmp_path):
    offset = tf.range(300, dtype=tf.int64)
    words = np.array(["b", "a", "?"], object)
    for vocabulary, expected in (("ab", [2, 1, 0]), ("ba", [1, 2, 0])):
        lookup = keras.layers.StringLookup(vocabulary=list(vocabulary))
        folder = tmp_path / vocabulary
        export(lambda i, f=lookup: {"n": tf.gather(offset, f(i["w"])), **i}, folder, w=words)
        assert served(folder, w=words)["n"].tolist() == expected


def test_batch_norm_in_training_mode_leaves_the_live_weights_alone(tmp_path):
    norm = trained(keras.layers.BatchNormalization(), (None, 3))
    before = norm.get_weights()
    export(lambda i: {"y": norm(i["x"], training=True)}, tmp_path, x=ROWS)
    np.testing.assert_array_equal(norm.get_weights(), before)
    expected = (ROWS - ROWS.mean(0)) / np.sqrt(ROWS.var(0) + 1e-3) * before[0] + before[1]
    np.testing.assert_allclose(served(tmp_path, x=ROWS)["y"], expected, atol=1e-5)


def noisy(i):
    return {"y": i["x"] + tf.random.stateless_normal(tf.shape(i["x"]), fresh_seed())}


def test_randomness_on_purpose_stays_and_is_compared(tmp_path):
    report = export(noisy, tmp_path, x=ROWS)
    assert report.kept_draws == ("noise",)
    assert report.formats["graph_def"].largest_difference < 1e-6
    assert "same random values" in report.proofs()[1]
    serve = tf.saved_model.load(str(tmp_path / "saved_model")).signatures["serving_default"]
    assert not np.array_equal(*(serve(x=tf.constant(ROWS))["y"] for _ in range(2)))


def test_draws_in_a_loop_are_reported_as_not_compared(tmp_path):
    def body(i):
        step = lambda n, x: (n + 1, noisy({"x": x})["y"])  # noqa: E731
        return {"y": tf.while_loop(lambda n, _: n < 3, step, (0, i["x"]))[1], "z": i["x"] * 2}

    report = export(body, tmp_path, x=ROWS)
    assert report.uncompared == ("y",)
    assert "could not compare the values of y" in report.proofs()[-1]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: tf.random.stateless_normal(tf.shape(noisy({"x": x})["y"]), [1, 2]), "random op"),
        (lambda x: tf.numpy_function(np.sin, [x], tf.float32), "other programs cannot run"),
        (lambda x: x * np.nan, "no finite value for 'y'"),
        (lambda x: tf.reshape(x, [15]), "fails in TensorFlow: Input to reshape"),
    ],
)
def test_what_cannot_be_exported_is_refused(tmp_path, body, message):
    with pytest.raises(RunError, match=message):
        export(lambda i: {"y": body(i["x"])}, tmp_path, x=ROWS)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("wrong", [2.001, np.nan])
@pytest.mark.parametrize("kind", ["saved_model", "graph_def"])
def test_a_wrong_pass_is_caught(tmp_path, monkeypatch, wrong, kind):
    def spoil(model):
        graph = model.copy_of_graph()
        node = next(node for node in graph.node if node.op == "Const")
        node.CopyFrom(constant(node.name, np.float32(wrong)))
        return model.with_graph(graph)

    monkeypatch.setattr(passes, "PASSES", (*passes.PASSES, spoil))
    with pytest.raises(RunError, match="differs from the original in 'y'"):
        export(lambda i: {"y": i["x"] * 2}, tmp_path, formats=[kind], x=ROWS)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("skipped", "message"),
    [(passes.remove_dead_branches, "dead branch"), (passes.freeze_variables, "outside the graph")],
)
def test_a_missing_pass_is_caught(tmp_path, monkeypatch, skipped, message):
    w = tf.Variable(2.0)
    for group in ("PASSES", "FREEZING", "SIMPLIFYING"):
        monkeypatch.setattr(passes, group, [p for p in getattr(passes, group) if p is not skipped])
    with pytest.raises(RunError, match=message):
        export(lambda i: {"y": tf.cond(w > 0, lambda: i["x"], lambda: -i["x"])}, tmp_path, x=ROWS)


def test_a_failed_write_leaves_no_other_format_behind(tmp_path, monkeypatch):
    def full(model, path):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(graph_def, "write", full)
    with pytest.raises(RunError, match="No space left"):
        export(lambda i: {"y": i["x"]}, tmp_path, x=ROWS)
    assert not list(tmp_path.iterdir())


def test_bad_names_are_input_errors(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'graph_def'"):
        export(lambda i: {"y": i["x"]}, tmp_path, formats=["graphdef"], x=ROWS)
    with pytest.raises(InputError, match="'x \\+ 1' cannot be the name"):
        export(lambda i: {"x + 1": i["x"] + 1}, tmp_path, x=ROWS)
