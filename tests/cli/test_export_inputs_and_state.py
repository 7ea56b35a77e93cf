"""Graphs that are cut at a tensor, keep state, read records, or miss the proof."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfpipe.backend.graphdef import passes
from tfpipe.cli import main

v1 = tf.compat.v1
X = np.arange(6, dtype="float32").reshape(2, 3) / 5


@pytest.fixture
def export(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def call(line, status=0):
        capsys.readouterr()
        got = main(["export", *line.split(), "--out", "out", "--json"])
        found = json.loads(capsys.readouterr().out)
        assert got == status, json.dumps(found)
        found["said"] = " ".join(f"{d['message']} {d['hint']}" for d in found["diagnostics"])
        return found

    return call


def serve(**feeds):
    signature = tf.saved_model.load("out/saved_model").signatures["serving_default"]
    found = signature(**{name: tf.constant(value) for name, value in feeds.items()})
    return {name: value.numpy() for name, value in found.items()}


def save(build):
    """`build` returns the signature's inputs and its output `y`."""
    with tf.Graph().as_default(), v1.Session() as session:
        inputs, y = build()
        session.run(v1.global_variables_initializer())
        init = v1.tables_initializer()
        v1.saved_model.simple_save(session, "model", inputs, {"y": y}, legacy_init_op=init)


def placeholder():
    return v1.placeholder(tf.float32, [2, 3], "x")


def spoil(model):
    graph = model.copy_of_graph()
    for node in graph.node:
        node.op = "Tan" if node.op == "Sin" else node.op
    return model.with_graph(graph)


def in_a_row(found, x, output, calls=3):
    state, results = dict(np.load(found["initial_state"])), []
    for _ in range(calls):
        result = serve(x=x, **state)
        state = {before: result[after] for before, after in found["state"].items()}
        results.append(result[output])
    return results


def test_a_graph_is_cut_at_an_iterator_s_results(export):
    def build():
        rows = tf.data.Dataset.from_tensor_slices((X, X, [0, 1])).batch(2)
        a, b, _ = v1.data.make_one_shot_iterator(rows).get_next("next")
        return {"unused": placeholder()}, a - 2 * b

    save(build)
    assert "--input next next:1" in export("model --output y", 2)["said"]
    assert "no tensor 'next:3'" in export("model --output y --input next:3", 2)["said"]
    found = export("model --output y --input next next:1 next:2")
    assert "do not depend on 'next:2'" in found["said"]
    np.testing.assert_allclose(serve(next=X, next_1=X + 1)["y"], X - 2 * (X + 1))


def test_a_keras_model_is_cut_at_a_layer(export):
    layers = [keras.layers.Dense(3, name="first"), keras.layers.Dense(2, name="last")]
    keras.Sequential([keras.Input([5]), *layers]).save("m.keras")
    assert export("m.keras --output last --input first")["inputs"] == ["first"]
    np.testing.assert_allclose(serve(first=X)["last"], X @ layers[1].get_weights()[0], atol=1e-6)


def parsing():
    records = v1.placeholder(tf.string, [None], "records")
    parsed = tf.io.parse_example(records, {"x": tf.io.FixedLenFeature([3], tf.float32)})
    return {"x": parsed["x"]}, parsed["x"] + 1


def test_records_are_parsed_for_a_signature_or_fed_whole(export):
    save(parsing)
    feature = tf.train.Feature(float_list={"value": [1, 2, 0]})  # it ends in zero bytes
    record = tf.train.Example(features={"feature": {"x": feature}}).SerializeToString()
    with tf.io.TFRecordWriter("rows", "GZIP") as writer:
        for _ in range(5):
            writer.write(record)
    found = export("model --output y --sample rows")
    assert (found["inputs"], found["batch_sizes"]) == (["x"], [5, 1])
    np.testing.assert_allclose(serve(x=X)["y"], X + 1)
    assert export("model --output y --input records --sample rows")["batch_sizes"] == [5, 1]
    assert serve(records=[record])["y"].tolist() == [[2, 3, 1]]


@pytest.mark.parametrize("resource", [False, True])
@pytest.mark.parametrize("waits", [False, True])
def test_an_assign_is_state(export, resource, waits):
    def build():
        x, total = placeholder(), v1.Variable(X * 0 + 1, name="total", use_resource=resource)
        new = total + x
        update = total.assign(new)
        with tf.control_dependencies([update] if waits else []):
            return {"x": x}, new * 2

    save(build)
    assert "keeps state between calls in 'total'" in export("model --output y")["said"]
    found = export("model --output y --state explicit --format saved_model onnx")
    assert found["state"] == {"state_total": "next_state_total"}
    np.testing.assert_allclose(in_a_row(found, X, "y"), [2 + 2 * n * X for n in (1, 2, 3)], 1e-6)


def test_a_write_that_is_switched_off_is_no_state(export):
    def build():
        x, training = placeholder(), v1.placeholder(tf.bool, [], "training")
        mean = v1.Variable(X, name="mean", use_resource=True)
        return {"x": x}, x - tf.cond(~training, mean.read_value, lambda: mean.assign_add(x) + 0)

    save(build)
    assert not export("model --output y --constant training=false")["diagnostics"]
    assert (
        "inside a loop or a conditional" in export("model --output y --state explicit", 2)["said"]
    )


@pytest.mark.parametrize("source", ["m.keras", "model"])
def test_a_stateful_lstm_goes_on_from_call_to_call(export, source):
    lstm = keras.layers.LSTM(2, stateful=True, name="y")
    model = keras.Sequential([keras.Input(batch_shape=[1, 2, 3], name="x"), lstm])
    if source == "model":
        module = tf.Module()
        module.held = [variable.value for variable in (*model.weights, *lstm.states)]
        call = tf.function(lambda x: {"y": model(x)}, autograph=False)
        signature = call.get_concrete_function(tf.TensorSpec([1, 2, 3]))
        tf.saved_model.save(module, source, signature)
    else:
        model.save(source)
    assert "keeps state" in export(f"{source} --output y")["said"]
    found = export(f"{source} --output y --state explicit")
    wanted = [model(X[None]).numpy() for _ in range(3)]
    np.testing.assert_allclose(in_a_row(found, X[None], "y"), wanted, atol=1e-6)


def test_a_table_that_a_function_creates_is_filled(export):
    def build():
        types = {"key_dtype": tf.string, "value_dtype": tf.int32}
        table = tf.function(lambda: tf.raw_ops.HashTableV2(shared_name="words", **types))()
        fill = tf.raw_ops.LookupTableImportV2(table_handle=table, keys=["a"], values=[7])
        v1.add_to_collection(v1.GraphKeys.TABLE_INITIALIZERS, fill)
        x = v1.placeholder(tf.string, [None])
        return {"x": x}, tf.raw_ops.LookupTableFindV2(table_handle=table, keys=x, default_value=-1)

    save(build)
    export("model --output y")
    assert serve(x=["a", "b"])["y"].tolist() == [7, -1]


def test_an_update_of_a_frozen_variable_is_repaired(export):
    with tf.Graph().as_default() as graph:
        mean = v1.Variable(X, name="mean", use_resource=False)
        off, on = tf.raw_ops.RefSwitch(
            data=graph.get_tensor_by_name(mean.name), pred=v1.placeholder(tf.bool, [], "on")
        )
        merged, _ = tf.raw_ops.Merge(inputs=[off, tf.raw_ops.AssignSub(ref=on, value=X)])
        tf.add(placeholder(), merged, "y")
    frozen = graph.as_graph_def()
    node = next(node for node in frozen.node if node.name == "mean")
    node.op = "Const"
    for key in set(node.attr) - {"dtype"}:
        del node.attr[key]
    node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(X))
    Path("m.pb").write_bytes(frozen.SerializeToString())
    export("m.pb --output y --constant on=false")
    np.testing.assert_allclose(serve(x=X)["y"], 2 * X)


@pytest.mark.parametrize(("quantized", "format"), [(False, "onnx"), (True, "saved_model")])
def test_a_missed_proof_names_the_first_node_that_differs(export, monkeypatch, quantized, format):
    def build():
        x = placeholder()
        y = tf.exp(tf.sin(tf.square(x) / 4, "culprit")) + tf.cos(x)
        return {"x": x}, tf.quantization.fake_quant_with_min_max_args(
            y, 0, 3, 16
        ) if quantized else y

    save(build)
    monkeypatch.setattr(passes, "PASSES", (*passes.PASSES, spoil))
    said = export(f"model --output y --format {format}", 1)["said"]
    assert "the first node that differs is 'culprit' (Sin)" in said
    assert ("--tolerance" in said) == quantized


def test_an_export_stage_warns_of_state(export, capsys):
    Path("running_total.py").write_text(
        "import keras\n"
        "@keras.saving.register_keras_serializable('state_test')\n"
        "class Total(keras.layers.Layer):\n"
        "    def build(self, shape):\n"
        "        self.total = self.add_weight((), 'zeros', name='total', trainable=False)\n"
        "    def call(self, x):\n"
        "        y = x + self.total\n"
        "        self.total.assign(keras.ops.sum(y))\n"
        "        return y\n"
    )
    Path("s.yaml").write_text(
        "version: 1\n"
        "plugins: [running_total.py]\n"
        "graph: {inputs: {x: {shape: [2]}}, nodes: {y: {in: x, type: Total}}}\n"
        "stages: [{type: export, outputs: [y]}]\n"
    )
    status = main(["run", "s.yaml", "--out", "run"])
    said = "".join(capsys.readouterr())
    assert status == 0, said
    assert "warning" in said
    assert "keeps state between calls" in said


def test_state_that_is_wrong_only_later_fails_the_proof(export, monkeypatch):
    def build():
        x, total = placeholder(), v1.Variable(X * 0, name="total", use_resource=True)
        with tf.control_dependencies([total.assign(new := tf.sin(total) + x)]):
            return {"x": x}, new * 2

    save(build)
    export("model --output y --state explicit --format tflite")
    monkeypatch.setattr(passes, "PASSES", (*passes.PASSES, spoil))  # equal at 0, the first state
    assert "differs from the original" in export("model --output y --state explicit", 1)["said"]
