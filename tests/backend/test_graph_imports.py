"""Checkpoints, GraphDefs and SavedModels that are imported, held and trained."""

import re
from contextlib import contextmanager

import numpy as np
import pytest
import tensorflow as tf

from tfpipe.backend.pretrained.imports import rewriting
from tfpipe.cli import main
from tfpipe.errors import RunError

v1 = tf.compat.v1
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(7, 4)).astype("float32")
A, B, C = (RANDOM.normal(size=(4, 4)).astype("float32") / 2 for _ in range(3))
T1 = np.tanh(X @ A)
T3 = T1 @ C + X @ B
BASE = {
    "type": "Import",
    "path": "model.ckpt",
    "trainable": True,
    "constants": {"is_training": False},
    "in": {"x": "x"},
    "outputs": {"T1": "T1:0", "T3": "T3:0"},
}
PLAIN = {"type": "Import", "path": "model.ckpt", "trainable": True, "in": "x"}
OUT = {**PLAIN, "outputs": {"T3": "T3"}}


@contextmanager
def checkpoint(rows=None):
    """Gives the input of a graph with TensorFlow 1's control flow, which is then saved."""
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph, v1.Session() as session:
            yield v1.placeholder(tf.float32, [rows, 4], "x")
            session.run(v1.global_variables_initializer())
            v1.train.Saver().save(session, "./model.ckpt")
            tf.io.write_graph(graph, ".", "bare.pb", as_text=False)
            frozen = v1.graph_util.convert_variables_to_constants(
                session, graph.as_graph_def(), ["T3"]
            )
            tf.io.write_graph(frozen, ".", "frozen.pb", as_text=False)
    finally:
        v1.enable_control_flow_v2()


def dense(name, x, value):
    with tf.name_scope(name):
        return x @ v1.Variable(value, name="weights", use_resource=False)


def three_tensors():
    with checkpoint() as x:
        first = tf.tanh(dense("a", x, A), name="T1")
        switch = v1.placeholder(tf.bool, [], "is_training")
        dropped = v1.cond(switch, lambda: tf.nn.dropout(first, 0.5), lambda: first)
        tf.add(dense("c", dropped, C), dense("b", x, B), name="T3")


def spec(base, *stages, runtime=None, **nodes):
    return {
        "data": {"d": {"values": {"x": X.tolist()}}},
        "graph": {"inputs": {"x": {"shape": [4]}}, "nodes": {"base": base, **nodes}},
        "stages": [{"type": "predict", "data": "d", "outputs": {"out": "base.T3"}}, *stages],
        **({"runtime": runtime} if runtime else {}),
    }


def train(loss="square(base.T3)", **keys):
    sgd = {"type": "SGD", "learning_rate": 1.0 / 8}
    return {"type": "train", "data": "d", "loss": loss, "optimizer": sgd, "steps": 1, **keys}


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "source", [{}, {"path": "frozen.pb"}, {"path": "bare.pb", "checkpoint": "model.ckpt"}]
)
def test_a_step_is_numpys_and_the_held_tensor_stays(lab, source):
    three_tensors()
    run = lab.run(spec(BASE | source, train(hold=["base.T1"])))
    close(run.predictions()["out"], T3)
    assert run.moved() == {"base.b.weights", "base.c.weights"}
    close(run.weights()["base.c.weights"], C - T1.T @ (2 * T3 / T3.size) / 8)


@pytest.mark.parametrize(
    ("keys", "moved"),
    [
        ({"freeze": ["base.c"]}, "ab"),
        ({"only": ["base.a"]}, "a"),
        ({"stop_gradient": ["base.T1"]}, "bc"),
    ],
)
def test_the_other_exclusions(lab, keys, moved):
    three_tensors()
    assert lab.run(spec(BASE, train(**keys))).moved() == {f"base.{n}.weights" for n in moved}


def test_it_is_cut_at_a_tensor_and_reused(lab):
    three_tensors()
    base = BASE | {"in": {"x": "x", "T1:0": "x"}, "outputs": {"T3": "T3"}}
    twin = {"reuse": "base", "in": {"x": "x", "T1:0": "2 * x"}}
    run = lab.run(spec(base, train("twin.T3"), twin=twin))
    close(run.predictions()["out"], X @ C + X @ B)
    close(run.weights()["base.c.weights"], C - 2 * X.T @ np.ones_like(X) / X.size / 8)


def test_statistics_of_a_frozen_graph_never_train(lab):
    with checkpoint() as x:
        parts = [v1.Variable(np.full(4, 2, "float32"), name=n) for n in ("m", "v", "beta", "gamma")]
        tf.identity(tf.nn.batch_normalization(dense("a", x, A), *parts, 1e-3), name="T3")
    run = lab.run(spec(OUT | {"path": "frozen.pb"}, train()))
    assert run.moved() == {"base.a.weights", "base.beta", "base.gamma"}


def test_a_loop_is_named_with_the_hold_that_avoids_it(lab):
    with checkpoint() as x:
        start = dense("a", x, A)
        _, end = v1.while_loop(lambda i, h: i < 3, lambda i, h: (i + 1, tf.tanh(h)), [0, start])
        tf.identity(dense("b", end, B), name="T3")
    lbfgs = {"type": "train", "data": "d", "loss": "square(base.T3)", "optimizer": "LBFGS"}
    for stage in (train("square(grad(base.T3, x))"), lbfgs, train()):
        error = lab.error(spec(OUT, stage))
        assert "loop 'while'" in error.message
    held = error.hint.partition("[")[2].partition("]")[0]
    export = {"type": "export", "outputs": {"out": "base.T3"}}
    assert lab.run(spec(OUT, train(hold=[held]), export)).moved() == {"base.b.weights"}


def binarized(gradient):
    with checkpoint() as x:
        hidden = dense("a", x, A)
        with x.graph.gradient_override_map({"Sign": gradient}):
            tf.sign(hidden, name="T3")


def test_a_straight_through_gradient_is_kept(lab):
    binarized("Identity")
    run = lab.run(spec(OUT, train()))
    close(run.weights()["base.a.weights"], A - X.T @ (2 * np.sign(X @ A) / X.size) / 8)


def test_a_gradient_that_the_file_lacks_is_named(lab):
    binarized("ClippedSign")
    assert "the gradient 'ClippedSign'" in lab.error(spec(OUT, train())).message


@tf.custom_gradient
def reversed_gradient(x):
    return tf.identity(x), lambda upstream: -upstream


@pytest.mark.parametrize(
    ("frozen", "affected"), [([], ["base.a, fc"]), (["base.a"], ["fc"]), (["base.a", "fc"], [])]
)
def test_a_lost_custom_gradient_is_reported_where_it_would_train(lab, recwarn, frozen, affected):
    with checkpoint() as x:
        tf.identity(dense("b", reversed_gradient(dense("a", x, A)), B), name="T3")
    fc, twin = {"type": "Dense", "units": 4, "in": "x"}, {"reuse": "base", "in": "fc"}
    lab.run(spec(OUT, train("square(twin.T3)", freeze=frozen), fc=fc, twin=twin))
    said = "\n".join(str(each.message) for each in recwarn)
    assert re.findall(r"spec.yaml:.*custom_gradient.* gradient of (.*) comes", said) == affected


def test_a_custom_gradient_is_seen_in_a_loop_of_a_saved_model(lab):
    module = tf.Module()
    module.w = tf.Variable(A, name="w")

    @tf.function(input_signature=[tf.TensorSpec([None, 4], name="x")])
    def serve(x):
        for _ in tf.range(2):
            x = reversed_gradient(x @ module.w)
        return {"T3": x}

    tf.saved_model.save(module, "sm", serve)
    with pytest.warns(UserWarning, match="'base' has a tf.custom_gradient"):
        lab.run(spec(PLAIN | {"path": "sm"}, train()))


def test_a_fixed_batch_takes_any_rows(lab):
    with checkpoint(rows=2) as x:
        tf.reshape(dense("a", x, A), [2, 4], name="T3")
    run = lab.run(spec(OUT, train(), {"type": "export", "outputs": {"out": "base.T3"}}))
    close(run.predictions()["out"], X @ A)
    close(run.weights()["base.a.weights"], A - X.T @ (2 * X @ A / X.size) / 8)


def test_a_graph_that_combines_rows_is_not_run_in_batches(lab):
    with checkpoint() as x:
        tf.subtract(dense("a", x, A), tf.reduce_mean(x, 0), name="T3")
    whole = spec(OUT)
    whole["stages"][0]["batch_size"] = 2
    close(lab.run(whole).predictions()["out"], X @ A - X.mean(0))


def test_a_loop_of_tensorflow_2_trains(lab):
    module = tf.Module()
    module.w = tf.Variable(A, name="cell/w")

    @tf.function(input_signature=[tf.TensorSpec([None, 4], name="x")])
    def serve(x):
        for _ in tf.range(2):
            x = x @ module.w
        return {"T3": x}

    tf.saved_model.save(module, "sm", serve)
    run = lab.run(spec(PLAIN | {"path": "sm"}, train("base.T3")))
    ones = np.ones_like(X) / X.size
    close(run.weights()["base.cell.w"], A - ((X @ A).T @ ones + X.T @ ones @ A.T) / 8)


def test_an_import_that_differs_fails_before_training(lab, monkeypatch):
    three_tensors()
    rewrite = rewriting.with_fed_weights

    def wrongly(*arguments):
        model = rewrite(*arguments)
        next(node for node in model.graph.node if node.op == "Tanh").op = "Sigmoid"
        return model

    monkeypatch.setattr(rewriting, "with_fed_weights", wrongly)
    with pytest.raises(RunError, match="differs from the original"):
        lab.run(spec(BASE, train()))


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"constants": {}}, "constants: {is_training: false}"),
        ({"outputs": {"T3": "T4"}}, "no tensor 'T4'"),
        ({"path": "bare.pb"}, "`checkpoint`"),
        ({"checkpoint": "none"}, "no checkpoint"),
        ({"trainable": False}, "nothing to train"),
    ],
)
def test_mistakes(lab, keys, words):
    three_tensors()
    error = lab.error(spec(BASE | keys, train()))
    assert error.at
    assert words in str(error)


def test_the_format_keras_is_refused(lab):
    three_tensors()
    export = {"type": "export", "outputs": {"out": "base.T3"}, "formats": ["keras"]}
    assert "an imported TensorFlow graph" in lab.error(spec(BASE, export)).message


def test_a_held_part_is_cached_and_the_fast_paths_agree(lab, capsys):
    three_tensors()
    path = str(lab.write(spec(BASE, train(hold=["base.T1"], steps=4))))
    assert main(["plan", path]) == 0
    assert re.search(r"cached +base\.T1", capsys.readouterr().out)
    assert main(["check", path]) == 0


def test_a_load_stage_sets_its_variables(lab):
    three_tensors()
    lab.arrays("other.npz", **{"base.b.weights": A})
    whole = spec(BASE)
    whole["stages"].insert(0, {"type": "load", "from": "other.npz"})
    close(lab.run(whole).predictions()["out"], T1 @ C + X @ A)


def test_fed_dropout_follows_the_seed(lab):
    with checkpoint() as x:
        rate = v1.placeholder(tf.float32, [], "rate")
        tf.identity(tf.nn.dropout(dense("a", x, A), rate), name="T3")
    whole = spec(OUT | {"in": {"x": "x", "rate": "0.5 if is_training else 0.0"}}, train())
    first, again, other = (lab.run(whole | {"seed": {"value": n}}) for n in (1, 1, 2))
    close(first.predictions()["out"], X @ A)
    weights = [run.weights()["base.a.weights"].tobytes() for run in (first, again, other)]
    assert weights[0] == weights[1] != weights[2]
