import keras
import numpy as np
import pytest

import tfpipe
from tfpipe.spec.keras import catalog

CLASSIFIER = """
    data: {d: {path: data.npz}}
    graph:
      inputs: {x: {shape: [5]}, y: {dtype: int32}}
      nodes:
        net:
          in: x
          layers:
            - {name: a, type: Dense, units: 6, activation: tanh, kernel_regularizer: l2}
            - {name: norm, type: BatchNormalization}
            - {name: b, type: Dense, units: 3}
        loss: sparse_categorical_crossentropy(y, net, from_logits=true)
        accuracy: {type: SparseCategoricalAccuracy, in: [y, net]}
    stages:
      - {type: train, data: d, loss: loss, epochs: 2, batch_size: 4, shuffle: false,
         metrics: [accuracy], optimizer: {type: SGD, learning_rate: 0.1, momentum: 0.5}}
"""

BOWL = """
    graph:
      placeholders: {target: 3.0}
      nodes:
        w: {type: Variable, value: 0}
        average: {type: Variable, value: 0, trainable: false}
    stages:
      - {type: train, loss: square(w - target), steps: 3,
         optimizer: {type: SGD, learning_rate: 0.25}}
"""


@pytest.fixture
def examples(lab):
    random = np.random.default_rng(1)
    x, y = random.normal(size=(10, 5)).astype("float32"), random.integers(3, size=10)
    lab.arrays(x=x, y=y)
    return x, y


def test_sgd_matches_plain_keras_from_the_same_weights(lab, examples):
    run = lab.run(CLASSIFIER)
    model = keras.Sequential(
        [
            keras.Input([5]),
            keras.layers.Dense(6, "tanh", kernel_regularizer="l2", name="a"),
            keras.layers.BatchNormalization(name="norm"),
            keras.layers.Dense(3, name="b"),
        ]
    )
    named = {f"net.{layer.name}.{w.name}": w for layer in model.layers for w in layer.weights}
    for name, weight in named.items():
        weight.assign(run.weights("build")[name])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(0.1, momentum=0.5), loss, metrics=["accuracy"])
    history = model.fit(*examples, batch_size=4, epochs=2, shuffle=False, verbose=0).history

    assert run.weights().keys() == named.keys()
    for name, weight in named.items():
        np.testing.assert_allclose(run.weights()[name], weight.numpy(), atol=1e-5, err_msg=name)
    expected = {"loss": history["loss"][-1], "accuracy": history["accuracy"][-1]}
    assert run.metrics("train") == pytest.approx(expected, rel=1e-5)
    assert run.stage("train")["updated"] == ["net.norm.moving_mean", "net.norm.moving_variance"]


def test_how_steps_are_cut_into_calls_changes_nothing(lab, examples, monkeypatch):
    changes = {"stages.train.shuffle": True, "stages.train.metrics": None, "stages.train.epochs": 5}
    many = lab.run(CLASSIFIER, changes).stage("train")
    monkeypatch.setattr("tfpipe.backend.training.loop.MOST_STEPS_A_CALL", 1)
    single = lab.run(CLASSIFIER, changes).stage("train")
    assert (many["weights_sha256"], many["metrics"]) == (
        single["weights_sha256"],
        single["metrics"],
    )


@pytest.mark.parametrize("name", sorted(catalog.classes("optimizer")))
def test_every_keras_optimizer_takes_the_steps_that_it_takes_in_keras(lab, name):
    run = lab.run(BOWL, {"stages.train.optimizer": name})

    optimizer = getattr(keras.optimizers, name)()
    w = keras.Variable(0.0)
    for _ in range(3):
        optimizer.apply([2 * (w - 3)], [w])
    assert run.weights()["w"] == pytest.approx(w.numpy(), rel=1e-5)


def test_feed_sets_a_placeholder_for_the_stage(lab):
    assert lab.run(BOWL, {"stages.train.feed": {"target": 8}}).weights()["w"] == 7


def test_updates_run_after_each_step(lab):
    updates = [{"w": "minimum(w, 2)"}, {"average": "0.5 * average + 0.5 * w"}]
    weights = lab.run(BOWL, {"stages.train.updates": updates}).weights()
    assert (weights["w"], weights["average"]) == (2, ((1.5 / 2 + 2) / 2 + 2) / 2)


def test_bounds_hold_after_every_step(lab):
    run = lab.run(
        BOWL,
        {
            "graph.nodes.w.bounds": [None, 0.1],
            "stages.train.updates": [{"average": "maximum(average, w)"}],
        },
    )
    assert 0.0999 < float(run.weights()["average"]) <= 0.1


def test_a_label_out_of_range_is_reported_at_its_node(lab, examples):
    lab.arrays(x=examples[0], y=examples[1] + 5)
    with pytest.raises(tfpipe.TfpipeError, match="'loss' cannot be computed") as raised:
        lab.run(CLASSIFIER)
    assert lab.marked(raised.value.diagnostics[0]) == "loss"


def test_a_fed_value_that_its_type_cannot_hold_is_refused(lab):
    changes = {"graph.placeholders.target": {"value": 3, "dtype": "uint8"}}
    assert "is uint8" in lab.error(BOWL, {**changes, "stages.train.feed": {"target": 300}}).message
