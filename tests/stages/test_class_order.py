"""The order of the classes travels with the weights."""

import shutil

import numpy as np
import pytest
import tensorflow as tf

from tfpipe.cli import main
from tfpipe.graph.class_order import ClassOrder, stored_orders
from tfpipe.runs.artifacts.npz import read_arrays, write_arrays

LOSS = "sparse_categorical_crossentropy(y, logits / heat, from_logits=true)"
OPTIMIZER = {"type": "SGD", "learning_rate": 0.3}
TRAIN = {"type": "train", "data": "d", "loss": LOSS, "optimizer": OPTIMIZER, "steps": 30}
EVALUATE = {"type": "evaluate", "data": "d", "metrics": {"hit": "argmax(logits, axis=-1) == y"}}
LOAD = {"type": "load", "from": "first.npz"}


def spec(x, labels, *stages, classes="auto", input="y", head="logits"):
    source = {
        "values": {"x": [[value] for value in x], "label": labels},
        "inputs": {input: {"column": "label", "classes": classes}},
    }
    nodes = {
        "heat": {"type": "Variable", "value": 1.0, "trainable": False},
        "body": {"type": "Dense", "in": "x", "units": 4},
        head: {"type": "Dense", "in": "body", "units": 2},
    }
    if head != "logits":
        nodes["logits"] = head
    inputs = {"x": {"shape": [1]}, input: {"dtype": "int32"}}
    if input != "y":
        nodes["y"] = input
    return {"data": {"d": source}, "graph": {"inputs": inputs, "nodes": nodes}, "stages": stages}


def all_pos(*stages, **options):
    """The first model answers `neg` for both rows."""
    return spec([-1, -2], ["pos", "pos"], *stages, **options)


@pytest.fixture
def first(lab):
    run = lab.run(spec([-1, 1], ["neg", "pos"], TRAIN))
    shutil.copy(run.path / "train/weights.npz", "first.npz")
    return run


def test_a_copy_of_the_file_keeps_the_order_through_a_chain_of_runs(lab, first):
    assert sorted(np.load("first.npz")) == sorted(first.weights("build"))
    nudge = {**TRAIN, "steps": 1, "optimizer": {"type": "SGD", "learning_rate": 1e-6}}
    assign = {"type": "assign", "updates": [{"heat": "2.0"}]}
    confusion = {**EVALUATE, "confusion": {"labels": "y", "predictions": "logits"}}
    nudge["class_weight"] = {"labels": "y", "weights": {"neg": 2, "pos": 1}}
    second = lab.run(all_pos(LOAD, nudge, assign, confusion))
    assert second.metrics()["hit"] == 0
    assert second.stage("evaluate")["confusion"]["classes"] == ["neg", "pos"]
    assert second.stage("evaluate")["confusion"]["matrix"] == [[0, 0], [2, 0]]
    for stage in ("load", "assign"):
        third = lab.run(all_pos({**LOAD, "from": str(second.path / stage)}, EVALUATE))
        assert third.metrics()["hit"] == 0


def test_the_order_passes_through_a_reused_stage(lab, first):
    assign = {"type": "assign", "updates": [{"heat": "2.0"}]}
    again = lab.run(spec([-1, 1], ["neg", "pos"], TRAIN, assign), out=first.path)
    assert again.stage("train")["status"] == "reused"
    order = ClassOrder(("neg", "pos"), ("logits.bias", "logits.kernel"))
    assert stored_orders(again.path / "assign/weights.npz") == {"y": order}


def test_an_export_names_its_answer_with_no_labels_in_the_data(lab, first):
    export = {"type": "export", "outputs": {"answer": "classes(y)[argmax(logits, axis=-1)]"}}
    run = lab.run({**all_pos(LOAD, export), "data": {}})
    serve = tf.saved_model.load(run.path / "export/saved_model").signatures["serving_default"]
    assert serve(x=tf.constant([[1.0], [-1.0]]))["answer"].numpy().tolist() == [b"pos", b"neg"]


def test_the_order_counts_only_where_the_head_is_loaded(lab, first):
    def kept(load, **options):
        return lab.plan(all_pos({**LOAD, **load}, EVALUATE, **options)).loaded_classes

    order = ("neg", "pos")
    assert kept({"exclude": ["body"]}) == kept({"only": ["logits.kernel"]}) == {"y": order}
    assert kept({"rename": {"logits": "top"}}, head="top") == {"y": order}
    assert kept({"rename": {"y": "kind"}}, input="kind") == {"kind": order}
    assert kept({"exclude": ["logits"]}) == kept({"only": ["body"]}) == kept({}, head="top") == {}
    renamed = all_pos({**LOAD, "rename": {"y": "kind"}}, EVALUATE, input="kind")
    assert lab.run(renamed).metrics()["hit"] == 0
    [warning] = lab.plan(all_pos(LOAD, EVALUATE, input="kind")).warnings
    assert "rename: {y: kind}" in warning.hint


def test_a_new_label_needs_a_new_head(lab, first):
    error = lab.error(spec([-1, 1], ["cat", "pos"], LOAD, EVALUATE))
    assert "'cat' is not one of the loaded weights' classes" in error.message
    assert "`exclude`" in error.hint
    run = lab.run(spec([-1, 1], ["cat", "pos"], {**LOAD, "exclude": ["logits"]}, TRAIN))
    assert stored_orders(run.path / "load/weights.npz") == {}
    assert stored_orders(run.path / "train/weights.npz")["y"].classes == ("cat", "pos")


def test_a_list_wins_with_a_warning_if_it_contradicts(lab, first):
    swapped = all_pos(LOAD, EVALUATE, classes=["pos", "neg"])
    [warning] = lab.plan(swapped).warnings
    assert "were trained with ['neg', 'pos']" in warning.message
    assert lab.run(swapped).metrics()["hit"] == 1
    assert not lab.plan(all_pos(LOAD, EVALUATE, classes=["neg", "pos", "other"])).warnings


def test_two_loads_must_agree_and_a_train_before_a_load_follows_it(lab, first):
    arrays, head = read_arrays("first.npz"), ("logits.kernel",)
    write_arrays(lab.folder / "other.npz", arrays, {"y": ClassOrder(("pos", "neg"), head)})
    other = {"name": "other", "type": "load", "from": "other.npz"}
    assert "an earlier load stage" in lab.error(all_pos(LOAD, other, EVALUATE)).message

    out, fit = lab.folder / "out", {**EVALUATE, "name": "fit"}
    for load, order in ((LOAD, ("neg", "pos")), (other, ("pos", "neg"))):
        run = lab.run(all_pos(TRAIN, fit, load), out=out)
        assert run.stage("train")["status"] == "ran"
        assert stored_orders(out / "train/weights.npz")["y"].classes == order
        assert run.metrics("fit")["hit"] == 1


def test_an_embedding_keeps_the_order_of_its_input(lab):
    text = """
        data: {d: {values: {c: LABELS, t: [1, 2]}, inputs: {c: {column: c, classes: auto}}}}
        graph:
          inputs: {c: {dtype: int32}, t: {}}
          nodes:
            e: {type: Embedding, in: c, input_dim: 2, output_dim: 1}
            out: {type: Dense, in: e, units: 1}
        stages: STAGES
    """
    train = '[{type: train, data: d, loss: "square(out[:, 0] - t)", optimizer: SGD, steps: 1}]'
    run = lab.run(text.replace("LABELS", "[a, b]").replace("STAGES", train))
    use = f"[{{type: load, from: {run.path}/train, only: [e]}}, "
    use += "{type: predict, data: d, outputs: [e]}]"
    found = lab.run(text.replace("LABELS", "[b, b]").replace("STAGES", use)).predictions()["e"]
    np.testing.assert_array_equal(found, run.weights()["e.embeddings"][[1, 1]])


def test_weights_with_no_order_load_and_verify_as_before(lab, monkeypatch):
    with monkeypatch.context() as released:
        released.setattr("tfpipe.runs.artifacts.npz.store_orders", lambda archive, orders: None)
        old = lab.run(spec([-1, 1], ["neg", "pos"], TRAIN, EVALUATE))
    assert main(["verify", str(old.path)]) == 0
    assert lab.run(all_pos({**LOAD, "from": str(old.path / "train")}, EVALUATE)).metrics()["hit"]


def test_verify_finds_an_order_that_was_dropped(lab, first):
    write_arrays(first.path / "train/weights.npz", first.weights())
    assert main(["verify", str(first.path)]) == 1


def test_many_classes_fit_and_damage_is_an_error(lab):
    path, labels = lab.folder / "first.npz", tuple(f"product {n} é" for n in range(50_000))
    orders = {"y": ClassOrder(labels, ("logits.bias",))}
    write_arrays(path, {"logits.bias": np.ones(2)}, orders)
    assert stored_orders(path) == orders
    assert np.load(path)["logits.bias"].tolist() == [1, 1]
    path.write_bytes(path.read_bytes().replace(b'"classes"', b'"clashes"'))
    assert "is damaged" in lab.error(all_pos(LOAD, EVALUATE)).message
