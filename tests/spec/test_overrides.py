from pathlib import Path

import numpy as np
import pytest

from tfpipe.errors import InputError, Problems, Source
from tfpipe.spec import Override
from tfpipe.spec.yaml.reader import read_tree
from tfpipe.spec.yaml.tree import plain

SPEC = """
params: {width: 64}
seed: 1217
graph:
  nodes:
    net: {layers: [{type: Dense, units: 1}, {type: Dense, name: fc}, {type: Dense}, ReLU]}
stages:
  - {name: tune, type: train, optimizer: Adam, epochs: 2, expect: {net.loss: "< 1"}}
  - {type: train, optimizer: &sgd {type: SGD, momentum: 0.9}}
  - {name: last, optimizer: *sgd}
"""
LAYERS = ("graph", "nodes", "net", "layers")


def changed(text):
    return Override.parse(text).apply(read_tree(Source("s.yaml", SPEC), Problems()))


@pytest.mark.parametrize(
    ("text", "where", "value"),
    [
        ("params.width=1e-3", ("params",), {"width": 0.001}),
        ("params.width=null", ("params",), {"width": None}),
        ("seed=3", ("seed",), 3),
        ("seed.value=3", ("seed",), {"value": 3}),
        ("seed={threads: 2}", ("seed",), {"value": 1217, "threads": 2}),
        ("data.d.where=a == 1", ("data",), {"d": {"where": "a == 1"}}),
        ("stages.tune.freeze=[a, b]", ("stages", 0, "freeze"), ["a", "b"]),
        ("stages.tune.optimizer.x=1", ("stages", 0, "optimizer"), {"type": "Adam", "x": 1}),
        ("stages.tune.expect.net.loss=< 2", ("stages", 0, "expect"), {"net.loss": "< 2"}),
        ('stages.tune.feed."a.b"=2', ("stages", 0, "feed"), {"a.b": 2}),
        ("stages.train.optimizer.momentum=null", ("stages", 1, "optimizer"), {"type": "SGD"}),
        ("stages.train.optimizer.momentum=0", ("stages", 2, "optimizer", "momentum"), 0.9),
        ("stages.train.optimizer={x: 1}", ("stages", 1, "optimizer", "momentum"), 0.9),
        ("stages.train.optimizer={type: Adam}", ("stages", 1, "optimizer"), {"type": "Adam"}),
        ("stages.train.optimizer.type=RMSprop", ("stages", 1, "optimizer", "momentum"), 0.9),
        ("stages.train=null", ("stages", 1, "name"), "last"),
        ("stages=[{name: last, optimizer: null}]", ("stages", 2), {"name": "last"}),
        ("stages=[{name: new}]", ("stages", 3), {"name": "new"}),
        ("graph.nodes.net.layers.relu_1.x=6", (*LAYERS, 3), {"type": "ReLU", "x": 6}),
        ("graph.nodes.net.layers.fc.units=5", (*LAYERS, 1, "units"), 5),
        ("graph.nodes.net.layers.dense_1.units=5", (*LAYERS, 0, "units"), 5),
        ("graph.nodes.net.layers.2.bias=null", (*LAYERS, 2), {"type": "Dense", "bias": None}),
    ],
)
def test_set(text, where, value):
    found = plain(changed(text))
    for key in where:
        found = found[key]
    assert found == value


def test_the_key_and_the_value_stand_in_the_flag():
    stage = changed("stages.tune.epochs=many").entries["stages"].items[0]
    assert str(stage.key_at["epochs"]) == "--set stages.tune.epochs:1:13"
    assert str(stage.entries["epochs"].at) == "--set stages.tune.epochs:1:20"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("seed", "sets no value"),
        ("seed=", "sets no value"),
        ("=1", "is not a path"),
        ("seed..value=1", "is not a path"),
        ("seed=[1", "is never closed"),
        ("a={b: 1, b: 2}", "duplicate key"),
        ("params.widht=1", "Did you mean 'width'?"),
        ("params={widht: 1}", "Did you mean 'width'?"),
        ("stages.tuen.steps=1", "Did you mean 'tune'?"),
        ("stages.tune.epochs.x=1", "is a single value"),
        ("graph.nodes.net.layers.4.units=1", "has no item '4'"),
        ("a." * 100 + "a=1", "nested"),
    ],
)
def test_a_wrong_override_is_reported_at_the_flag(text, words):
    with pytest.raises(InputError) as caught:
        changed(text)
    assert str(caught.value).startswith("--set ")
    assert words in str(caught.value)


def test_python_values():
    value = {"a": (np.int64(1), np.float32(0.5), np.bool_(True)), "b": Path("$x"), "c": np.eye(1)}
    found = plain(Override.of("k", value).value)
    assert repr(found) == "{'a': [1, 0.5, True], 'b': '$$x', 'c': [[1.0]]}"


def test_python_values_that_a_spec_cannot_hold():
    with pytest.raises(InputError, match="value of type set"):
        Override.of("k", {1})
    endless = []
    endless.append(endless)
    with pytest.raises(InputError, match="nested"):
        Override.of("k", endless)
