import json

import numpy as np
import pytest
import tensorflow as tf

SPEC = """
    data: {d: {path: data.npz}}
    graph:
      inputs: {x: {shape: [4]}, gain: {}, y: {dtype: int32}}
      placeholders: {temperature: 1.0}
      nodes:
        encoder:
          in: x * gain[:, null]
          layers:
            - {name: fc, type: Dense, units: 6}
            - {type: BatchNormalization, momentum: 0.5}
            - {type: Dropout, rate: 0.5}
        logits: {type: Dense, in: encoder, units: 3}
        probs: softmax(logits / temperature)
        label: argmax(logits, axis=-1)
        loss: sparse_categorical_crossentropy(y, logits, from_logits=true)
    stages:
      - {type: train, data: d, loss: loss, optimizer: Adam, steps: 5}
      - {type: predict, data: d, outputs: [probs, label], feed: {temperature: 0.5}}
      - {type: export, outputs: [probs, label], constants: {temperature: 0.5, gain: 2},
         formats: [saved_model, graph_def]}
"""

PLAIN_TENSORFLOW = """
import json, sys
import numpy as np, tensorflow as tf

folder, x = sys.argv[1], np.load("data.npz")["x"]
serve = tf.saved_model.load(f"{folder}/saved_model").signatures["serving_default"]
graph = tf.compat.v1.GraphDef.FromString(open(f"{folder}/model.pb", "rb").read())
tf.compat.v1.disable_eager_execution()
tf.compat.v1.import_graph_def(graph, name="")
results = []
for size in (1, 7):
    found = tf.compat.v1.Session().run({"probs": "probs:0", "label": "label:0"}, {"x:0": x[:size]})
    results.append({name: value.tolist() for name, value in found.items()})
with tf.__internal__.eager_context.eager_mode():
    for size in (1, 7):
        found = serve(x=tf.constant(x[:size]))
        results.append({name: value.numpy().tolist() for name, value in found.items()})
assert "tfpipe" not in sys.modules
print(json.dumps(results))
"""


@pytest.fixture
def spec(lab):
    random = np.random.default_rng(0)
    x = random.normal(size=(7, 4)).astype("float32")
    lab.arrays(x=x, gain=np.full(7, 2.0), y=random.integers(3, size=7))
    return SPEC


def nodes(run):
    return tf.compat.v1.GraphDef.FromString((run.path / "export/model.pb").read_bytes()).node


def serving(run):
    return tf.saved_model.load(str(run.path / "export/saved_model")).signatures["serving_default"]


def test_both_files_return_what_predict_returns_in_a_process_without_tfpipe(lab, spec):
    run = lab.run(spec)
    process = lab.python("-c", PLAIN_TENSORFLOW, run.path / "export")
    assert process.returncode == 0, process.stderr

    for result, size in zip(json.loads(process.stdout), (1, 7, 1, 7), strict=True):
        np.testing.assert_allclose(result["probs"], run.predictions()["probs"][:size], atol=1e-6)
        assert result["label"] == run.predictions()["label"][:size].tolist()


def test_it_holds_only_what_its_outputs_need_under_their_scopes(lab, spec):
    graph = nodes(lab.run(spec))
    assert [node.name for node in graph if node.op == "Placeholder"] == ["x"]
    assert not [n.op for n in graph if "Random" in n.op or "Variable" in n.op or "Entropy" in n.op]
    assert any(node.name.startswith("encoder/fc/") for node in graph if node.op == "MatMul")


def test_a_placeholder_that_is_not_named_stays_an_input(lab, spec):
    run = lab.run(spec, {"stages.export.constants.temperature": None})
    found = serving(run)(x=np.load("data.npz")["x"], temperature=tf.constant(0.5))
    np.testing.assert_allclose(found["probs"], run.predictions()["probs"], atol=1e-6)


def test_dropout_that_is_kept_on_purpose_draws_anew_on_each_call(lab, spec):
    serve = serving(lab.run(spec, {"graph.nodes.encoder.training": True}))
    x = np.load("data.npz")["x"]
    assert not np.array_equal(serve(x=x)["probs"], serve(x=x)["probs"])


def test_an_input_s_name_is_checked_before_any_stage_runs(lab):
    graph = {"inputs": {"_x": {}}, "nodes": {"twice": "2 * _x"}}
    given = {"graph": graph, "stages": [{"type": "export", "outputs": ["twice"]}]}
    assert "'_x' cannot be the name" in lab.error(given).message
