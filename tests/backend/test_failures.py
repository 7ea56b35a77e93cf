"""The cause of an error from TensorFlow is kept, and what surrounds it is not."""

import pytest
import tensorflow as tf

from tfpipe.backend.runtime.failures import cause_of, in_plugin
from tfpipe.errors import listing


def refuse(x):
    raise ValueError("no such word")


def in_a_session(function, x):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        fed = tf.compat.v1.placeholder(tf.int32, [1])
        session.run(function(fed), {fed: x})


def in_a_function(function, x):
    tf.function(function, autograph=False)(tf.constant(x))


@pytest.mark.parametrize("run", [in_a_session, in_a_function])
@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: tf.gather([1.0, 2.0], x), "indices[0] = 9 is not in [0, 2)"),
        (lambda x: tf.numpy_function(refuse, [x], tf.int32), "ValueError: no such word"),
    ],
)
def test_only_the_cause_is_left(run, function, cause):
    with pytest.raises(tf.errors.OpError) as raised:
        run(function, [9])
    assert cause_of(raised.value) == cause


def test_the_cause_of_an_error_while_compiling():
    with pytest.raises(tf.errors.OpError) as raised:
        tf.function(lambda n: tf.ones(2) + tf.ones(n), jit_compile=True)(tf.constant([3]))
    assert cause_of(raised.value).startswith("Incompatible shapes")
    assert len(cause_of(raised.value)) == len("Incompatible shapes: [2] vs. [3]")


def test_no_part_of_tfpipe_is_taken_for_a_plugin():
    with pytest.raises(TypeError) as raised:
        listing(None)
    error = raised.value
    assert f"It was raised at {__file__}:" in in_plugin(error)
    assert in_plugin(error.with_traceback(raised.tb.tb_next)) == ""
