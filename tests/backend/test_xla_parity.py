"""XLA draws the numbers, and raises the errors, of TensorFlow's own kernels."""

import json

import numpy as np
import pytest
import tensorflow as tf

import tfpipe
from tfpipe.backend.core import checks
from tfpipe.backend.xla.parity import Parity


def compiled(function, *arguments):
    """The function under XLA, which also says whether a check failed; and the unmatched ops."""
    parity = Parity()

    @tf.function(jit_compile=True, autograph=False)
    def traced(*given):
        return parity.traced(lambda: function(*given))

    concrete = traced.get_concrete_function(*arguments)
    return concrete, parity.unmatched(concrete.graph)


def test_xla_draws_what_the_kernels_draw():
    def draws(seed):
        exact, rounded = [], []
        kinds = ([], "float32"), ([3, 5], "float32"), ([7], "float64"), ([9], "float16")
        for shape, dtype in (*kinds, ([2, 3], "bfloat16")):
            exact.append(tf.random.stateless_uniform(shape, seed, dtype=dtype))
            rounded.append(tf.random.stateless_normal(shape, seed, dtype=dtype))
        for dtype in (tf.int32, tf.int64):
            for low, high in ((-3, 9), (dtype.min, dtype.max - 7), (None, None)):
                exact.append(tf.random.stateless_uniform([5, 3], seed, low, high, dtype))
        return exact, rounded

    function, unmatched = compiled(draws, tf.TensorSpec([2], tf.int32))
    assert not unmatched
    for seed in map(tf.constant, ([0, 0], [2**31 - 1, 12345], [-5, -77])):
        (exact, rounded), _ = function(seed)
        expected = draws(seed)
        for found, wanted in zip(exact, expected[0], strict=True):
            assert found.numpy().tobytes() == wanted.numpy().tobytes()
        for found, wanted in zip(rounded, expected[1], strict=True):
            tolerance = {2: 1e-2, 4: 1e-6, 8: 1e-14}[wanted.dtype.size]
            found, wanted = (tf.cast(each, tf.float64) for each in (found, wanted))
            np.testing.assert_allclose(found, wanted, atol=tolerance)


TABLE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def in_a_loop(table, i):
    body = lambda step, total: (step + 1, total + table[0, 0, i * step])  # noqa: E731
    return tf.while_loop(lambda step, _: step < 2, body, (0, 0.0))[1]


def asserted(table, i):
    with tf.control_dependencies([tf.debugging.assert_less(i, 2)]):
        return tf.identity(table)


@pytest.mark.parametrize(
    "function",
    [
        lambda table, i: tf.gather(table, [0, i], axis=-1),
        lambda table, i: tf.gather(table, [[0], [i]], axis=1, batch_dims=1),
        lambda table, i: tf.gather_nd(table + 0, [[1, i]]),
        lambda table, i: table.sparse_read([i]),
        lambda table, i: table[None, 1, i],
        lambda table, i: table[..., i, None, :],
        lambda table, i: tf.slice(table, [0, 0, i], [-1, 1, 2]),
        lambda table, i: tf.scatter_nd([[i]], [1.0], [3]),
        lambda table, i: tf.tensor_scatter_nd_add(table, [[0, 0, i]], [1.0]),
        lambda table, i: tf.math.unsorted_segment_sum(table, [0, i], 3),
        lambda table, i: tf.nn.sparse_softmax_cross_entropy_with_logits([0, i, 1], table[0]),
        lambda table, i: 7 // i,
        lambda table, i: 2**i,
        in_a_loop,
        asserted,
    ],
)
def test_a_check_fails_exactly_where_tensorflow_raises(function):
    table = tf.Variable(TABLE)
    plain = tf.function(lambda i: function(table, i), autograph=False)

    def unknown_to_xla(i):  # which would otherwise find some faults while it compiles
        return tf.while_loop(lambda n: n < i, lambda n: [n + 1], [-9])[0]

    index = tf.TensorSpec([], tf.int32)
    checked, unmatched = compiled(lambda i: function(table, unknown_to_xla(i)), index)
    assert not unmatched
    raised, failed = [], []
    for i in map(tf.constant, range(-5, 6)):
        failed.append(bool(checked(i)[1]))
        try:
            plain(i)
            raised.append(False)
        except tf.errors.InvalidArgumentError:
            raised.append(True)
    assert failed == raised
    assert set(raised) == {True, False}


def test_a_loop_with_a_check_can_be_differentiated():
    table = tf.Variable([1.0, 2.0, 3.0])

    def gradient(ids):
        with tf.GradientTape() as tape:
            rows = table * table
            body = lambda i, total: (i + 1, total + tf.gather(rows, ids[i]))  # noqa: E731
            _, total = tf.while_loop(lambda i, _: i < 2, body, (0, 0.0), maximum_iterations=2)
        return tape.gradient(total, table)

    function, unmatched = compiled(gradient, tf.TensorSpec([2], tf.int32))
    assert not unmatched
    found, failed = function(tf.constant([2, 0]))
    assert (found.numpy().tolist(), bool(failed)) == ([2, 0, 6], False)
    assert function(tf.constant([2, 3]))[1]


def test_what_was_traced_before_is_not_taken_on_trust():
    index = tf.TensorSpec([], tf.int32)
    earlier = tf.function(lambda i: tf.gather(TABLE, i)).get_concrete_function(index)
    assert compiled(earlier, index)[1] == ["GatherV2"]


def choice(run):
    return json.loads((run.path / "train/.stage.json").read_text())["description"]["xla"]


def assert_same_weights(one, other):
    assert one.moved()
    for name, weight in one.weights().items():
        np.testing.assert_allclose(other.weights()[name], weight, atol=1e-5, err_msg=name)


RANDOM = """
    data: {d: {path: data.npz}}
    graph:
      inputs: {x: {shape: [4, 3, 3]}}
      nodes:
        net:
          in: x
          layers:
            - RandomFlip
            - {type: RandomBrightness, factor: 0.2, value_range: [-3, 3]}
            - {type: SpatialDropout2D, rate: 0.2}
            - {type: GaussianNoise, stddev: 0.5}
            - {type: Reshape, target_shape: [4, 9]}
            - {type: LSTM, units: 3, dropout: 0.2, recurrent_dropout: 0.3}
            - {type: AlphaDropout, rate: 0.2}
        loss: square(net + random_normal(shape(net)) - random_uniform([3]))
    stages:
      - {type: train, data: d, loss: loss, steps: 6, batch_size: 2,
         optimizer: {type: SGD, learning_rate: 0.1}}
"""


def test_random_layers_train_alike_with_xla_and_without(lab):
    lab.arrays(x=np.random.default_rng(0).normal(size=(5, 4, 3, 3)))
    fast = lab.run(RANDOM, {"runtime.jit": True})
    assert choice(fast)["xla"]
    assert_same_weights(fast, lab.run(RANDOM, {"runtime.jit": False}))


def test_a_draw_that_has_no_match_keeps_the_stage_from_xla(lab):
    (lab.folder / "noise.py").write_text(
        "import keras\n\n"
        "@keras.saving.register_keras_serializable()\n"
        "def shaken(x):\n"
        "    return x + keras.random.truncated_normal(keras.ops.shape(x))\n"
    )
    spec = """
        plugins: [noise.py]
        graph: {nodes: {w: {type: Variable, value: [1.0, 2.0]}}}
        stages: [{type: train, loss: square(shaken(w)), steps: 3, optimizer: SGD}]
    """
    with pytest.warns(match="runs without XLA"):
        asked = lab.run(spec, {"runtime.jit": True})
    assert "StatelessTruncatedNormal" in choice(asked)["why"]
    assert_same_weights(asked, lab.run(spec, {"runtime.jit": False}))


INDEXED = """
    data: {d: {values: {ids: [[0, 1], [99, 2], [1, 0], [3, 3], [2, 7], [5, 1], [4, 0], [6, 1]]}}}
    graph:
      inputs: {ids: {shape: [2], dtype: int32}}
      nodes:
        user: {type: Embedding, in: "ids[:, 0]", input_dim: 100, output_dim: 4}
        item: {type: Embedding, in: "ids[:, 1]", input_dim: 4, output_dim: 4}
    stages:
      - {type: train, data: d, loss: square(user - 1), optimizer: SGD, steps: 10, batch_size: 2,
         shuffle: false}
"""


@pytest.mark.parametrize(
    "changes",
    [
        {"stages.train.loss": "square(user * item - 1)"},
        {"stages.train.loss": "square(user * item - 1)", "graph.inputs.ids.dtype": "float32"},
        {"stages.train.loss": "take_along_axis(user, ids[:, 1:], axis=1)"},
        {"stages.train.metrics": {"m": "sparse_categorical_crossentropy(ids[:, 1], user)"}},
    ],
)
def test_an_index_out_of_range_gives_the_same_error_with_xla(lab, changes):
    messages = []
    for xla in (True, False):
        with pytest.raises(tfpipe.TfpipeError, match=r"\b7\b.*\[0, 4\)") as raised:
            lab.run(INDEXED, {**changes, "runtime.jit": xla})
        messages.append(str(raised.value))
    assert messages[0] == messages[1]


def test_a_step_that_tensorflow_accepts_after_all_is_taken_once(lab, monkeypatch):
    """As when rounding under XLA takes a computed index over the edge."""
    plain = lab.run(INDEXED, {"runtime.jit": False})
    monkeypatch.setattr(checks, "_outside", lambda ids, sizes: tf.reduce_any(ids == 99))
    fast = lab.run(INDEXED, {"runtime.jit": True})
    assert choice(fast)["xla"]
    assert_same_weights(fast, plain)
    assert fast.stage("train")["metrics"] == pytest.approx(plain.stage("train")["metrics"], 1e-4)


def test_the_ctc_loss_trains_with_any_choice_of_xla(lab):
    spec = """
        data: {d: {values: {y: [[1, 2], [2, 1]], x: [[[0], [1], [0], [1]], [[1], [0], [1], [0]]]}}}
        graph:
          inputs: {x: {shape: [4, 1]}, y: {shape: [2], dtype: int32}}
          nodes: {logits: {type: Dense, in: x, units: 3}}
        stages: [{type: train, data: d, loss: "ctc(y, logits)", optimizer: SGD, steps: 2}]
    """
    plain = lab.run(spec, {"runtime.jit": False})
    assert_same_weights(lab.run(spec), plain)
    assert_same_weights(lab.run(spec, {"runtime.jit": True}), plain)
