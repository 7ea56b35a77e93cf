"""The shipped pipelines run. Each ends in `expect`, so a wrong result fails it."""

import keras
import numpy as np
import pytest

import tfpipe
from tfpipe.resources import PIPELINES


@pytest.mark.parametrize("name", ["digits", "hold", "assign", "seeds", "gan", "checkpoint"])
def test_it_runs_and_meets_its_expectations(lab, name):
    run = tfpipe.run(PIPELINES / f"{name}.yaml")
    assert "expect:" in (run.path / "spec.yaml").read_text()
    assert {stage["status"] for stage in run.record["stages"]} == {"ran"}


def keras_resnet20():
    def conv(x, filters, size=3, stride=1):
        x = keras.layers.Conv2D(filters, size, stride, "same", use_bias=False)(x)
        return keras.layers.BatchNormalization()(x)

    image = keras.Input((8, 8, 1))
    x = keras.ops.relu(conv(image, 16))
    for filters in [16] * 3 + [32] * 3 + [64] * 3:
        stride = filters // x.shape[-1]
        branch = conv(keras.ops.relu(conv(x, filters, stride=stride)), filters)
        x = keras.ops.relu(branch + (x if stride == 1 else conv(x, filters, 1, stride)))
    return keras.Model(image, keras.layers.Dense(10)(keras.layers.GlobalAveragePooling2D()(x)))


def test_the_resnet_has_the_weights_of_a_resnet_20_in_plain_keras(lab):
    cut = {"stages.train.skip": True, "stages.evaluate.expect": None}
    run = tfpipe.run(PIPELINES / "resnet.yaml", cut)
    weights, model = dict(np.load(run.path / "build" / "weights.npz")), keras_resnet20()
    assert sum(array.size for array in weights.values()) == model.count_params()
    assert sorted(a.shape for a in weights.values()) == sorted(
        tuple(w.shape) for w in model.weights
    )


@pytest.mark.parametrize(("name", "depth"), [("resnet", 8), ("transformer", 1)])
def test_a_larger_one_learns_when_cut_short(lab, name, depth):
    cut = {"params.depth": depth, "params.steps": 60, "stages.evaluate.expect.accuracy": ">= 0.5"}
    run = tfpipe.run(PIPELINES / f"{name}.yaml", cut)
    assert run.record["stages"][-1]["metrics"]["accuracy"] >= 0.5  # a guess gets 0.1
