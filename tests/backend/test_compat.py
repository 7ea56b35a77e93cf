"""Each private part and each patch, alone. After an upgrade, a failure here names what moved."""

import ast
from contextlib import ExitStack
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfpipe
from tfpipe.backend.compat import (
    float64,
    graph_defs,
    keras_layers,
    keras_optimizers,
    random_state,
    tf_kernels,
    tracing,
)

ROWS = np.array([[1.0, 2.0], [3.0, 6.0]], "float32")


def trace(function, *arguments, **options):
    return tf.function(function, autograph=False, **options).get_concrete_function(*arguments)


def built(layer, *shape):
    layer.build((None, *shape))
    return layer


def looped(x):
    return tf.while_loop(lambda value: value < 9, lambda value: [tf.exp(value)], [x])[0]


def test_nothing_outside_compat_patches_or_names_a_private_attribute_in_a_string():
    """Ruff finds the private imports and attributes. These are the forms that it cannot see."""

    def offends(node):
        if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
            return ast.unparse(node).startswith(("tf.", "keras."))
        if not (isinstance(node, ast.Call) and len(node.args) > 1):
            return False
        call, target, name = map(ast.unparse, [node.func, *node.args[:2]])
        if call == "setattr" and target.split(".")[0] in ("tf", "keras"):
            return True
        is_private = name.startswith("'_") and not name.endswith(("__'", "'_asdict'"))
        return call in ("getattr", "hasattr", "setattr") and is_private and target != "self"

    def found_in(path):
        return [node.lineno for node in ast.walk(ast.parse(path.read_bytes())) if offends(node)]

    root = Path(tfpipe.__file__).parent
    found = {path: lines for path in root.rglob("*.py") if (lines := found_in(path))}
    assert {path.parent for path in found} == {root / "backend/compat"}, found


def test_every_patch_ends_with_its_block_even_on_an_error():
    norm = keras.layers.BatchNormalization
    owners = [tf, tf.math, tf.nn, tf.raw_ops, norm, keras.Variable, keras.src.backend.Variable]
    owners += [tf_kernels._LSTM_MODULE, random_state.global_seed_generator()]

    def state():
        gradient = tf_kernels.ops._gradient_registry.lookup("Exp")
        return [gradient, *(dict(vars(owner)) for owner in owners)]

    before = state()
    with pytest.raises(ZeroDivisionError), ExitStack() as patches:
        for patch in (
            float64.exact_constants(),
            keras_layers.recorded_initializers(),
            keras_layers.replica_overrides(print, bool),
            keras_layers.before_renorm_update(print),
            random_state.seeds_from(print),
            tf_kernels.lstm_computed_by(print),
            tf_kernels.gradient_replaced("Exp", print),
        ):
            patches.enter_context(patch)
        raise ZeroDivisionError
    assert state() == before


def test_the_parts_of_a_layer():
    dense = keras.layers.Dense(1, activity_regularizer=keras.regularizers.L1(1.0))
    outer = keras.Sequential([inner := keras.Sequential([dense])])
    result = outer(ROWS)
    assert [each for each in keras_layers.sublayers(outer) if each.weights] == [inner]
    assert dense in keras_layers.all_layers(outer)
    assert [each.name for each in keras_layers.own_weights(dense)] == ["kernel", "bias"]
    np.testing.assert_allclose(keras_layers.activity_losses(outer), [np.abs(result).mean()], 1e-6)
    keras_layers.hold(outer, held := keras.Variable(1.0))
    assert [id(each) for each in keras_layers.own_weights(outer)] == [id(held)]


def test_idf_weights_of_a_lookup_and_of_a_vectorizer():
    for kind in (keras.layers.StringLookup, keras.layers.TextVectorization):
        layer = kind(output_mode="tf_idf", vocabulary=["a", "b"], idf_weights=[1.0, 3.0])
        assert list(keras_layers.idf_weights(layer).numpy()) == [2, 1, 3]


def test_keras_goes_through_a_wrapped_call_once():
    layer = keras.layers.Identity()
    for _ in range(2):
        keras_layers.wrap_call(layer, lambda call: lambda inputs: call(inputs) + 1)
    np.testing.assert_array_equal(layer(ROWS), ROWS + 1)


def test_a_mask_reaches_a_layer_and_leaves_it():
    steps, layer = tf.ones([1, 2, 1]), keras.layers.TimeDistributed(keras.layers.Dense(1))
    keras_layers.set_keras_mask(steps, tf.constant([[True, False]]))
    keras_layers.pass_masks_on(layer)
    assert keras_layers.get_keras_mask(layer(steps)).numpy().tolist() == [[True, False]]


def test_the_graph_of_a_model():
    layers = [keras.layers.ReLU(name="first"), keras.layers.ReLU(name="second")]
    model = keras.Sequential([keras.Input([2]), *layers])
    graph = keras_layers.graph_of(model)
    assert graph is keras_layers.graph_of(graph) is keras_layers.functional(model) is not model
    assert keras_layers.graph_of(layers[0]) is None
    assert [call.operation for call in keras_layers.calls_in(graph)] == layers
    name, index, [source] = keras_layers.keras_origin(graph.output)
    assert (name, index, keras_layers.keras_origin(source)[0]) == ("second", 0, "first")


def test_automatic_names_start_anew_and_then_go_on():
    names = {keras.layers.ReLU().name, keras.layers.ReLU().name}
    with keras_layers.fresh_automatic_names():
        assert keras.layers.ReLU().name == "re_lu"
    assert keras.layers.ReLU().name not in names


def test_initializers_are_recorded():
    with keras_layers.recorded_initializers() as recorded:
        layer = built(keras.layers.Dense(1, kernel_initializer="ones"), 2)
    assert recorded[id(layer.kernel)] is layer.kernel_initializer


def test_batch_normalization_takes_given_moments_and_may_not_write():
    layer = built(keras.layers.BatchNormalization(epsilon=0.0), 2)
    with keras_layers.replica_overrides(lambda *_: (tf.ones(2), tf.ones(2)), lambda: False):
        np.testing.assert_allclose(layer(ROWS, training=True), ROWS - 1, atol=1e-6)
    assert not layer.moving_mean.numpy().any()
    assert keras_layers.reduction_axes(layer) == [0]


def test_the_renorm_hook_comes_before_the_write():
    layer, seen = built(keras.layers.BatchNormalization(renorm=True), 2), []
    with keras_layers.before_renorm_update(lambda: seen.append(layer.renorm_mean.numpy().any())):
        layer(ROWS, training=True)
    assert seen == [False] and layer.renorm_mean.numpy().all()


def test_an_optimizers_slots():
    variables = [keras.Variable([0.0]), keras.Variable([0.0])]
    adam, sgd = keras.optimizers.Adam(beta_1=0.5, beta_2=0.75), keras.optimizers.SGD(1.0, 0.5)
    for optimizer, expected in ((adam, [[2], [4]]), (sgd, [[-4]])):
        optimizer.apply([tf.zeros(1), tf.constant([4.0])], variables)
        slots = keras_optimizers.slots(optimizer, variables[1])
        assert [slot.numpy().tolist() for slot in slots] == expected


def test_decay_is_exempted_by_variable_and_still_by_name():
    variables = [keras.Variable(0.0, name=name) for name in ("bias", "gamma", "kernel")]
    optimizer = keras.optimizers.AdamW()
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    keras_optimizers.exempt_from_decay(optimizer, variables[1:2])
    optimizer.build(variables)
    assert [keras_optimizers.decays(optimizer, each) for each in variables] == [False, False, True]


def test_a_variable_is_renamed_for_the_block():
    variable = keras.Variable(0.0, name="old")
    with keras_optimizers.renamed({"new": variable}):
        assert (variable.path, variable.value.name) == ("new", "new:0")
    assert (variable.path, variable.value.name) == ("old", "old:0")


def test_global_seeds_go_on_after_the_block():
    def draws(disturbed):
        with random_state.own_global_seeds():
            tf.random.set_seed(1)
            random_state.adopt_seed_generator(keras.random.SeedGenerator(1))
            trace(lambda: tf.random.uniform([]))  # takes an op's seed
            if disturbed:
                with random_state.own_global_seeds():
                    tf.random.set_seed(2)
                    tf.random.uniform([]), keras.random.uniform([])
            return [float(draw([])) for draw in (tf.random.uniform, keras.random.uniform)]

    assert draws(True) == draws(False)


def test_layers_and_unseeded_calls_draw_from_the_stream():
    layer, ones = keras.layers.Dropout(0.5), tf.ones([64])

    def draws():
        return [layer(ones, training=True).numpy(), keras.random.uniform([64]).numpy()]

    def stream():
        return tf.constant([1, 2])

    with random_state.seeds_from(stream, layer):
        first = draws()
        layer.add_loss(tf.constant(3.0))
        with random_state.preserving_call_state(layer), random_state.seeds_from(stream, layer):
            draws()
        assert keras_layers.activity_losses(layer) == [3]
        np.testing.assert_array_equal(draws(), first)
    assert (np.array(draws()) != first).any(axis=1).all()


def test_philox_starts_as_in_tensorflows_kernel():
    seed = tf.constant([1, 2])
    key, counter = random_state.philox_key_and_counter(seed)
    drawn = tf.raw_ops.StatelessRandomUniformV2(shape=[4], key=key, counter=counter, alg=1)
    np.testing.assert_array_equal(drawn, tf.raw_ops.StatelessRandomUniform(shape=[4], seed=seed))


def test_a_seeded_op_restarts():
    def draw():
        return float(tf.raw_ops.RandomUniform(shape=[1], dtype=tf.float32, seed=5, seed2=7)[0])

    first, second = draw(), draw()
    random_state.restart_random_ops()
    assert draw() == first != second


def test_determinism_is_read_and_turned_off():
    was_on = random_state.is_op_determinism_enabled()
    tf.config.experimental.enable_op_determinism()
    assert random_state.is_op_determinism_enabled()
    random_state.disable_op_determinism()
    assert not random_state.is_op_determinism_enabled()
    if was_on:
        tf.config.experimental.enable_op_determinism()


def test_a_variable_made_outside_the_trace_causes_no_second_trace():
    made = []

    def function(x):
        with tracing.outside_the_trace():
            made.append(tf.Variable(2.0))
        return x * made[-1]

    traced = trace(function, tf.TensorSpec([]))
    assert (len(made), float(tracing.call_flat(traced, [tf.constant(3.0)]))) == (1, 6)


def test_ops_are_found_in_a_loop_and_told_from_those_of_its_gradient():
    seen = {}

    def note(op):
        seen[op.type] = tracing.is_in_gradient_body(op)

    with tracing.on_each_op(note):
        graph = trace(lambda x: tf.gradients(looped(x), x), tf.TensorSpec([])).graph
    assert (seen["Exp"], seen["Mul"]) == (False, True)
    assert "Exp" in {op.type for op in tracing.all_ops(graph)}


def test_the_body_of_a_tensorflow_1_function_is_found():
    from tensorflow.python.framework.function import Defun

    old = Defun(tf.float32)(lambda x: tf.exp(x))
    graph = trace(
        lambda x: tf.raw_ops.PartitionedCall(args=[x], Tout=[tf.float32], f=old), 1.0
    ).graph
    old.add_to_graph(graph)
    assert "Exp" in {op.type for op in tracing.all_ops(graph)}


def test_an_ops_result_is_replaced():
    with tracing.on_each_op(lambda op: [op.outputs[0] + 1] if op.type == "Neg" else None):
        traced = trace(lambda x: -x, tf.TensorSpec([]))
    assert traced(tf.constant(3.0)) == -2


def test_flags_are_stored_in_the_graph():
    with tf.Graph().as_default() as graph:
        tracing.set_flag(tf.no_op().graph.get_operations()[0], "_flag")
        with tracing.flagging_ops("_flag"):
            tf.no_op()
        tf.no_op()
    assert ["_flag" in node.attr for node in graph.as_graph_def().node] == [True, True, False]


@pytest.mark.parametrize("jit", [False, True])
def test_a_trace_knows_whether_it_is_for_xla(jit):
    seen = []
    trace(lambda: seen.append(tf_kernels.is_for_xla()), jit_compile=jit)
    assert seen == [jit]


def test_onednn_takes_the_place_of_a_convolution():
    if not tf_kernels.onednn_is_idle():
        pytest.skip("TensorFlow has no oneDNN here, or chooses it by itself")

    def function(images):
        result = tf.nn.conv2d(images, tf.ones([2, 2, 1, 1]), 1, "VALID")
        total = tf.negative(result)
        assert tf_kernels.replace_with_onednn(result.op) is total.op.inputs[0].op
        return total

    assert tf.function(function, autograph=False)(ROWS[None, ..., None]).numpy().item() == -12


def test_keras_offers_an_lstm_and_runs_its_own_if_that_is_declined():
    offers = []

    def decline(inputs, output, memory, mask, **options):
        offers.append(set(options))
        raise NotImplementedError

    with tf_kernels.lstm_computed_by(decline):
        assert keras.layers.LSTM(3)(ROWS[..., None]).shape == (2, 3)
    weights = {"kernel", "recurrent_kernel", "bias"}
    flags = {"return_sequences", "go_backwards", "unroll"}
    assert offers[-1] == weights | flags | {"activation", "recurrent_activation"}


@pytest.mark.parametrize(("given", "expected"), [([7.0], 7), (None, 1)])
def test_a_gradient_is_replaced_or_left(given, expected):
    with tf_kernels.gradient_replaced("Exp", lambda *_: given and tf.unstack(given)):
        traced = trace(lambda x: tf.gradients(tf.exp(x), x)[0], tf.TensorSpec([]))
    assert traced(tf.constant(0.0)) == expected


def test_keras_keeps_constants_whole_in_float64():
    x = tf.constant([-1.0, 0.1], tf.float64)
    with float64.exact_constants():
        assert float(keras.ops.cast(0.1, "float64")) == 0.1
        assert float(tf.cast(tf.math.log(tf.convert_to_tensor(2.0)), tf.float64)) == np.log(2)
        assert float(keras.ops.leaky_relu(x, 0.1)[0]) == -0.1
        assert keras.ops.digitize(x, [0.1, 0.1 + 1e-12]).numpy().tolist() == [0, 1]


def test_a_variable_is_frozen_and_folded_and_a_loop_stays_whole():
    variable = tf.Variable(2.0)
    traced = trace(lambda x: looped(x) + tf.square(variable), tf.TensorSpec([]))
    handle, result = traced.inputs[-1].op.name, traced.outputs[0].op.name
    frozen = graph_defs.variables_to_constants(
        traced.graph.as_graph_def(), {handle: np.array(2, "float32")}
    )
    folded = graph_defs.run_grappler(frozen, [result], ["function", "constfold"])
    ops = {node.op for node in folded.node}
    assert "StatelessWhile" in ops and not ops & {"Square", "ReadVariableOp", "Switch"}
    constants = [node.attr["value"].tensor for node in folded.node if node.op == "Const"]
    assert 4 in map(tf.make_ndarray, constants)


def test_the_protobufs_read_what_tensorflow_writes(tmp_path):
    (tmp_path / "words.txt").touch()
    module = tf.Module()
    module.weight, module.words = tf.Variable(1.0), tf.saved_model.Asset(tmp_path / "words.txt")
    tf.saved_model.save(module, str(tmp_path / "model"))
    saved = graph_defs.SavedModel.FromString((tmp_path / "model/saved_model.pb").read_bytes())
    [asset] = saved.meta_graphs[0].asset_file_def
    assert graph_defs.AssetFileDef.FromString(asset.SerializeToString()).filename == "words.txt"
    reader = tf.train.load_checkpoint(str(tmp_path / "model/variables/variables"))
    stored = reader.get_tensor(graph_defs.OBJECT_GRAPH_KEY)
    root = graph_defs.TrackableObjectGraph.FromString(stored).nodes[0]
    assert "weight" in {child.local_name for child in root.children}


def test_a_generated_module_of_ops_is_recognized():
    from tensorflow.python.ops import gen_math_ops

    assert graph_defs.is_op_wrapper(vars(gen_math_ops))
    assert not graph_defs.is_op_wrapper(vars(tf.math))
