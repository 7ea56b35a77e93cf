import keras
import numpy as np
import pytest
import tensorflow as tf

from tfpipe.backend.layers import statistics

TRAIN = """age,size,code,town,note,kind
20,1,7,Rome,the cat sat,cat
,2,7,Oslo,"The dog, the bone",dog
30,4,9,Rome,a cat,cat
70,8,3,Lima,dog,dog
"""
TEST = """age,size,code,town,note,kind
1000,100,5,Paris,the zebra,dog
?,3,7,Rome,cat,cat
"""

SPEC = """
    data:
      d:
        files: {train: train.csv, test: test.csv}
        inputs: {y: {column: kind, classes: auto}}
    graph:
      inputs:
        age: {}
        size: {}
        code: {dtype: int64}
        town: {dtype: string}
        note: {dtype: string}
        y: {dtype: int32}
      nodes:
        years: {in: age, layers: [{name: fill, type: Impute}, {name: scale, type: Normalization}]}
        bins: {type: Discretization, in: size, num_bins: 2}
        codes: {type: IntegerLookup, in: code, output_mode: one_hot}
        place:
          in: town
          layers: [{name: ids, type: StringLookup}, {name: table, type: Embedding, output_dim: 2}]
        words: {type: TextVectorization, in: note, output_mode: tf_idf}
        joined: {type: Concatenate, in: ["years[:, null]", "bins[:, null]", codes, place, words]}
        logits: {type: Dense, in: joined, units: 2}
        name: classes(y)[argmax(logits, axis=-1)]
        loss: sparse_categorical_crossentropy(y, logits, from_logits=true)
    stages:
      - {name: first, type: evaluate, data: d.test, metrics: [loss]}
      - {type: train, data: d.train, loss: loss, optimizer: Adam, steps: 2}
      - {type: predict, data: d.test, outputs: [years, place.ids, words, logits, name]}
"""


@pytest.fixture
def spec(lab):
    (lab.folder / "train.csv").write_text(TRAIN)
    (lab.folder / "test.csv").write_text(TEST)
    return SPEC


def test_layers_learn_from_the_training_rows_alone_and_their_state_is_saved(lab, spec):
    run = lab.run(spec)
    weights, found = run.weights(), run.predictions()

    ages = np.array([20, 30, 30, 70])
    assert weights["years.fill.median"] == 30
    np.testing.assert_allclose(found["years"], ([1000, 30] - ages.mean()) / ages.std(), rtol=1e-6)
    assert weights["place.ids.vocabulary"].tolist() == ["[UNK]", "Rome", "Oslo", "Lima"]
    assert weights["place.table.embeddings"].shape == (4, 2)
    assert found["place.ids"].tolist() == [0, 1]
    assert weights["codes.vocabulary"].tolist() == [-1, 7, 9, 3]

    bins, words = (
        keras.layers.Discretization(num_bins=2),
        keras.layers.TextVectorization(output_mode="tf_idf"),
    )
    bins.adapt(np.array([1, 2, 4, 8]))
    words.adapt(["the cat sat", "The dog, the bone", "a cat", "dog"])
    assert weights["bins.bin_boundaries"].tolist() == bins.bin_boundaries
    np.testing.assert_allclose(found["words"], words(["the zebra", "cat"]), rtol=1e-6)


def test_the_export_takes_raw_values_and_returns_class_names(lab, spec):
    run = lab.run(spec + "      - {type: export, outputs: [logits, name]}")
    serve = tf.saved_model.load(str(run.path / "export/saved_model")).signatures["serving_default"]
    found = serve(
        age=tf.constant([1000, np.nan]),
        size=tf.constant([100.0, 3]),
        code=tf.constant([5, 7], tf.int64),
        town=tf.constant(["Paris", "Rome"]),
        note=tf.constant(["the zebra", "cat"]),
    )
    logits = run.predictions()["logits"]
    np.testing.assert_allclose(found["logits"], logits, rtol=1e-5)
    assert found["name"].numpy().tolist() == [[b"cat", b"dog"][i] for i in logits.argmax(-1)]


def test_state_that_is_given_is_not_adapted_again(lab, spec):
    changes = {
        "graph.nodes.place.layers.ids.vocabulary": ["Paris"],
        "graph.nodes.years.layers.fill.value": -1,
        "graph.nodes.years.layers.scale": {"mean": 0, "variance": 4},
    }
    found = lab.run(spec, changes).predictions()
    assert (found["place.ids"].tolist(), found["years"].tolist()) == ([1, 0], [500, -0.5])


def test_a_load_brings_its_vocabulary_with_its_embedding(lab, spec):
    first = lab.run(spec)
    (lab.folder / "train.csv").write_text(TRAIN.replace("Rome", "Bern").replace("70", "9"))
    load = f"    stages:\n      - {{type: load, from: {first.path}/train/weights.npz}}\n"
    for changes in ({"stages.train.skip": True}, {"stages.train.optimizer.learning_rate": 0}):
        again = lab.run(spec.replace("    stages:\n", load), changes)
        np.testing.assert_array_equal(again.predictions()["logits"], first.predictions()["logits"])


def test_a_reused_layer_learns_from_each_of_its_inputs(lab, spec):
    changes = {
        "graph.nodes.again": {"reuse": "place", "in": "note"},
        "stages.train.metrics": ["again"],
    }
    assert {"Rome", "a cat"} <= set(lab.run(spec, changes).weights()["place.ids.vocabulary"])


def test_a_missing_number_that_gets_past_impute_names_file_row_and_column(lab, spec):
    lab.run(spec, {"stages.train.metrics": ["isnan(age)"]})
    message = lab.error(spec, {"stages.train.metrics": ["age"]}).message
    assert all(word in message for word in ("missing", ".csv", "row 3", "age"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"graph.nodes.place.layers.table.in": "code"}, "Embedding needs `input_dim`"),
        (
            {
                "stages.predict.outputs": ["more"],
                "graph.nodes.more": {"type": "Normalization", "in": "size"},
            },
            "no train stage uses it",
        ),
        (
            {
                "graph.nodes.more": {
                    "type": "Pipeline",
                    "in": "size",
                    "layers": [{"type": "Impute"}],
                }
            },
            "would not be adapted inside",
        ),
        ({"graph.nodes.years.in": "age * 0 / 0"}, "missing in every row"),
        ({"graph.nodes.name": "classes(size)"}, "'size' has no classes"),
        ({"graph.nodes.name": "classes(logits)"}, "takes the name of an input"),
    ],
)
def test_what_cannot_be_adapted_is_refused(lab, spec, changes, message):
    assert message in lab.error(spec, changes).message


def test_a_constant_feature_gets_a_warning(lab, spec):
    with pytest.warns(UserWarning, match="never varies in training"):
        lab.run(spec, {"graph.nodes.years.in": "0 * size"})


def test_sources_that_number_labels_differently_get_a_warning(lab, spec):
    inputs = {"y": {"column": "kind", "classes": ["dog", "cat"]}}
    changes = {"data.other": {"path": "test.csv", "inputs": inputs}, "stages.first.data": "other"}
    with pytest.warns(UserWarning, match="numbers the labels of 'y' as 'dog', 'cat'"):
        lab.run(spec, {**changes, "graph.nodes.name": "y"})


def test_statistics_over_many_batches_are_those_of_all_the_rows(lab, monkeypatch):
    x = np.random.default_rng(0).normal(1e4, [1, 2, 3], size=(1000, 3))
    lab.arrays(x=x)
    monkeypatch.setattr("tfpipe.backend.build.adapt.VALUES_A_BATCH", 21)
    monkeypatch.setattr(statistics, "MOST_ROWS_FOR_A_MEDIAN", 300)
    weights = lab.run("""
        data: {d: {path: data.npz}}
        graph:
          dtype: float64
          inputs: {x: {shape: [3]}}
          nodes:
            net: {in: x, layers: [Impute, Normalization, {type: Dense, units: 1}]}
        stages: [{type: train, data: d, loss: net, optimizer: SGD, steps: 1}]
    """).weights()
    np.testing.assert_allclose(weights["net.normalization_1.variance"], x.var(0), rtol=1e-10)
    np.testing.assert_array_equal(weights["net.impute_1.median"], np.median(x[::4], axis=0))


def test_augmentation_is_not_adapted_on_and_is_gone_from_the_export(lab):
    x = np.random.default_rng(0).random((6, 4, 4, 1)).astype("float32")
    lab.arrays(x=x)
    run = lab.run("""
        data: {d: {path: data.npz}}
        graph:
          inputs: {x: {shape: [4, 4, 1]}}
          nodes:
            net:
              in: x
              layers:
                - RandomFlip
                - {type: RandomRotation, factor: 0.3}
                - {type: RandomBrightness, factor: 0.5}
                - {name: scale, type: Normalization}
                - {type: Dense, units: 1}
        stages:
          - {type: train, data: d, loss: net, optimizer: SGD, steps: 1}
          - {type: export, outputs: [net], formats: [graph_def]}
    """)
    assert run.weights()["net.scale.mean"] == pytest.approx(x.mean())
    graph = tf.compat.v1.GraphDef.FromString((run.path / "export/model.pb").read_bytes())
    assert not [node.name for node in graph.node if "random" in node.name.lower() + node.op.lower()]
