"""Exported integer arithmetic against NumPy's, on values that the sample rows do not hold."""

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf

from tfpipe.backend.pretrained.sources import function as function_source
from tfpipe.errors import RunError
from tfpipe.export import export_function
from tfpipe.export.samples import extreme_batch

A = np.array([[-7, 1_700_000_030, 1_700_000_001], [6, -1_700_000_030, -9]])
B = np.array([[2, 1_700_000_000, 1_700_000_002], [-4, -1_700_000_000, -3]])
EXPRESSIONS = {
    "a // b": A // B,
    "a % b": A % B,
    "a > b": A > B,
    "a < b": A < B,
    "maximum(a, b)": np.maximum(A, B),
    "minimum(a, b)": np.minimum(A, B),
    "clip(a, -8, 1700000007)": np.clip(A, -8, 1_700_000_007),
    "sort(a)": np.sort(A),
    "one_hot(a % 3 - 1, 2)": np.eye(3)[A % 3][..., 1:],
}


def spec(nodes, dtype):
    return {
        "data": {"d": {"values": {"a": [[1, 2, 7], [9, 4, 3]], "b": [[3, 1, 2], [5, 8, 1]]}}},
        "graph": {"inputs": {n: {"dtype": dtype, "shape": [3]} for n in "ab"}, "nodes": nodes},
        "stages": [{"type": "export", "data": "d", "outputs": list(nodes), "formats": ["onnx"]}],
    }


def traced(compute):
    signature = {"k": tf.TensorSpec([None], tf.int32, "k")}
    function = tf.function(lambda inputs: {"y": compute(inputs["k"])}, autograph=False)
    return function.get_concrete_function(signature)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_onnx_computes_integers_as_numpy_does(lab, dtype):
    nodes = {f"n{i}": text for i, text in enumerate(EXPRESSIONS)}
    session = onnxruntime.InferenceSession(lab.run(spec(nodes, dtype)).path / "export/model.onnx")
    results = session.run(list(nodes), {"a": A.astype(dtype), "b": B.astype(dtype)})
    for (text, expected), result in zip(EXPRESSIONS.items(), results, strict=True):
        np.testing.assert_array_equal(result, expected, text)


def test_onnx_divides_rightly_inside_a_loop(tmp_path):
    def halved_twice(k):
        return tf.while_loop(lambda i, _: i < 2, lambda i, k: (i + 1, k // 2), (0, k))[1]

    samples = {"k": np.int32([5, 8])}
    export_function(
        traced(halved_twice), formats=["onnx"], folder=tmp_path, samples=samples, at=None
    )
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert session.run(["y"], {"k": np.int32([-5, 5])})[0].tolist() == [-2, 1]


@pytest.mark.parametrize("text", ["a // 3", "a > b", "a // 86400 % 7 * 0.5"])
def test_the_proof_catches_what_the_sample_rows_miss(lab, monkeypatch, text):
    monkeypatch.setattr("tfpipe.export.formats.onnx_integers.rewrite", lambda _, nodes: nodes)
    with pytest.raises(RunError, match="on large or negative integers"):
        lab.run(spec({"y": text}, "int64"))


@pytest.mark.parametrize(
    "compute",
    [
        lambda k: tf.range(k[0] + 1),
        lambda k: tf.reshape([1, 2], k),
        lambda k: tf.gather([1, 2], k),
        lambda k: tf.sin(tf.cast(k, tf.float32)),
        lambda k: tf.zeros(-1 % k),
    ],
)
def test_a_size_an_index_or_a_float_is_never_made_large(compute):
    model = function_source.read(traced(compute))
    assert extreme_batch(model, {"k": np.int32([1, 1])}, any_batch=True) is None


def test_checked_indices_and_totals_reach_the_converted_formats(lab):
    nodes = {
        "hot": "one_hot(a - 2, 8)",
        "rows": {"type": "Embedding", "in": "b", "input_dim": 9, "output_dim": 2},
        "total": "sum(a, axis=1)",
    }
    declared = spec(nodes, "int32")
    declared["stages"][0]["formats"] = ["tflite", "onnx"]
    formats = lab.run(declared).stage("export")["export"]["formats"]
    assert [written["largest_difference"] for written in formats.values()] == [0, 0]
