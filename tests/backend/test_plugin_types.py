"""A plugin's loss class, and its function that builds a model, as a node's `type`."""

import numpy as np
import pytest

PLUGIN = """
import keras

class Power(keras.losses.Loss):
    def __init__(self, power=2, **kwargs):
        super().__init__(**kwargs)
        self.power = power

    def call(self, y_true, y_pred):
        return keras.ops.mean(keras.ops.abs(y_true - y_pred) ** self.power, axis=-1)

def network(units):
    hidden = keras.layers.Dense(units, name="hidden", activation="tanh")
    model = keras.Sequential([keras.Input([1]), hidden, keras.layers.Dense(1, name="head")])
    hidden.bias.assign([0.5] * units)
    return model

def stacked(dense):
    return keras.Sequential([keras.Input([1]), *(keras.layers.Dense(**each) for each in dense)])

def unbuilt(units):
    return keras.Sequential([keras.layers.Dense(units)])
"""
SPEC = """
plugins: [own.py]
data: {rows: {values: {x: [[1], [2], [3]], y: [[2], [4], [7]]}}}
graph:
  inputs: {x: {shape: [1]}, y: {shape: [1]}}
  nodes:
    net: {type: network, in: x, units: 3}
    error: {type: Power, in: [y, net], power: 3}
stages:
  - {type: train, data: rows, loss: error, optimizer: SGD, steps: 1, freeze: [net.hidden]}
  - {type: predict, data: rows, outputs: [net, error], batch_size: 2}
"""


@pytest.fixture(autouse=True)
def plugin(lab):
    (lab.folder / "own.py").write_text(PLUGIN)


def test_the_models_layers_are_open_and_seeded_and_the_loss_is_per_example(lab):
    run = lab.run(SPEC)
    assert run.moved() == {"net.head.kernel", "net.head.bias"}
    assert run.weights()["net.hidden.bias"].tolist() == [0.5] * 3
    found = run.predictions()
    assert found["error"] == pytest.approx(abs(np.array([2, 4, 7]) - found["net"][:, 0]) ** 3)
    same, other = (lab.run(SPEC, {"seed": s}).weights()["net.hidden.kernel"] for s in (0, 1))
    assert (same == run.weights()["net.hidden.kernel"]).all()
    assert (same != other).all()


def test_an_argument_may_be_a_list_of_mappings(lab):
    dense = "[{name: hidden, units: 5}, {name: head, units: 1}]"
    run = lab.run(SPEC.replace("network, in: x, units: 3", f"stacked, in: x, dense: {dense}"))
    assert run.weights()["net.head.kernel"].shape == (5, 1)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("units: 3", "unit: 3", "unit"),
        ("network", "unbuilt", "not built"),
        ("[y, net]", "net", "LABELS"),
    ],
)
def test_mistakes(lab, old, new, cause):
    assert cause in lab.error(SPEC.replace(old, new)).message
