"""The passes together, on hand-built graphs whose unchanged results are the expected ones."""

from collections import Counter

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfpipe.backend.graphdef import passes
from tfpipe.backend.graphdef.graphs import all_nodes
from tfpipe.backend.graphdef.model import Model
from tfpipe.backend.pretrained.sources import function
from tfpipe.errors import RunError
from tfpipe.export import audit, randomness
from tfpipe.export.formats.graph_def import runner

v1, raw = tf.compat.v1, tf.raw_ops
IMAGE, ROWS = (2, 6, 6, 4), (2, 4)


def weights(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype("float32")


BIAS, MEAN, BETA, GAMMA = (weights(4, seed=seed) for seed in range(4))
VARIANCE = weights(4, seed=4) ** 2 + 0.3


@pytest.fixture(params=["switches", "functions"])
def control_flow(request):
    if request.param == "switches":
        v1.disable_control_flow_v2()
    yield request.param
    v1.enable_control_flow_v2()


def built(body, shape=ROWS, **state):
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None, *shape[1:]], name="x")
        results = tf.nest.flatten(body(x))
    outputs = {f"y{index}": result.name for index, result in enumerate(results)}
    return Model(graph.as_graph_def(), {"x": "x:0"}, outputs, **state)


def run(model, shape=ROWS):
    with v1.Session(graph=model.imported()) as session:
        return session.run(list(model.outputs.values()), {"x:0": weights(*shape)})


def optimized(body, shape=ROWS, expected=None, **state):
    """The ops that are left, once the results are seen to be right."""
    model = built(body, shape, **state)
    result = passes.optimize(model)
    audit.check_clean(result, None)
    wanted = run(model, shape) if expected is None else [expected]
    for actual, right in zip(run(result, shape), wanted, strict=True):
        np.testing.assert_allclose(actual, right, atol=1e-5 * np.abs(right).max())
    return Counter(node.op for node in all_nodes(result.graph))


def flag(value):
    return v1.placeholder_with_default(value, [])


def conv(x):
    return tf.nn.conv2d(x, weights(3, 3, 4, 4), 1, "SAME")


def norm(x):
    return tf.nn.batch_normalization(x, MEAN, VARIANCE, BETA, GAMMA, 1e-3)


def fused(op, **options):
    statistics = {"scale": GAMMA, "offset": BETA, "mean": MEAN, "variance": VARIANCE}
    return lambda x: op(x=x, **statistics, **{"epsilon": 0.1, "is_training": False, **options})[0]


PRODUCTS = {
    "conv": (conv, IMAGE),
    "conv1d": (lambda x: tf.nn.conv1d(x, weights(3, 4, 4), 1, "SAME"), (2, 6, 4)),
    "conv3d": (lambda x: tf.nn.conv3d(x, weights(2, 2, 2, 4, 4), [1] * 5, "SAME"), (2, 3, 3, 3, 4)),
    "depthwise": (
        lambda x: tf.nn.depthwise_conv2d(x, weights(3, 3, 2, 2), [1] * 4, "SAME"),
        (2, 6, 6, 2),
    ),
    "transposed": (
        lambda x: tf.nn.conv2d_transpose(x, weights(3, 3, 4, 4), (2, 12, 12, 4), 2),
        IMAGE,
    ),
    "dilated": (lambda x: tf.nn.atrous_conv2d(x, weights(3, 3, 4, 4), 2, "SAME"), IMAGE),
    "matmul": (lambda x: x @ weights(4, 4), ROWS),
    "transposed matmul": (lambda x: tf.matmul(x, weights(4, 4), transpose_b=True), ROWS),
    "batched matmul": (lambda x: tf.matmul(x, weights(4, 4)), IMAGE),
    "tensordot": (lambda x: tf.tensordot(x, weights(4, 4), 1), IMAGE),
}
NORMS = {
    "v1": fused(raw.FusedBatchNorm),
    "v2": fused(raw.FusedBatchNormV2),
    "v3": fused(raw.FusedBatchNormV3),
    "divided": lambda x: (x - MEAN) / np.sqrt(VARIANCE) * GAMMA + BETA,
    "reshaped": lambda x: BETA.reshape(1, 1, 1, 4) - GAMMA.reshape(1, 1, 4) * x,
}
ARITHMETIC = {"Mul", "AddV2", "Sub", "RealDiv"}


@pytest.mark.parametrize(("product", "shape"), PRODUCTS.values(), ids=PRODUCTS)
def test_batch_norm_folds_through_a_bias(product, shape):
    ops = optimized(lambda x: norm(tf.nn.bias_add(product(x), BIAS)), shape)
    assert ops["BiasAdd"] == 1
    assert not ARITHMETIC & set(ops)


@pytest.mark.parametrize("form", NORMS.values(), ids=NORMS)
def test_each_form_of_batch_norm_leaves_what_a_runtime_fuses(form):
    ops = optimized(lambda x: tf.nn.relu6(form(conv(x) + BIAS)), IMAGE)
    assert set(ops) == {"Placeholder", "Const", "Conv2D", "BiasAdd", "Relu6", "Identity"}


@pytest.mark.parametrize("scaled", [True, False])
def test_the_oldest_batch_norm_folds(scaled):
    model = built(lambda x: fused(raw.FusedBatchNorm)(conv(x)), IMAGE)
    model.graph.versions.producer = 8
    (node,) = (node for node in model.graph.node if node.op == "FusedBatchNorm")
    x, gamma, beta, mean, variance = node.input
    node.op, node.input[:] = "BatchNormWithGlobalNormalization", [x, mean, variance, beta, gamma]
    for key in set(node.attr) - {"T"}:
        del node.attr[key]
    node.attr["variance_epsilon"].f, node.attr["scale_after_normalization"].b = 0.1, scaled
    normal = (conv(weights(*IMAGE)) - MEAN) / np.sqrt(VARIANCE + 0.1)
    (actual,) = run(passes.optimize(model), IMAGE)
    np.testing.assert_allclose(actual, normal * (GAMMA if scaled else 1) + BETA, atol=1e-4)


def test_channels_first_folds_along_its_own_axis():
    def body(x):
        y = tf.nn.conv2d(x, weights(3, 3, 4, 4), 1, "SAME", data_format="NCHW")
        return fused(raw.FusedBatchNormV3, data_format="NCHW")(y)

    # A CPU cannot run this convolution, so its folded weights are read instead.
    graph = passes.optimize(built(body, (2, 4, 4, 4))).graph
    bias, kernel = sorted(
        (tf.make_ndarray(n.attr["value"].tensor) for n in graph.node if n.op == "Const"),
        key=np.ndim,
    )
    scale = GAMMA / np.sqrt(VARIANCE + 0.1)
    np.testing.assert_allclose(kernel, weights(3, 3, 4, 4) * scale, rtol=1e-5)
    np.testing.assert_allclose(bias, BETA - MEAN * scale, rtol=1e-5)
    assert [n.attr["data_format"].s for n in graph.node if n.op == "BiasAdd"] == [b"NCHW"]


def test_a_fold_follows_the_channels_through_a_transpose():
    def body(x):
        return tf.transpose(conv(x), [0, 3, 1, 2]) * GAMMA[:, None, None] + BETA[:, None, None]

    assert not ARITHMETIC & set(optimized(body, (2, 4, 4, 4)))


@pytest.mark.parametrize(
    "after",
    [
        lambda y: norm(y) + tf.tanh(y),
        lambda y: [norm(y), y],
        lambda y: norm(tf.nn.relu(y)),
        lambda y: y * GAMMA.reshape(4, 1),
        lambda y: y * GAMMA.reshape(1, 1, 1, 1, 4),
        lambda y: norm(tf.transpose(y, [0, 1, 3, 2])),
        lambda y: tf.reshape(y, [-1, 2]) * GAMMA[:2],
    ],
    ids=["read twice", "an output", "activated", "rows", "larger", "transposed", "regrouped"],
)
def test_a_scale_that_cannot_be_folded_stays(after):
    assert "Mul" in optimized(lambda x: after(conv(x)), (2, 4, 4, 4))


def test_batch_norm_in_training_mode_stays():
    form = fused(raw.FusedBatchNormV3, is_training=True)
    assert "FusedBatchNormV3" in optimized(lambda x: form(conv(x)), IMAGE)


def test_a_shared_kernel_is_not_copied_for_each_scale():
    def body(x):
        kernel = tf.constant(weights(4, 4))
        for step in range(4):
            x = tf.tanh(x @ kernel * weights(4, seed=step))
        return x

    assert optimized(body)["Mul"] == 4


def test_large_results_are_not_folded_into_the_file():
    model = built(lambda x: x[0, 0] * tf.range(1e6))
    assert passes.optimize(model).graph.ByteSize() < 10_000


def uniform(x):
    return tf.random.uniform(tf.shape(x))


def alpha_dropout(x, rate):
    kept = tf.cast(uniform(x) >= rate, tf.float32)
    a = ((1 - rate) * (1 + rate * 1.758**2)) ** -0.5
    return a * (x * kept - 1.758 * (1 - kept)) + a * 1.758 * rate


DROPOUTS = {
    "floor": lambda x, r: x / (1 - r) * tf.floor(1 - r + uniform(x)),
    "cast": lambda x, r: x / (1 - r) * tf.cast(uniform(x) >= r, tf.float32),
    "select": lambda x, r: v1.where(uniform(x) >= r, x / (1 - r), tf.zeros_like(x)),
    "tf.nn": tf.nn.dropout,
    "stateless": lambda x, r: tf.nn.experimental.stateless_dropout(
        x, r, tf.random.uniform([2], 0, 99, tf.int32)
    ),
    "noise shape": lambda x, r: tf.nn.dropout(x, r, tf.stack([tf.shape(x)[0], 1])),
    "fixed noise shape": lambda x, r: tf.nn.dropout(x, r, [1, 4]),
    "gaussian": lambda x, r: x * tf.random.normal(tf.shape(x), 1.0, tf.sqrt(r / (1 - r))),
    "added noise": lambda x, r: x + tf.random.normal(tf.shape(x), 0.0, r),
    "alpha": alpha_dropout,
}


@pytest.mark.parametrize("form", DROPOUTS.values(), ids=DROPOUTS)
def test_dropout_at_rate_zero_goes(form):
    assert set(optimized(lambda x: form(x, flag(0.0)))) == {"Placeholder", "Identity"}


@pytest.mark.parametrize("form", DROPOUTS.values(), ids=DROPOUTS)
def test_dropout_at_another_rate_stays_and_is_reported(form):
    model = passes.optimize(built(lambda x: form(x, flag(0.5))))
    audit.check_clean(model, None)
    assert randomness.kept_draws(model)
    assert randomness.unrepeatable_outputs(model) == ["y0"]


def test_a_mask_that_broadcasts_still_does():
    ops = optimized(lambda x: x * tf.floor(1 + tf.random.uniform([3, tf.shape(x)[0], 4])))
    assert "RandomUniform" not in ops


def test_idle_dropout_is_a_leftover_and_does_not_excuse_an_output_from_the_proof():
    model = built(lambda x: DROPOUTS["floor"](x, 0.0))
    assert randomness.unrepeatable_outputs(model) == randomness.kept_draws(model) == []
    with pytest.raises(RunError, match="random op"):
        audit.check_clean(model, None)


def test_nested_conditionals_go(control_flow):
    def body(x):
        on = tf.cast(tf.identity(flag(1)), tf.bool)
        return tf.cond(on, lambda: tf.cond(~on, lambda: uniform(x), lambda: -x), lambda: tf.exp(x))

    assert set(optimized(body)) == {"Placeholder", "Neg", "Identity"}


def test_a_decided_conditional_goes_from_inside_an_open_one(control_flow):
    def body(x):
        off = flag(False)
        inner = lambda: tf.cond(off, lambda: tf.exp(x), lambda: tf.sin(x))  # noqa: E731
        return [tf.cond(sign * x[0, 0] > 0, inner, lambda: -x) for sign in (1, -1)]

    assert "Exp" not in optimized(body)


def test_a_loop_stays_and_is_cleaned_inside(control_flow):
    def body(x):
        training, rate = flag(False), flag(0.0)

        def step(count, y):
            y = tf.nn.dropout(norm(y @ weights(4, 4)), rate)
            return count + 1, tf.cond(training, lambda: tf.exp(y), lambda: tf.tanh(y))

        return tf.while_loop(lambda count, _: count < 3, step, (0, x))[1]

    ops = set(optimized(body))
    assert ops & {"LoopCond", "While", "StatelessWhile"}
    assert ops & {"Exp", "RandomUniform", "Mul", "If", "StatelessIf"} == set()


def test_a_flag_that_a_loop_changes_is_not_taken_for_a_constant(control_flow):
    def step(count, on, y):
        return count + 1, ~on, tf.cond(on, lambda: tf.sin(y), lambda: -y)

    ops = optimized(lambda x: tf.while_loop(lambda n, *_: n < 3, step, (0, flag(True), x))[2])
    assert {"Sin", "Neg"} <= set(ops)


def test_a_dead_switch_is_a_leftover(control_flow):
    model = built(lambda x: tf.cond(tf.constant(True), lambda: -x, lambda: x))
    with pytest.raises(RunError, match="dead branch"):
        audit.check_clean(model, None)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    ("control_flow", "resource"),
    [("switches", False), ("switches", True), ("functions", True)],
    indirect=["control_flow"],
)
def test_in_place_updates_go(control_flow, resource, training):
    def body(x):
        mean = v1.Variable(np.zeros(4, "float32"), name="mean", use_resource=resource)

        def train():
            batch = tf.reduce_mean(x, 0)
            with tf.control_dependencies([v1.assign_sub(mean, 0.1 * (mean - batch))]):
                return tf.identity(batch)

        return x - tf.cond(flag(training), train, lambda: tf.identity(mean))

    x = weights(*ROWS)
    ops = optimized(body, expected=x - (x.mean(0) if training else MEAN), variables={"mean": MEAN})
    assert set(ops) <= {"Placeholder", "Const", "Mean", "Sub", "Identity"}


@pytest.mark.parametrize("resource", [False, True])
def test_a_gathered_variable_is_frozen(resource):
    def body(x):
        table = v1.Variable(tf.zeros([4, 3]), name="table", use_resource=resource)
        return tf.gather(table, tf.argmax(x, 1))

    expected = weights(4, 3)[weights(*ROWS).argmax(1)]
    assert "GatherV2" in optimized(body, expected=expected, variables={"table": weights(4, 3)})


@pytest.mark.parametrize("version", ["", "V2"])
def test_a_table_needs_no_init_op(version):
    def body(x):
        table = getattr(raw, f"HashTable{version}")(key_dtype=tf.int64, value_dtype=tf.float32)
        getattr(raw, f"InitializeTable{version}")(
            table_handle=table, keys=np.arange(4), values=BIAS
        )
        find = getattr(raw, f"LookupTableFind{version}")
        return find(table_handle=table, keys=tf.argmax(x, 1), default_value=0.0)

    assert "LookupTableImportV2" in optimized(body, expected=BIAS[weights(*ROWS).argmax(1)])


@pytest.mark.parametrize(("slope", "op"), [(0.2, "LeakyRelu"), (2.0, "Maximum")])
def test_a_leaky_relu_becomes_one_op(slope, op):
    assert op in optimized(lambda x: tf.maximum(slope * x, x))


def test_a_seed_may_come_from_an_input_but_may_not_be_frozen():
    optimized(lambda x: tf.random.stateless_normal([3], tf.cast(x[0, :2], tf.int32)))
    with pytest.raises(RunError, match="random op"):
        optimized(lambda x: tf.random.stateless_normal(tf.shape(x), [1, 2]))


def test_keras_dropout_in_training_mode_draws_anew_on_each_call():
    layer = keras.layers.Dropout(0.5)
    traced = tf.function(lambda i: {"y": layer(i["x"], training=True)}, autograph=False)
    original = function.read(traced.get_concrete_function({"x": tf.TensorSpec([200])}))
    assert randomness.unrepeatable_outputs(original) == ["y"]
    model = passes.optimize(original)
    audit.check_clean(model, None)
    call = runner(model)
    first, second = (call({"x": np.ones(200, "float32")})["y"] for _ in range(2))
    assert set(first) == {0, 2}
    assert (first != second).any()
