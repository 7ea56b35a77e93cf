"""`lora`: its adapters, what it freezes, and the merged export."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfpipe.backend.layers.lora import LoraAdapter, kernel_of
from tfpipe.errors import RunError
from tfpipe.spec.types import Lora

RATE = 0.1
DENSE = [
    {"type": "Dense", "units": 5, "activation": "tanh", "name": "fc", "bias_initializer": "ones"},
    {"type": "BatchNormalization", "name": "norm"},
    {"type": "Dropout", "rate": 0.5},
    {"type": "Dense", "units": 3, "name": "out"},
]


def train(**keys):
    optimizer = {"type": "SGD", "learning_rate": RATE}
    stage = {"type": "train", "data": "rows", "loss": "mean(square(head - y))", "steps": 3}
    return stage | {"optimizer": optimizer, "batch_size": 8, **keys}


def export(*formats):
    return {"type": "export", "outputs": ["head"], "formats": list(formats or ["saved_model"])}


def spec(lab, net, *stages, shape=(4,), nodes=(), **sections):
    random = np.random.default_rng(0)
    x, y = (random.normal(size=(8, *each)).astype("float32") for each in (shape, (2,)))
    lab.arrays(x=x, y=y)
    own = {
        "net": net,
        "flat": {"type": "Flatten", "in": "net"},
        "head": {"type": "Dense", "units": 2, "in": "flat"},
    }
    inputs = {"x": {"shape": list(shape)}, "y": {"shape": [2]}}
    return {
        "data": {"rows": {"path": "data.npz"}},
        "graph": {"inputs": inputs, "nodes": own | dict(nodes)},
        "stages": list(stages),
        **sections,
    }


def chain(layers=DENSE, **lora):
    return {"in": "x", "layers": layers, "lora": {"rank": 2, **lora}}


def adapted(weights):
    return {name.removesuffix(".lora_a") for name in weights if name.endswith(".lora_a")}


def predict(name="predict"):
    return {"type": "predict", "name": name, "data": "rows", "outputs": ["head"]}


def test_two_steps_and_the_merged_export_match_numpy(lab):
    net = chain(DENSE[:1], alpha=6)
    stages = train(steps=2, freeze=["head"]), export("saved_model", "graph_def", "tflite", "onnx")
    run = lab.run(spec(lab, net, *stages))
    start, (x, y) = run.weights("build"), np.load("data.npz").values()
    kernel, bias, a, b = (start[f"net.fc.{n}"] for n in ("kernel", "bias", "lora_a", "lora_b"))
    head = start["head.kernel"]
    assert a.shape == (4, 2) and a.all() and not b.any()
    for _ in range(2):  # `a` has no gradient while `b` is zero
        hidden = np.tanh(x @ (kernel + 3 * a @ b) + bias)
        of_update = 3 * x.T @ (2 * (hidden @ head - y) / y.size @ head.T * (1 - hidden**2))
        a, b = a - RATE * of_update @ b.T, b - RATE * a.T @ of_update
    assert run.moved() == {"net.fc.lora_a", "net.fc.lora_b"}
    np.testing.assert_allclose(run.weights()["net.fc.lora_a"], a, atol=1e-6)
    np.testing.assert_allclose(run.weights()["net.fc.lora_b"], b, atol=1e-6)

    files = [file for file in (run.path / "export").rglob("*") if file.is_file()]
    models = [file for file in files if file.suffix in (".pb", ".tflite", ".onnx")]
    assert len(models) >= 4
    assert not any(b"lora" in file.read_bytes().lower() for file in models)
    [saved] = (file.parent for file in files if file.name == "saved_model.pb")
    served = tf.saved_model.load(str(saved)).signatures["serving_default"]
    wanted = np.tanh(x @ (kernel + 3 * a @ b) + bias) @ head
    np.testing.assert_allclose(served(x=x)["head"], wanted, atol=1e-5)
    graph = tf.compat.v1.GraphDef.FromString((run.path / "export/model.pb").read_bytes())
    assert [node.op for node in graph.node].count("MatMul") == 2


def test_a_wrong_merge_fails_the_proof(lab, monkeypatch):
    def without_the_scale(self):
        return self.kernel.value + self.a.value @ self.b.value

    monkeypatch.setattr(LoraAdapter, "merged_kernel", without_the_scale)
    with pytest.raises(RunError, match="differs from the original in 'head'"):
        lab.run(spec(lab, chain(alpha=4), train(), export()), out=lab.folder / "out")
    assert not list(lab.folder.rglob("saved_model.pb"))


def test_the_model_starts_unchanged_and_its_own_variables_are_frozen(lab):
    run = lab.run(spec(lab, chain(), predict(), train()))
    plain = lab.run(spec(lab, {"in": "x", "layers": DENSE}, predict()))
    assert run.predictions()["head"].tobytes() == plain.predictions()["head"].tobytes()
    adapters = {f"net.{layer}.lora_{part}" for layer in ("fc", "out") for part in "ab"}
    assert run.moved() == adapters | {"head.kernel", "head.bias"}
    assert run.stage("train")["frozen"] == sorted(set(plain.weights("build")) - run.moved())
    described = json.loads((run.path / "train/.stage.json").read_text())["description"]
    assert described["trained"]["scopes"] == ["head", "net.**.lora_*"]
    assert [(each["scopes"], each["reason"]) for each in described["frozen"]] == [
        (["net"], "lora: net")
    ]


def test_an_adapter_follows_its_name_and_the_seed_alone(lab):
    def first(net, **sections):
        return (
            lab.run(spec(lab, net, predict(), **sections))
            .weights("build")["net.out.lora_a"]
            .tobytes()
        )

    assert first(chain()) == first(chain() | {"lora": {"rank": 2, "layers": ["out"]}})
    assert first(chain()) != first(chain(), seed=5)


def test_attention_in_an_import_with_reuse_and_mixed_precision(lab):
    x = keras.Input((3, 4))
    hidden = keras.layers.Dense(4, name="fc")(x)
    keras.Model(x, keras.layers.MultiHeadAttention(2, 2, name="look")(hidden, x)).save("m.keras")
    net = {"type": "Import", "path": "m.keras", "in": "x", "lora": {"rank": 2}}
    nodes = {
        "twin": {"reuse": "net", "in": "x + 1"},
        "flat": {"type": "Flatten", "in": "net + twin"},
    }
    runtime = {"precision": "mixed_float16"}
    stages = train(steps=16), export()  # the first steps overflow, and lower the loss scale
    run = lab.run(spec(lab, net, *stages, shape=(3, 4), nodes=nodes, runtime=runtime))
    attention = "net.look"
    assert adapted(run.weights()) == {f"{attention}.query", f"{attention}.value"}
    assert run.weights()[f"{attention}.query.lora_b"].shape == (2, 2, 2)
    assert {name.rpartition(".")[2] for name in run.moved() if "net" in name} == {
        "lora_a",
        "lora_b",
    }


def test_a_frozen_scope_is_cached_and_then_unfrozen_and_loaded(lab):
    penalty = "mean(square(head - y)) + sum(square(net.out.lora_a))"
    frozen = train(name="head", freeze=["net"], steps=20)
    run = lab.run(spec(lab, chain(), frozen, train(only=["net.out"], loss=penalty), predict()))
    assert run.moved("head") == {"head.kernel", "head.bias"}
    assert '"flat"' in (run.path / "head/.stage.json").read_text().partition('"cache"')[2][:200]
    assert run.moved("train", "head") == {"net.out.lora_a", "net.out.lora_b"}
    load = {"type": "load", "from": str(run.path / "train/weights.npz")}
    again = lab.run(spec(lab, chain(), load, predict()))
    assert again.predictions()["head"].tobytes() == run.predictions()["head"].tobytes()


def test_the_nearest_lora_holds_and_settings_count_in_the_run_id(lab):
    def scope(alpha):
        inner = chain() | {"lora": {"rank": 1, "layers": ["net.inner.fc"], "alpha": alpha}}
        nodes = {"inner": inner, "last": {"type": "Dense", "units": 3, "in": "inner"}}
        return {"nodes": nodes, "output": "last", "lora": {"rank": 3}}

    one, other = (lab.run(spec(lab, scope(a), train()), out=lab.folder / "out") for a in (1, 2))
    ranks = {name: len(value) for name, value in other.weights().items() if "lora_b" in name}
    assert ranks == {"net.inner.fc.lora_b": 1, "net.last.lora_b": 3}
    assert ranks.keys() < other.moved()
    assert one.stage("train")["weights_sha256"] != other.stage("train")["weights_sha256"]


@pytest.mark.parametrize(
    ("lora", "marked", "message"),
    [
        ({"rank": 0}, "0", "rank"),
        ({"rank": 2, "layers": ["norm"]}, "norm", "matches no dense layer"),
        ({"rank": 2, "layers": ["head"]}, "head", "matches no dense layer"),
        ({"rank": 2, "layers": ["a b"]}, "a b", "is not a selector"),
    ],
)
def test_mistakes(lab, lora, marked, message):
    error = lab.error(spec(lab, chain() | {"lora": lora}, train()))
    assert message in error.message
    assert lab.marked(error) == marked


def test_a_scope_with_nothing_to_adapt_or_to_train(lab):
    assert lab.marked(lab.error(spec(lab, chain(DENSE[1:3]), train()))) == "lora"
    assert "nothing to train" in lab.error(spec(lab, chain(), train(only=["net.fc.bias"]))).message
    with pytest.warns(UserWarning, match="'net.fc.bias' will not train"):
        run = lab.run(spec(lab, chain(), train(only=["net.fc.bias", "head"])))
    assert run.moved() == {"head.kernel", "head.bias"}


L = keras.layers


@pytest.mark.parametrize(
    ("make", "shape", "factors"),
    [
        (lambda: L.Dense(5, "softmax"), (3, 4), True),
        (lambda: L.EinsumDense("abc,cde->abde", (None, 3, 5), bias_axes="de"), (3, 4), True),
        (lambda: L.EinsumDense("abcd,cde->abe", (None, 5), "relu"), (3, 4, 6), True),
        (lambda: L.EinsumDense("...c,cd->...d", (5,)), (3, 4), True),
        (lambda: L.EinsumDense("abc,bcd->abd", (3, 5)), (3, 4), True),
        (lambda: L.Conv2D(5, 3, 2, "same", activation="relu"), (6, 6, 4), True),
        (lambda: L.Conv1D(5, 3, dilation_rate=2), (6, 4), True),
        (lambda: L.Embedding(7, 5), (3,), True),
        (lambda: L.Conv1D(5, 3, padding="causal"), (6, 4), False),
        (lambda: L.Conv2DTranspose(5, 3), (6, 6, 4), False),
        (lambda: L.DepthwiseConv2D(3), (6, 6, 4), False),
        (lambda: L.SeparableConv2D(5, 3), (6, 6, 4), False),
    ],
)
def test_each_layer_computes_as_keras_does_with_the_updated_kernel(make, shape, factors):
    layer, plain, random = make(), make(), np.random.default_rng(0)
    x = tf.constant(random.uniform(0, 7, (2, *shape)), "float32")
    layer(x), plain(x), plain.set_weights(layer.get_weights())
    kernel = kernel_of(layer)
    adapter = LoraAdapter(layer, kernel, Lora(rank=2, alpha=1.0, layers=(), at=None))
    a, b = (random.normal(size=each.shape).astype("float32") for each in (adapter.a, adapter.b))
    adapter.a.assign(a), adapter.b.assign(b)
    if getattr(layer, "equation", "") == "abc,bcd->abd":
        update = a @ b.transpose(1, 0, 2)
    elif isinstance(layer, L.Conv2DTranspose):
        update = np.moveaxis(np.tensordot(a, b, 1), 0, -1)
    else:
        update = np.tensordot(a, b, 1)
    kernel_of(plain).assign_add(update / 2)
    np.testing.assert_allclose(layer(x), plain(x), atol=1e-4)
    with adapter.merged():
        np.testing.assert_allclose(layer(x), plain(x), atol=1e-4)

    @tf.function(autograph=False)
    def gradients():
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(watched := [adapter.a.value, adapter.b.value])
            result = layer(x)
        return tape.gradient(result, watched)

    traced = gradients.get_concrete_function()
    ops = traced.graph.get_operations()
    needed = tf.compat.v1.graph_util.extract_sub_graph(
        traced.graph.as_graph_def(), [each.op.name for each in traced.outputs]
    )
    backward = {node.name for node in needed.node if node.name.startswith("gradient")}
    shapes = [each.shape for op in ops if op.name in backward for each in op.outputs]
    assert any(each == kernel.shape for each in shapes) != factors
