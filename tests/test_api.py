"""What programs may rely on in every later release."""

import inspect
import random

import keras
import numpy as np
import pytest
import tensorflow as tf
import yaml

import tfpipe


def test_the_public_names_and_arguments_stay():
    assert tfpipe.__all__ == ["TfpipeError", "run"]
    assert list(inspect.signature(tfpipe.run).parameters) == ["path", "overrides", "out", "fresh"]


def test_what_the_system_refuses_is_a_tfpipe_error_too(lab):
    spec = "{graph: {nodes: {a: 1 + 1}}, stages: [{type: evaluate, metrics: [a]}]}"
    with pytest.raises(tfpipe.TfpipeError, match="too long"):
        lab.run(yaml.safe_load(spec), out="x" * 300)


def test_the_caller_s_global_generators_go_on_where_they_were(lab):
    def draw():
        tensors = tf.random.uniform([]), keras.random.uniform([])
        return [random.random(), np.random.normal(), *map(float, tensors)]

    keras.utils.set_random_seed(5)
    expected = [draw(), draw()]
    keras.utils.set_random_seed(5)
    first = draw()
    lab.run(
        {"graph": {"nodes": {"a": "1 + 1"}}, "stages": [{"type": "evaluate", "metrics": ["a"]}]}
    )
    assert [first, draw()] == expected
