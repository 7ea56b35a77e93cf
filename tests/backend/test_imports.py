"""An imported model computes what Keras computes, and stages treat it as any scope."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras import layers

from tfpipe.backend.pretrained.imports.graph_layers import SignatureCall
from tfpipe.errors import RunError, TfpipeError
from tfpipe.graph import load_plan
from tfpipe.runs.cache.digest import run_id

X = np.random.default_rng(0).normal(size=(8, 4)).astype("float32")
IDS = np.array([[1, 2, 0, 0], [3, 1, 2, 0]] * 4, "int32")
BASE = {"type": "Import", "path": "m.keras", "in": "x"}


@pytest.fixture(autouse=True)
def rows(lab):
    keras.utils.set_random_seed(0)
    lab.arrays(x=X, ids=IDS)


def spec(nodes, *stages, **more):
    inputs = {"x": {"shape": [4]}, "ids": {"shape": [4], "dtype": "int32"}}
    return {
        "data": {"d": {"path": "data.npz", "inputs": {"x": "x", "ids": "ids"}}},
        "graph": {"inputs": inputs, "nodes": nodes},
        "stages": list(stages) or [predict(out="base")],
        **more,
    }


def predict(**outputs):
    return {"type": "predict", "data": "d", "outputs": outputs}


def train(loss="mean(square(base))", **keys):
    return {"type": "train", "data": "d", "loss": loss, "optimizer": "SGD", "epochs": 1, **keys}


def saved(path="m.keras"):
    model = keras.Sequential(
        [
            keras.Input([4]),
            layers.Normalization(name="scale"),
            layers.Dense(3, name="block_1_fc", trainable=False),
            layers.BatchNormalization(name="block_1_bn"),
            layers.Dropout(0.5, name="drop"),
            layers.Dense(2, name="top-fc"),
        ]
    )
    model.layers[0].adapt(X * 3 + 1)
    model.save(path)
    return model


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("path", ["m.keras", "m.h5"])
def test_a_file_keeps_its_bytes_and_is_not_adapted_again(lab, path):
    model = saved(path)
    stage = predict(out="base", inner="base.scale")
    run = lab.run(spec({"base": {**BASE, "path": path}}, stage, train()))
    close(run.predictions()["out"], model(X))
    close(run.predictions()["inner"], model.layers[0](X))
    built = run.weights("build")
    assert built["base.top_fc.kernel"].tobytes() == model.layers[-1].kernel.numpy().tobytes()
    assert {"base.block_1_fc.kernel", "base.block_1_bn.moving_mean"} <= run.moved()


@pytest.mark.parametrize("keys", [{"freeze": ["base.block_1_*"]}, {"hold": ["base.block_1_bn"]}])
def test_inner_layers_answer_to_selectors(lab, keys):
    saved()
    run = lab.run(spec({"base": BASE}, train(**keys)))
    assert run.moved() == {"base.top_fc.kernel", "base.top_fc.bias"}


def test_a_reuse_shares_weights_and_a_second_import_does_not(lab):
    model = saved()
    nodes = {
        "base": {**BASE, "in": "x * 2"},
        "twin": {"reuse": "base", "in": "ids"},
        "top": {"reuse": "base.top_fc", "in": "x[:, :3]"},
        "other": {"in": "x", "layers": [{"type": "Import", "path": "m.keras"}]},
    }
    stages = predict(twin="twin", top="top", other="other"), train("mean(square(twin))")
    run = lab.run(spec(nodes, *stages))
    close(run.predictions()["twin"], model(IDS))
    close(run.predictions()["top"], model.layers[-1](X[:, :3]))
    close(run.predictions()["other"], model(X))
    assert {name.split(".")[0] for name in run.moved()} == {"base"}


def test_dropout_draws_from_its_own_nodes_stream(lab):
    saved()
    pinned = {**BASE, "training": True}
    nodes = {"a": pinned, "b": pinned}
    both = lab.run(spec(nodes, predict(a="a.drop", b="b.drop"))).predictions()
    alone = lab.run(spec({"b": pinned}, predict(b="b.drop"))).predictions()
    assert (both["b"] == alone["b"]).all()
    assert ((both["a"] == 0) != (both["b"] == 0)).any()


def test_a_tangled_graph_gives_what_keras_gives(lab):
    x, ids = keras.Input([4], name="x"), keras.Input([4], dtype="int32", name="tokens")
    shared = layers.Dense(4, name="ids")
    tower = keras.Sequential([keras.Input([4]), layers.Dense(4, name="fc")], name="tower")
    reader = keras.Sequential([keras.Input([4, 4]), layers.GRU(4)], name="reader")
    words = layers.Embedding(5, 4, mask_zero=True)(ids)
    attended = layers.MultiHeadAttention(1, 2)(words, words, use_causal_mask=True)
    _, state, _ = layers.LSTM(4, return_state=True)(attended, initial_state=[x, shared(shared(x))])
    left, right = keras.ops.split(tower(tower(x)) * 2 - state + reader(words), 2, axis=1)
    outputs = {"sum": layers.Add()([left, right]), "first": left[:, 0]}
    model = keras.Model([x, ids], outputs)
    model.save("m.keras")
    nodes = {"base": {**BASE, "in": {"tokens": "ids", "x": "x"}}}
    run = lab.run(spec(nodes, predict(sum="base.sum", first="base[0]")))
    for name, expected in model([X, IDS]).items():
        close(run.predictions()[name], expected)
    assert "base.tower.fc.kernel" in run.weights("build")
    assert len(run.weights("build")) == len(model.weights)


def test_a_vocabulary_comes_from_the_file(lab):
    lookup = layers.IntegerLookup(vocabulary=[3, 7, 2])
    keras.Sequential([keras.Input([4], dtype="int64"), lookup]).save("m.keras")
    run = lab.run(spec({"base": {**BASE, "in": "ids"}}))
    assert (run.predictions()["out"] == lookup(IDS).numpy()).all()


PLUGIN = """
import keras

class Net(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.fc = keras.layers.Dense(2)

    def call(self, x):
        return self.fc(x) * 2
"""


def test_a_subclassed_model_needs_its_plugin(lab):
    (lab.folder / "nets.py").write_text(PLUGIN)
    exec(PLUGIN, module := {"__name__": "nets"})
    model = module["Net"]()
    expected = model(X)
    model.save("m.keras")
    assert "needs 'Net'" in lab.error(spec({"base": BASE})).message
    run = lab.run(spec({"base": BASE}, predict(out="base"), train(), plugins=["nets.py"]))
    close(run.predictions()["out"], expected)
    assert run.moved() == {"base.model.kernel", "base.model.bias"}


@pytest.mark.parametrize("path", ["m.keras", "m.h5"])
def test_python_code_in_a_file_is_refused(lab, path):
    keras.Sequential([keras.Input([4]), layers.Lambda(lambda x: x + 1)]).save(path)
    assert "holds Python code" in lab.error(spec({"base": {**BASE, "path": path}})).message


def test_a_saved_model_is_frozen_passes_gradients_and_is_exported(lab):
    model = saved()
    model.export("sm", verbose=False)
    nodes = {
        "fc": {"type": "Dense", "units": 4, "in": "x"},
        "base": {**BASE, "path": "sm", "in": "fc"},
        "plain": {"reuse": "base", "in": "x"},
    }
    export = {"type": "export", "outputs": {"out": "plain"}}
    run = lab.run(spec(nodes, train(), predict(out="plain"), export))
    assert run.moved() == {"fc.kernel", "fc.bias"}
    close(run.predictions()["out"], model(X))

    [own] = run.path.rglob("saved_model.pb")
    again = lab.run(spec({"base": {**BASE, "path": str(own.parent)}}, predict(out="base.out")))
    close(again.predictions()["out"], model(X))
    wrong = lab.error(spec({"base": {**BASE, "path": "sm", "signature": "serv"}}))
    assert "'serve'" in wrong.hint


def test_a_saved_model_of_tensorflow_1(lab):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 4])
        y = x * v1.Variable(3.0, name="w")
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, "sm", {"features": x}, {"y": y})
    run = lab.run(spec({"base": {**BASE, "path": "sm", "in": {"features": "x"}}}))
    close(run.predictions()["out"], X * 3)


def test_a_keras_model_that_is_not_trainable_stays_and_infers(lab):
    model = saved()
    nodes = {
        "fc": {"type": "Dense", "units": 4, "in": "x"},
        "base": {**BASE, "in": "fc", "trainable": False},
    }
    run = lab.run(spec(nodes, train(optimizer={"type": "SGD", "learning_rate": 0.5})))
    assert run.moved() == {"fc.kernel", "fc.bias"}
    built = run.weights("build")
    bias = tf.constant(built["fc.bias"])
    with tf.GradientTape() as tape:
        tape.watch(bias)
        loss = tf.reduce_mean(model(X @ built["fc.kernel"] + bias, training=False) ** 2)
    close(run.weights("train")["fc.bias"], bias - 0.5 * tape.gradient(loss, bias))


def save_signature(compute):
    module = tf.Module()
    module.w, module.unread = tf.Variable(3.0, name="fc/w"), tf.Variable(0.0, name="unread")
    signature = [tf.TensorSpec([None, 4], name="x")]
    function = tf.function(lambda x: {"out": compute(x, module.w)}, signature, autograph=False)
    tf.saved_model.save(module, "sm", function)
    return {"base": {**BASE, "path": "sm"}}


def test_a_signature_that_differs_from_the_original_fails(lab, monkeypatch):
    nodes = save_signature(lambda x, w: x * w)
    call = SignatureCall.call
    monkeypatch.setattr(SignatureCall, "call", lambda self, given: call(self, given) + 1)
    with pytest.raises(RunError, match="differs from the original"):
        lab.run(spec(nodes))


def test_a_random_signature_is_not_compared(lab):
    nodes = save_signature(lambda x, w: x * w + tf.random.uniform(tf.shape(x), seed=1))
    noise = lab.run(spec(nodes)).predictions()["out"] - X * 3
    assert 0 < noise.min() < noise.max() < 1


def test_a_signature_that_keeps_state_is_called_once_a_batch(lab):
    run = lab.run(spec(save_signature(lambda x, w: x * w.assign_add(1.0))))
    close(run.predictions()["out"], X * 4)


def test_a_signature_may_follow_a_layer_that_is_adapted_later(lab):
    nodes = save_signature(lambda x, w: x * w)
    nodes["index"] = {"type": "IntegerLookup", "in": "ids"}
    nodes["embed"] = {"type": "Embedding", "input_dim": 8, "output_dim": 4, "in": "index"}
    nodes["base"]["in"] = "mean(embed, axis=1)"
    assert len(lab.run(spec(nodes, train())).moved()) == 1


def test_a_saved_model_with_an_optimizer_of_keras_2(lab):
    model = tf_keras.Sequential([tf_keras.layers.Dense(3, input_shape=[4], name="out")])
    model.compile(tf_keras.optimizers.legacy.Adam(), "mse")
    model.optimizer.apply_gradients((tf.ones_like(each), each) for each in model.weights)
    model.save("sm")
    nodes = {"base": {**BASE, "path": "sm"}, "head": {"type": "Dense", "units": 1, "in": "base"}}
    run = lab.run(spec(nodes, train("square(head)"), predict(out="base.out")))
    close(run.predictions()["out"], model(X))
    assert run.moved() == {"head.kernel", "head.bias"}
    assert {"base.model.out_kernel", "base.model.out_bias"} <= set(run.weights("train"))


def test_a_saved_model_of_tensorflow_1_loads_weights_that_hold_unread_variables(lab):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 4], "pixels")
        y = x * v1.Variable(3.0, name="fc/w")
        v1.train.get_or_create_global_step()
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, "sm", {"features": x}, {"y": y})
    lab.arrays("old.npz", **{"base.model.fc_w": np.float32(5), "base.model.global_step": 0})
    base, load = {**BASE, "path": "sm"}, {"type": "load", "from": "old.npz"}
    close(lab.run(spec({"base": base}, load, predict(out="base"))).predictions()["out"], X * 5)
    assert lab.error(spec({"base": {**base, "in": {"image": "x"}}})).hint == "It has features."


def test_a_spec_may_name_every_variable_that_tensorflows_loader_lists(lab):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 4])
        y = x * tf.cast(v1.Variable(2, name="count"), tf.float32)
        v1.Variable(4.0, name="aux/w"), v1.Variable("a", name="label")
        v1.metrics.mean(y)
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, "sm", {"features": x}, {"y": y})
    listed = tf.saved_model.load("sm").signatures["serving_default"].variables
    expected = {f"base.model.{v.name[:-2].replace('/', '_')}": v.numpy() for v in listed}
    lab.arrays("old.npz", **{"base.model.count": np.int32(5)})
    load = {"type": "load", "from": "old.npz", "only": ["base.model.count"]}
    nodes = {"base": {**BASE, "path": "sm"}, "head": {"type": "Dense", "units": 1, "in": "base"}}
    stages = load, train("square(head)", freeze=["base.model.aux_w"]), predict(out="base")
    run = lab.run(spec(nodes, *stages))
    assert {n: v for n, v in run.weights("build").items() if n.startswith("base")} == expected
    close(run.predictions()["out"], X * 5)


@pytest.fixture
def tiny_application(monkeypatch):
    def make(weights="imagenet"):
        if weights == "imagenet":
            raise Exception("URL fetch failure on ADDRESS: None -- no route")
        model = keras.Sequential([keras.Input([4]), layers.Dense(2, name="fc")])
        if weights:
            model.load_weights(weights)
        return model

    monkeypatch.setattr(keras.applications, "MobileNet", make)
    return make


def application(**arguments):
    return {"type": "Import", "application": "MobileNet", "arguments": arguments, "in": "x"}


def test_an_application_without_weights_starts_as_a_declared_layer_would(lab, tiny_application):
    imported = lab.run(spec({"base": application(weights=None)})).weights("build")
    scope = {"nodes": {"fc": {"type": "Dense", "units": 2, "in": "x"}}, "output": "fc"}
    declared = lab.run(spec({"base": scope})).weights("build")
    assert (imported["base.fc.kernel"] == declared["base.fc.kernel"]).all()


def test_the_resolved_spec_finds_nested_files(lab, tiny_application):
    saved()
    (model := tiny_application(None)).save_weights("w.weights.h5")
    nodes = {"base": {"layers": [application(weights="w.weights.h5")]}, "s": {"nodes": {"m": BASE}}}
    run = lab.run(spec(nodes))
    close(run.predictions()["out"], model(X))
    [resolved] = run.path.glob("*.yaml")
    assert run_id(load_plan(resolved), 2) == run_id(lab.plan(spec(nodes)), 2)


def test_a_failed_download_says_what_to_do(lab, tiny_application):
    with pytest.raises(TfpipeError) as raised:
        lab.run(spec({"base": application()}))
    assert "cannot be downloaded" in raised.value.diagnostics[0].message


def test_the_runs_id_follows_the_file_and_the_inner_layer(lab):
    def identify(name):
        return run_id(lab.plan(spec({"base": BASE, "out": name}, predict(out="out"))), 2)

    saved()
    first = identify("base.drop")
    assert identify("base.drop") == first != identify("base.scale")
    saved()
    assert identify("base.drop") != first


@pytest.mark.parametrize(
    ("node", "stage", "message"),
    [
        ({**BASE, "path": "none.keras"}, train(), "there is no file"),
        ({**BASE, "path": "data.npz"}, train(), "not a model's file"),
        ({**BASE, "path": "."}, train(), "not a SavedModel"),
        ({**BASE, "path": "cut.keras"}, train(), "damaged"),
        ({**BASE, "signature": "s"}, train(), "only a SavedModel"),
        ({**BASE, "arguments": {"a": 1}}, train(), "only an `application`"),
        ({**application(), "application": "Resnet50"}, train(), "unknown application"),
        (application(weights=None, top=1), train(), "no argument 'top'"),
        ({**BASE, "in": "x[:, :2]"}, train(), "has the shape [n, 4]"),
        ({**BASE, "in": ["x", "x"]}, train(), "the model takes"),
        (BASE, train(freeze=["base.block_2_*"]), "matches nothing"),
        (BASE, train(freeze=["base"]), "nothing to train"),
        (BASE, predict(out="base.dorp"), "has no node 'dorp'"),
    ],
)
def test_mistakes(lab, node, stage, message):
    saved()
    (lab.folder / "cut.keras").write_bytes((lab.folder / "m.keras").read_bytes()[:500])
    assert message in lab.error(spec({"base": node}, stage)).message


def test_an_export_with_text_and_a_placeholder_is_imported_again(lab):
    nodes = {"word": {"type": "StringLookup", "vocabulary": ["a", "b"], "in": "t"}}
    graph = {"inputs": {"t": {"shape": [], "dtype": "string"}}, "nodes": nodes}
    export = {"type": "export", "outputs": {"out": "word * k"}}
    first = lab.run({"graph": {**graph, "placeholders": {"k": 2.0}}, "stages": [export]})
    [own] = first.path.rglob("saved_model.pb")
    data = {"d": {"values": {"t": ["b", "z", "a"]}}}
    graph["nodes"] = {"base": {"type": "Import", "path": str(own.parent), "in": {"t": "t", "k": 3}}}
    run = lab.run({"data": data, "graph": graph, "stages": [predict(out="base")]})
    assert run.predictions()["out"].tolist() == [6, 0, 3]
