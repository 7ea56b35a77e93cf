from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfpipe.backend.optimizers.frozen_slices import FrozenSlices
from tfpipe.graph.partition import Reason
from tfpipe.graph.variables import Slice

START = np.arange(-5, 7, dtype="float32").reshape(4, 3) * -0.1  # it has a negative zero
ROWS, COLUMN = (range(2), range(3)), (range(4), range(1, 2))
MODES = {"eager": lambda f: f, "graph": tf.function, "xla": tf.function(jit_compile=True)}


def pinned(*boxes, **options):
    variable = keras.Variable(START, **options)
    parts = {Slice("w", START.shape, box): Reason("freeze") for box in boxes}
    mask = np.zeros(START.shape, bool)
    for box in boxes:
        mask[np.ix_(*box)] = True
    model = SimpleNamespace(variables={"w": variable})
    return variable, FrozenSlices(model, {"w": parts} if parts else {}), mask


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("sparse", [False, True])
def test_the_part_is_kept_and_the_rest_follows_numpy(mode, sparse):
    variable, pins, mask = pinned(ROWS, COLUMN)
    variable.constraint = lambda value: tf.maximum(value, -0.3)
    optimizer = keras.optimizers.SGD(0.1, momentum=0.9, weight_decay=0.5)
    optimizer.build([variable])

    @MODES[mode]
    def step():
        ones = tf.ones(START.shape)
        gradient = tf.IndexedSlices(ones, tf.range(4), tf.shape(ones)) if sparse else ones
        with pins.kept():
            optimizer.apply([pins.mask("w", gradient)], [variable])

    expected, velocity = START, 0
    for _ in range(2):
        step()
        velocity = 0.9 * velocity - 0.1
        expected = np.maximum(expected * 0.95 + velocity, -0.3)
    assert variable.numpy()[mask].tobytes() == START[mask].tobytes()
    np.testing.assert_allclose(variable.numpy()[~mask], expected[~mask], atol=1e-6)


@pytest.mark.parametrize("boxes", [[ROWS], [COLUMN], [ROWS, COLUMN]])
def test_masks_give_zero_even_for_nan_and_keep_a_gradient_sparse(boxes):
    variable, pins, mask = pinned(*boxes)
    gradient, rows = np.where(mask, np.nan, START), [3, 0, 3]
    expected = np.where(mask, 0, START)
    sparse = pins.mask("w", tf.IndexedSlices(tf.constant(gradient[rows]), tf.constant(rows)))
    assert np.array_equal(sparse.values, expected[rows])
    assert np.array_equal(pins.mask("w", tf.constant(gradient)), expected)
    assert np.array_equal(pins.free_part("w", variable), expected)


def test_with_nothing_pinned_it_adds_no_op():
    _, pins, _ = pinned()
    with tf.Graph().as_default() as graph, pins.kept():
        gradient = tf.constant(START)
        assert pins.mask("w", gradient) is pins.free_part("w", gradient) is gradient
    assert len(graph.get_operations()) == 1
