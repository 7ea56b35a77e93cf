"""Integers do not wrap, float64 is not rounded, and no index out of range goes unreported."""

import numpy as np
import pytest
import tensorflow as tf

from tfpipe.backend.lowering import functions
from tfpipe.errors import InputError


def spec(inputs, values, nodes, dtype="float32"):
    return {
        "data": {"d": {"values": values}},
        "graph": {"dtype": dtype, "inputs": inputs, "nodes": nodes},
        "stages": [{"type": "predict", "data": "d", "outputs": list(nodes)}],
    }


def test_arithmetic_widens_and_the_rest_keeps_its_type(lab):
    expected = {
        "square(u)": (40_000, "int32"),
        "subtract(u, v)": (-10, "int32"),
        "maximum(u, v)": (210, "uint8"),
        "bitwise_not(u)": (55, "uint8"),
        "reshape(u, [-1])": (200, "uint8"),
        'cast(u + v, "uint8")': (154, "uint8"),
        "sum(cents, axis=1)": (2_900_000_000, "int64"),
        "sqrt(sum(cents // 100000000, axis=1) - 4)": (5, "float32"),
    }
    inputs = {name: {"dtype": "uint8"} for name in "uv"}
    inputs["cents"] = {"dtype": "int32", "shape": [2]}
    values = {"u": [200], "v": [210], "cents": [[1_500_000_000, 1_400_000_000]]}
    nodes = {f"n{i}": text for i, text in enumerate(expected)}
    got = lab.run(spec(inputs, values, nodes)).predictions()
    assert {text: (got[n].item(), got[n].dtype.name) for n, text in nodes.items()} == expected


def test_float64_holds_in_the_constants_of_functions_and_layers(lab):
    cast = tf.cast
    expected = [
        ("linspace(0, 1, 4)[1] * x[:, 1]", 1 / 3),
        ("trapezoid(x, dx=0.1)", 0.05),
        ("quantile(x, 0.3, axis=1)", 0.3),
        ("leaky_relu(-x, 0.1)[:, 1]", -0.1),
        ("log_cosh(x, 0 * x)", np.log(np.cosh(1)) / 2),
        ("huber(x, 0 * x, delta=0.1)", 0.095 / 2),
        ("digitize(x[:, 1] * 0.1, [0.1])", 1),
        ({"type": "Rescaling", "in": "x[:, 1:]", "scale": 0.1, "offset": 0.7}, 0.8),
        ({"type": "LeakyReLU", "in": "-x[:, 1:]", "negative_slope": 0.3}, -0.3),
    ]
    nodes = {f"n{i}": node for i, (node, _) in enumerate(expected)}
    got = lab.run(spec({"x": {"shape": [2]}}, {"x": [[0, 1]]}, nodes, "float64")).predictions()
    wanted = [value for _, value in expected]
    assert [got[name].item() for name in nodes] == pytest.approx(wanted, abs=3e-16, rel=0)
    assert tf.cast is cast


@pytest.mark.parametrize(
    "text",
    [
        "random_normal(shape(x), x, sigma)",
        "random_uniform(shape(x), maxval=sigma)",
        "where(sigma > 0, x, 0)",
    ],
)
def test_no_argument_broadcasts_over_the_batch(lab, text):
    inputs, values = {"x": {"shape": [1]}, "sigma": {}}, {"x": [[1], [2]], "sigma": [0, 30]}
    assert "would broadcast over the batch" in lab.error(spec(inputs, values, {"y": text})).message


ROWS = tf.constant([[0.2, 0.3, 0.5], [0.1, 0.1, 0.8]])
# Each takes two indices into an axis of 3.
INDEXING = {
    "one_hot": lambda ids: [ids, 3],
    "multi_hot": lambda ids: [ids[:, None], 3],
    "take": lambda ids: [ROWS, ids, 1],
    "take_along_axis": lambda ids: [ROWS, ids[:, None], 1],
    "in_top_k": lambda ids: [ids, ROWS, 1],
    "segment_sum": lambda ids: [ROWS, ids, 3],
    "segment_max": lambda ids: [ROWS, ids, 3],
    "scatter": lambda ids: [ids[:, None], ROWS[:, 0], [3]],
    "scatter_update": lambda ids: [ROWS[0], ids[:, None], ROWS[:, 0]],
    "slice": lambda ids: [ROWS, ids, [1, 1]],
    "slice_update": lambda ids: [ROWS, ids, ROWS[:1, :1]],
    "unravel_index": lambda ids: [ids, [3, 1]],
    "sparse_categorical_crossentropy": lambda ids: [ids, ROWS],
    "losses.sparse_categorical_crossentropy": lambda ids: [ids, ROWS],
}


@pytest.mark.parametrize("name", INDEXING)
def test_every_function_reports_an_index_out_of_range(name):
    @tf.function(input_signature=[tf.TensorSpec([2], tf.int32)], autograph=False)
    def call(ids):
        return functions.call(name, functions.bind(name, INDEXING[name](ids), {}), tf.float32, None)

    call([0, 2])
    for outside in (3, 7, -4):
        with pytest.raises(tf.errors.InvalidArgumentError):
            call([0, outside])


@pytest.mark.parametrize(
    ("node", "outside"),
    [
        ("one_hot(k, 3)", 3),
        ({"type": "Embedding", "in": "k", "input_dim": 3, "output_dim": 2}, -1),
        ({"type": "CategoryEncoding", "in": "k", "num_tokens": 3, "output_mode": "one_hot"}, 3),
    ],
)
def test_the_error_names_the_node_and_the_index(lab, node, outside):
    with pytest.raises(InputError) as raised:
        lab.run(spec({"k": {"dtype": "int32"}}, {"k": [0, outside]}, {"looked_up": node}))
    [diagnostic] = raised.value.diagnostics
    assert "'looked_up'" in diagnostic.message
    assert f"= {outside} is not in [0, 3)" in diagnostic.message


def test_minus_one_is_no_class(lab):
    run = lab.run(spec({"k": {"dtype": "int8"}}, {"k": [-1, 2]}, {"hot": "one_hot(k, 3)"}))
    assert run.predictions()["hot"].tolist() == [[0, 0, 0], [0, 0, 1]]
