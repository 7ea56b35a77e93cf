import numpy as np
import pytest
import tensorflow as tf

from tfpipe.backend.graphdef.model import Model
from tfpipe.export.proof import Proof, ProofFailure, relative_difference

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize(
    ("expected", "actual", "difference"),
    [
        ([1e-9, -4e-9], [2e-9, -4e-9], 0.25),
        ([NAN, INF, 2.0], [NAN, INF, 3.0], 0.5),
        ([NAN, 2.0], [1.0, 2.0], INF),
        ([1.0, 2.0], [NAN, 2.0], INF),
        ([INF, 2.0], [-INF, 2.0], INF),
        ([0.0], [0.0], 0),
        ([0.0], [1e-9], INF),
        ([10**9], [10**9 + 1], INF),
        ([b"a"], [b"b"], INF),
    ],
)
def test_relative_difference(expected, actual, difference):
    assert relative_difference(np.array(expected), np.array(actual)) == pytest.approx(difference)


def proof_of_negation(rows):
    with tf.Graph().as_default() as graph:
        tf.negative(tf.compat.v1.placeholder(tf.float32, [None], name="x"), name="y")
    model = Model(graph.as_graph_def(), {"x": "x:0"}, {"y": "y:0"})
    return Proof.prepare(model, lambda feeds: {"y": -feeds["x"]}, {"x": rows}), model


@pytest.mark.parametrize("size", [1, 4])
def test_a_fixed_batch_size_is_caught(size):
    rows = np.ones(size, "float32")
    proof, model = proof_of_negation(rows)
    with pytest.raises(ProofFailure, match="where the original gives"):
        proof.check(lambda _: {"y": -rows}, model, 1e-4)


def test_no_rows_prove_nothing():
    with pytest.raises(ProofFailure, match="no sample rows"):
        proof_of_negation(np.ones(0, "float32"))
