from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfpipe.backend.pretrained.opener import open_graph, open_source
from tfpipe.backend.pretrained.sources.modes import find_modes
from tfpipe.backend.pretrained.sources.values import constant_for
from tfpipe.errors import InputError

v1 = tf.compat.v1


@pytest.mark.parametrize(
    ("text", "dtype", "wanted"),
    [
        ("False", tf.bool, False),
        ("1", tf.bool, True),
        ("true", tf.uint8, 1),
        ("3.0", tf.int32, 3),
        ("9007199254740993", tf.int64, 2**53 + 1),
        ("1e-1", tf.float32, np.float32(0.1)),
        ("-inf", tf.float32, -np.inf),
        ("[[1, 2.], [.5, -4]]", tf.float64, [[1, 2], [0.5, -4]]),
        ("007", tf.string, b"007"),
        ('["a b", "c"]', tf.string, [b"a b", b"c"]),
    ],
)
def test_a_constant_takes_the_placeholder_s_type(text, dtype, wanted):
    value = constant_for("c", text, tf.TensorSpec(None, dtype))
    assert (value.tolist(), tf.as_dtype(value.dtype)) == (wanted, dtype)


@pytest.mark.parametrize(
    ("text", "dtype"),
    [
        ("0.5", tf.int32),
        ("0.5", tf.bool),
        ("256", tf.uint8),
        ("-1", tf.uint64),
        ("nan", tf.int32),
        ("1e39", tf.float32),
        ("no", tf.bool),
        ("", tf.float32),
        ("0,5", tf.float32),
        ("[1, [2]]", tf.float32),
        ("[1, 2, 3]", tf.float32),
        ("gone.npy", tf.float32),
    ],
)
def test_a_constant_that_would_change_is_refused(text, dtype):
    with pytest.raises(InputError):
        constant_for("c", text, tf.TensorSpec([2], dtype))


def noisy(x):
    return x + tf.random.uniform([2])


def switch(p, if_true, if_false):
    no, yes = tf.raw_ops.Switch(data=tf.ones([2]), pred=p)
    return tf.raw_ops.Merge(inputs=[if_false(no), if_true(yes)])


def draw(x):
    return tf.raw_ops.RandomUniform(shape=tf.cast(x, tf.int32), dtype=tf.float32)


@pytest.mark.parametrize(
    ("dtype", "use", "inference"),
    [
        (tf.bool, lambda p, x: tf.cond(p, lambda: noisy(x), lambda: x), 0),
        (tf.bool, lambda p, x: tf.cond(p, lambda: x, lambda: noisy(x)), 1),
        (tf.bool, lambda p, x: tf.cond(~p, lambda: noisy(x), lambda: x), 1),
        (tf.bool, lambda p, x: tf.where(p, noisy(x), x), 0),
        (tf.uint8, lambda p, _: switch(tf.cast(p, tf.bool), draw, tf.identity), 0),
        (tf.bool, lambda p, _: switch(p, tf.identity, draw), 1),
        (tf.float32, lambda p, x: x * tf.floor(p + tf.random.uniform([2])), 1),
        (tf.float32, lambda p, x: tf.nn.dropout(x, rate=p), 0),
        (tf.float32, lambda p, x: v1.nn.dropout(x, keep_prob=p), 1),
        (tf.float32, lambda p, x: tf.function(tf.nn.dropout, autograph=False)(x, p), 0),
        (tf.bool, lambda p, x: tf.cond(p, lambda: -x, lambda: x), None),
        (tf.float32, lambda p, x: p + tf.random.uniform([2]) + x, None),
    ],
)
def test_a_mode_is_known_by_its_use(dtype, use, inference):
    with tf.Graph().as_default() as graph:
        use(v1.placeholder(dtype, [], name="p"), v1.placeholder(tf.float32, [2], name="x"))
    found = {name: mode.inference for name, mode in find_modes(graph.as_graph_def()).items()}
    assert found == ({} if inference is None else {"p": inference})


def stored_graph(path, build):
    with tf.Graph().as_default() as graph:
        tf.identity(build(v1.placeholder(tf.int64, [None], "x")), name="y")
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return path


def test_a_checkpoint_that_is_not_read_gets_a_warning(tmp_path):
    frozen = stored_graph(tmp_path / "frozen.pb", lambda x: 2 * x)
    prefix = tf.train.Checkpoint(w=tf.Variable(3)).write(str(tmp_path / "newer"))
    assert not open_source(frozen, ["y"]).diagnostics
    [warning] = open_source(frozen, ["y"], checkpoint=Path(prefix)).diagnostics
    assert "nothing is taken from" in warning.message


def test_every_output_of_a_shared_layer_has_a_name(tmp_path):
    a, b = keras.Input([1], name="a"), keras.Input([1], name="b")
    inner, outer = keras.layers.Rescaling(2, name="inner"), keras.layers.Rescaling(5, name="tower")
    keras.Model([a, b], [outer(inner(a)), outer(inner(b))]).save(path := tmp_path / "m.keras")
    names = sorted(open_graph(path).signatures["serving_default"].outputs)
    results = open_source(path, [*names, "inner"]).run({"a": np.ones((1, 1)), "b": [[3.0]]})
    found = {name: result.item() for name, result in results.items()}
    assert found == {"tower_output_0": 10, "tower": 30, "inner": 2}


def test_a_table_that_nothing_fills_is_refused(tmp_path):
    def look_up(x):
        return tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, -1).lookup(x)

    with pytest.raises(InputError, match="nothing fills the table"):
        open_source(stored_graph(tmp_path / "graph.pb", look_up), ["y"])
