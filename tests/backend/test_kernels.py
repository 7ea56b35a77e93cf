"""The kernels that stand in for Keras's, each against Keras itself."""

from contextlib import nullcontext

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from tfpipe.backend.compat.tf_kernels import onednn_is_idle
from tfpipe.backend.kernels import onednn
from tfpipe.backend.kernels.batch_norm import fused_batch_norms
from tfpipe.backend.kernels.lstm import fused_lstms
from tfpipe.backend.kernels.rewrite import rewrite_for_cpu
from tfpipe.backend.kernels.strided import safe_strided_gradients
from tfpipe.backend.kernels.traced_ops import TracedOps
from tfpipe.backend.training import trainer as training
from tfpipe.errors import RunError
from tfpipe.graph.graph import depth_first

needs_idle_onednn = pytest.mark.skipif(
    not onednn.is_wanted(), reason="TensorFlow chooses oneDNN's kernels itself here, or has none"
)


def both_ways(layer, shape, **keywords):
    return {op.type for op in ops_that_agree(layer, shape, **keywords)}


def ops_that_agree(layer, shape, *, varying=False, **keywords):
    """Checks the results and all gradients against plain Keras. Gives the fast way's ops."""
    random = np.random.default_rng(0)
    # Whole numbers, so that a pooling window often has two largest values.
    x = tf.constant(random.integers(-2, 3, shape), tf.float32)
    layer(x, **keywords)
    layer.set_weights([random.normal(0, 0.2, weight.shape) for weight in layer.weights])
    sources = [weight.value for weight in layer.trainable_weights]

    def compute(x, fast):
        ops = TracedOps()
        with tf.GradientTape() as tape, fused_lstms() if fast else nullcontext():
            tape.watch(x)
            results = tf.nest.flatten(layer(x, **keywords))
            loss = sum(tf.reduce_sum(tf.sin(result)) for result in results)
        results = [tf.identity(each) for each in (*results, *tape.gradient(loss, [x, *sources]))]
        if fast:
            rewrite_for_cpu(ops)
        return results

    spec = tf.TensorSpec([None, None if varying else shape[1], *shape[2:]])
    traced = tf.function(compute, autograph=False).get_concrete_function(spec, True)
    for found, expected in zip(traced(x), compute(x, False), strict=True):
        assert found.shape == expected.shape
        np.testing.assert_allclose(found, expected, atol=2e-5 * np.abs(expected).max())
    return depth_first((t.op for t in traced.graph.outputs), lambda op: (t.op for t in op.inputs))


@needs_idle_onednn
@pytest.mark.parametrize(
    "layer",
    [
        lambda: layers.Conv2D(8, 3),
        lambda: layers.Conv2D(16, (2, 5), strides=2, padding="same"),
        lambda: layers.Conv2D(16, 3, dilation_rate=2, padding="same"),
        lambda: layers.Conv2DTranspose(3, 4, strides=2, padding="same"),
        lambda: layers.MaxPooling2D(),
        lambda: layers.MaxPooling2D(3, strides=2, padding="same"),
    ],
)
def test_onednn_gives_what_keras_gives(layer):
    ops = both_ways(layer(), (3, 25, 24, 4))
    replaced = {op for op in ops if "Conv2D" in op or "MaxPool" in op}
    assert len(replaced) >= 2
    assert all(op.startswith("_Mkl") for op in replaced)


@needs_idle_onednn
def test_onednn_is_left_out_where_it_cannot_help(monkeypatch):
    def grouped(x):
        return tf.nn.conv2d(x, tf.ones([3, 3, 2, 8]), 1, "SAME")

    with tf.Graph().as_default() as graph:
        ops = TracedOps()
        grouped(tf.ones([3, 25, 24, 4]))
        onednn.use_onednn(ops)
    assert not any(op.type.startswith("_") for op in graph.get_operations())
    assert "Conv2D" in both_ways(layers.Conv2D(8, 3), (3, 25, 24, 4), varying=True)
    assert "Conv2D" in both_ways(layers.Conv2D(2, 3), (3, 5, 5, 4))
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")
    assert onednn_is_idle()
    assert "Conv2D" in both_ways(layers.Conv2D(8, 3), (3, 25, 24, 4))


def heights(ops, *types):
    """Of the images that the ops of these types are given."""
    return {op.inputs[0].shape[1] for op in ops if op.type in types}


@pytest.mark.parametrize(
    "convolution", [{"activation": "relu"}, {"activation": "relu", "use_bias": False}, {}]
)
@pytest.mark.parametrize("pooling", [(2, 2, "valid"), (3, 2, "same")])
def test_pooling_comes_before_the_bias_and_the_relu(convolution, pooling):
    model = keras.Sequential()
    for filters in (4, 3):
        model.add(layers.Conv2D(filters, 3, padding="same", **convolution))
        model.add(layers.MaxPooling2D(*pooling))
    model.add(layers.MaxPooling2D())
    ops = ops_that_agree(model, (3, 24, 24, 2))
    assert heights(ops, "BiasAdd", "Relu") == heights(ops, "BiasAddGrad", "ReluGrad") == {12, 3}


@pytest.mark.parametrize(
    "before",
    [
        lambda x: layers.Conv2D(4, 3, padding="same", activation="gelu")(x),  # it is not monotonic
        lambda x: layers.Conv2D(4, 3, padding="same", activation="relu")(x),
        lambda x: layers.Conv2D(4, 3, padding="same")(x),
    ],
)
def test_pooling_stays_behind_what_something_else_reads(before):
    full = before(x := keras.Input((8, 8, 2)))
    model = keras.Model(x, [layers.MaxPooling2D()(full), layers.Conv2D(1, 3, use_bias=False)(full)])
    assert heights(ops_that_agree(model, (3, 8, 8, 2)), "BiasAdd", "Relu", "BiasAddGrad") == {8}


@pytest.mark.parametrize("rows", [1, 4, 5])
def test_a_fused_lstm_gives_what_keras_gives(rows):
    layer = layers.LSTM(3, return_sequences=True, return_state=True, go_backwards=True)
    state = [tf.random.stateless_normal([rows, 3], [0, index]) for index in range(2)]
    assert "BlockLSTM" in both_ways(layer, (rows, 6, 2), initial_state=state)


def test_a_fused_lstm_runs_both_ways_over_any_length():
    assert "BlockLSTM" in both_ways(layers.Bidirectional(layers.LSTM(3)), (3, 5, 2), varying=True)


@pytest.mark.parametrize(
    ("arguments", "keywords"),
    [
        ({"activation": "relu"}, {}),
        ({"recurrent_activation": "hard_sigmoid"}, {}),
        ({"use_bias": False}, {}),
        ({"use_cudnn": False}, {}),
        ({}, {"mask": np.array([[True, False, True], [True, True, False]])}),
    ],
)
def test_any_other_lstm_is_left_to_keras(arguments, keywords):
    assert "BlockLSTM" not in both_ways(layers.LSTM(3, **arguments), (2, 3, 2), **keywords)


def test_keras_gets_its_own_lstm_back_after_blocks_that_overlap():
    first, second = fused_lstms(), fused_lstms()
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None), second.__exit__(None, None, None)
    traced = tf.function(layers.LSTM(2)).get_concrete_function(tf.TensorSpec([None, 3, 2]))
    assert "BlockLSTM" not in {op.type for op in traced.graph.get_operations()}


def spread(x, kernel):
    """A transposed 1x1 convolution with strides of 2."""
    places = tf.one_hot([0, 2, 4, 6, 8], 10)
    return tf.einsum("nhwc,abfc,hy,wx->nyxf", x, kernel, places, places)


@pytest.mark.parametrize(
    ("layer", "by_hand"),
    [
        (
            lambda: layers.Conv2D(4, 1, (3, 2), "same", use_bias=False),
            lambda x, kernel: x[:, ::3, ::2] @ kernel[0, 0],
        ),
        (
            lambda: layers.DepthwiseConv2D(1, 2, use_bias=False),
            lambda x, kernel: x[:, ::2, ::2] * kernel[0, 0, :, 0],
        ),
        (lambda: layers.Conv2DTranspose(4, 1, 2, "same", use_bias=False), spread),
    ],
)
def test_the_gradients_of_a_strided_1x1_convolution(layer, by_hand):
    layer, x = layer(), tf.random.stateless_normal([2, 5, 5, 3], [0, 0])
    layer(x)
    kernel = layer.kernel.value

    def gradients(function):
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_sum(tf.sin(function(x)))
        return tape.gradient(loss, [x, kernel])

    with safe_strided_gradients():
        found = tf.function(gradients, autograph=False)(layer)
    for one, expected in zip(found, gradients(lambda x: by_hand(x, kernel)), strict=True):
        np.testing.assert_allclose(one, expected, atol=1e-4)


def test_a_strided_1x1_convolution_does_not_crash_onednn(lab):
    lab.arrays(x=np.ones((8, 60, 60, 3), np.float32))
    spec = """
        data: {d: {path: data.npz}}
        graph:
          inputs: {x: {shape: [60, 60, 3]}}
          nodes:
            a: {type: Conv2D, in: x, filters: 16, kernel_size: 1, strides: 2, padding: same}
            b: {type: Conv2DTranspose, in: a, filters: 3, kernel_size: 1, strides: 2, padding: same}
            c: {type: Conv1D, in: "reshape(b, [-1, 3600, 3])", filters: 16, kernel_size: 1,
                strides: 2}
        stages: [{type: train, data: d, loss: square(c), optimizer: Adam, steps: 8, batch_size: 8}]
    """
    done = lab.python("-m", "tfpipe", "run", lab.write(spec), TF_ENABLE_ONEDNN_OPTS="1")
    assert done.returncode == 0, done.stderr


SPEC = """
    data: {d: {path: data.npz}}
    graph:
      inputs: {x: {shape: [18, 18, 1]}}
      nodes:
        net:
          in: x
          layers:
            - {type: Conv2D, filters: 8, kernel_size: 3}
            - MaxPooling2D
            - {type: Reshape, target_shape: [8, 64]}
            - {type: LSTM, units: 2}
    stages:
      - {type: train, data: d, loss: square(net - 1), steps: 3, batch_size: 2, shuffle: false,
         optimizer: {type: SGD, learning_rate: 0.1}}
"""
NAMES = [
    *("net.conv2d_1.kernel", "net.conv2d_1.bias"),
    *("net.lstm_1.kernel", "net.lstm_1.recurrent_kernel", "net.lstm_1.bias"),
]


def as_in_keras(run):
    """The spec's model, with the run's first weights."""
    body = layers.Conv2D(8, 3), layers.MaxPooling2D(), layers.Reshape((8, 64)), layers.LSTM(2)
    model = keras.Sequential([keras.Input((18, 18, 1)), *body])
    model.set_weights([run.weights("build")[name] for name in NAMES])
    return model


@pytest.fixture
def images(lab):
    x = np.random.default_rng(0).normal(size=(5, 18, 18, 1)).astype(np.float32)
    lab.arrays(x=x)
    return x


@pytest.fixture
def ops(monkeypatch):
    """The op types of every train stage that is prepared."""
    found, prepare = set(), training.Trainer.__init__

    def noting_ops(trainer, *arguments, **keywords):
        prepare(trainer, *arguments, **keywords)
        found.update(trainer.op_types)

    monkeypatch.setattr(training.Trainer, "__init__", noting_ops)
    return found


@pytest.mark.parametrize("special", [True, False])
def test_a_stage_trains_with_them_as_fit_does_without(lab, images, ops, special):
    """A derivative that no stage asks for does not keep the LSTM from its kernel."""
    run = lab.run(SPEC, {"runtime.special_kernels": special, "graph.nodes.unused": "grad(net, x)"})
    assert ("BlockLSTM" in ops) == special
    assert ("_MklNativeMaxPoolGrad" in ops) == (special and onednn.is_wanted())

    model = as_in_keras(run)
    model.compile(keras.optimizers.SGD(0.1), "mse")
    model.fit(images, np.ones((5, 2)), batch_size=2, shuffle=False, verbose=0)
    for name, expected in zip(NAMES, model.get_weights(), strict=True):
        np.testing.assert_allclose(run.weights()[name], expected, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("arguments", [{}, {"scale": False, "center": False, "epsilon": 0.5}])
def test_a_fused_batch_norm_trains_as_fit_does(lab, images, ops, arguments):
    """The last batch is short, and its few values tell a biased variance from an unbiased one."""
    norm = {"momentum": 0.5, **arguments}
    nodes = [{"type": "Conv2D", "filters": 9, "kernel_size": 3, "use_bias": False}]
    nodes += [{"type": "BatchNormalization", "name": "norm", **norm}, "ReLU"]
    run = lab.run(SPEC, {"graph.nodes.net.layers": nodes})
    assert "FusedBatchNormV3" in ops
    assert ("_MklNativeFusedBatchNormGradV3" in ops) == onednn.is_wanted()

    body = layers.Conv2D(9, 3, use_bias=False), layers.BatchNormalization(**norm), layers.ReLU()
    model = keras.Sequential([keras.Input((18, 18, 1)), *body])
    names = [NAMES[0], *(f"net.norm.{weight.name}" for weight in body[1].weights)]
    model.set_weights([run.weights("build")[name] for name in names])
    model.compile(keras.optimizers.SGD(0.1), "mse")
    model.fit(images, np.ones((5, 16, 16, 9)), batch_size=2, shuffle=False, verbose=0)
    for name, expected in zip(names, model.get_weights(), strict=True):
        np.testing.assert_allclose(run.weights()[name], expected, atol=1e-5, err_msg=name)


@pytest.mark.parametrize(
    ("arguments", "keywords"),
    [
        ({"axis": 1}, {}),
        ({"dtype": "mixed_bfloat16"}, {}),
        ({"trainable": False}, {}),
        ({}, {"training": False}),
        ({}, {"mask": np.ones((2, 16, 16), bool)}),
    ],
)
def test_any_other_batch_norm_is_left_to_keras(arguments, keywords):
    layer = layers.BatchNormalization(**arguments)
    call = tf.function(lambda x: layer(x, **{"training": True} | keywords), autograph=False)
    with fused_batch_norms():
        graph = call.get_concrete_function(tf.TensorSpec([2, 16, 16, 8])).graph
    assert "FusedBatchNormV3" not in {op.type for op in graph.get_operations()}


def test_the_statistics_of_many_pixels_in_one_channel_are_precise():
    """The fused kernel adds them one by one in float32, and Keras adds them in pairs."""
    x = np.random.default_rng(0).normal(200, 10, (128, 128, 128, 1)).astype(np.float32)
    layer = layers.BatchNormalization(momentum=0.0)
    layer.build(x.shape)
    with fused_batch_norms():
        tf.function(lambda x: layer(x, training=True), autograph=False)(x)
    expected = [[x.mean(dtype=np.float64)], [x.var(dtype=np.float64)]]
    np.testing.assert_allclose(layer.get_weights()[2:], expected, rtol=1e-5)


@pytest.mark.parametrize("frozen", [[], ["net.conv2d_1.kernel"]])
def test_pooling_first_does_not_turn_nans_into_zeros(lab, images, frozen):
    convolution = {"type": "Conv2D", "filters": 8, "kernel_size": 3, "activation": "relu"}
    changes = {
        "graph.nodes.net.in": "log(x - 100)",
        "graph.nodes.net.layers": [convolution, "MaxPooling2D"],
        "stages.train.freeze": frozen,
    }
    with pytest.raises(RunError, match="at step 1"):
        lab.run(SPEC, changes)


def test_a_loss_may_hold_the_gradient_of_an_lstm(lab, images):
    """The fused kernel has no second derivative, and a tape misses that of Keras's loop."""
    run = lab.run(SPEC, {"stages.train.steps": 1, "stages.train.loss": "1e4 * grad(net, x) ** 2"})
    model, x = as_in_keras(run), tf.constant(images[:2])
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            inner.watch(x)
            y = model(x)
        loss = 1e4 * tf.reduce_mean(inner.gradient(y, x) ** 2)
    for name, gradient in zip(NAMES, outer.gradient(loss, model.weights), strict=True):
        descent = (run.weights("build")[name] - run.weights()[name]) / 0.1
        np.testing.assert_allclose(descent, gradient, atol=1e-3 * np.abs(gradient).max())
