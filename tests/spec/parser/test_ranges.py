import inspect

import keras
import pytest

from tfpipe.backend.layers.impute import Impute
from tfpipe.backend.layers.objects import make
from tfpipe.errors import Position, Problems, Source
from tfpipe.spec.keras import catalog, releases
from tfpipe.spec.parser.ranges import check_range
from tfpipe.spec.yaml.tree import Leaf, Seq

HERE = Position(Source("spec.yaml", ""), 0, 0)
MODULES = {
    "layer": keras.layers,
    "metric": keras.metrics,
    "optimizer": keras.optimizers,
    "schedule": keras.optimizers.schedules,
    "initializer": keras.initializers,
    "regularizer": keras.regularizers,
    "constraint": keras.constraints,
}


def node(keys):
    return f"graph: {{inputs: {{x: {{}}}}, nodes: {{a: {{in: x, type: {keys}}}}}}}"


def optimizer(keys):
    return f"stages: [{{type: train, loss: loss, steps: 1, optimizer: {{type: {keys}}}}}]"


def tree(value):
    is_list = isinstance(value, tuple | list)
    return Seq(tuple(map(tree, value)), HERE) if is_list else Leaf(value, HERE)


@pytest.mark.parametrize("kind", MODULES)
def test_every_default_of_keras_is_in_range(kind):
    problems = Problems()
    for name in catalog.classes(kind):
        if releases.is_lacking(name):
            continue
        cls = Impute if name == "Impute" else getattr(MODULES[kind], name)
        for parameter in inspect.signature(cls).parameters.values():
            if parameter.default is not parameter.empty:
                check_range(name, parameter.name, tree(parameter.default), problems)
    assert problems.diagnostics == []


@pytest.mark.parametrize(
    "keys",
    [
        "Conv1D, filters: 2, kernel_size: [3], padding: causal",
        "Conv2D, filters: 2, kernel_size: [1, 3], padding: SAME",
        "ZeroPadding2D, padding: [[0, 1], [2, 0]]",
        "ZeroPadding1D, padding: 0",
        "MaxPooling2D, pool_size: 2, strides: null",
        "Dropout, rate: 0",
        "Dropout, rate: 1",
        "Dense, units: 4.0",
        "GroupNormalization, groups: -1",
    ],
)
def test_odd_values_that_keras_takes(parse, keys):
    config = parse(node(keys)).graph.nodes["a"].config
    assert isinstance(make(config, "layer"), keras.Layer)


def test_a_whole_momentum_reaches_keras_as_a_float(parse):
    assert make(parse(optimizer("SGD, momentum: 0")).stages[0].optimizer, "optimizer").momentum == 0


@pytest.mark.parametrize(
    ("text", "mark", "words"),
    [
        (node("Dense, units: 0"), "0", "`units` must be a whole number above 0, not 0"),
        (node("Dense, units: 2.5"), "2.5", "whole number"),
        (node("Dense, units: true"), "true", "whole number"),
        (node("Dense, units: null"), "null", "Give it a value"),
        (node("Dense, units: '8'"), "'8'", "Remove the quotes"),
        (node("Dense, units: [8]"), "[8]", "not a list"),
        (node("Conv2D, filters: 2, kernel_size: [3, -3]"), "-3", "an item of `kernel_size`"),
        (node("Conv2D, filters: 2, kernel_size: 3, padding: causal"), "causal", "valid or same"),
        (node("MaxPooling1D, pool_size: 2, padding: sam"), "sam", "Did you mean 'same'?"),
        (node("Dropout, rate: 20"), "20", "from 0 to 1"),
        (node("Bidirectional, layer: {type: GRU, units: -1}"), "-1", "above 0"),
        (optimizer("SGD, momentum: 9"), "9", "from 0 to 1"),
        (optimizer("AdamW, weight_decay: -0.1"), "-0.1", "at least 0"),
    ],
)
def test_out_of_range(refused, text, mark, words):
    refused(text, mark, words)


def test_a_plugin_gives_its_arguments_its_own_meaning():
    problems = Problems()
    assert check_range("Ruler", "units", tree("metres"), problems) == tree("metres")
    assert not problems.failed
