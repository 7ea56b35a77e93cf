"""Whatever is said to treat each example alone is held to that, by changing the other rows."""

import inspect
import itertools
import re

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.backend.test_every_layer import COVERED, INPUTS, recipe, wired
from tfpipe.backend.compat import keras_layers
from tfpipe.backend.lowering import functions, masks, rowwise
from tfpipe.spec.keras import catalog, releases

RANDOM = np.random.default_rng(0)
ROW = 1  # the one that is kept


def with_others_changed(array, axis=0):
    """In another order and, unless they are indices, larger."""
    others = np.roll(array, 1, axis).ravel()[::-1].reshape(array.shape)
    changed = others * 1e5 if array.dtype.kind == "f" else (others + 1) % 3
    np.moveaxis(changed, axis, 0)[ROW] = np.moveaxis(array, axis, 0)[ROW]
    return changed


def agree_in_the_kept_row(compute, arrays, axis=0):
    """With other neighbours and, if it is a row of the batch, with none."""

    def kept(given, place):
        results = tf.nest.flatten(compute(*map(tf.constant, given)))
        return [np.take(result, place, axis) for result in results]

    trials = [kept([with_others_changed(array, axis) for array in arrays], ROW)]
    if axis == 0:
        trials.append(kept([array[ROW : ROW + 1] for array in arrays], 0))
    return all(
        np.shape(a) == np.shape(b) and np.allclose(a, b, rtol=1e-3, atol=1e-4, equal_nan=True)
        for trial in trials
        for a, b in zip(kept(arrays, ROW), trial, strict=True)
    )


def placeholder(array):
    return tf.compat.v1.placeholder(array.dtype, [None, *array.shape[1:]])


def judged(name, arguments, array):
    """What is said of the layer, and what is so."""
    layer = getattr(keras.layers, name)(**arguments)

    def call(x):
        given = wired(name, x)
        named = isinstance(given, dict)
        return layer(**given, training=False) if named else layer(given, training=False)

    given = keras.KerasTensor((None, *array.shape[1:]), array.dtype.name)
    specs = [tf.TensorSpec(x.shape, x.dtype) for x in tf.nest.flatten(call(given))]
    with tf.__internal__.FuncGraph("traced").as_default():
        said = rowwise.layer(layer, [placeholder(array)], specs, training=False)
    return said, agree_in_the_kept_row(call, [array])


def test_every_layer_treats_each_example_alone():
    """Those that are not covered are exempted, with a reason, beside the recipes."""
    verdicts = {name: judged(name, recipe(name)[1], INPUTS[recipe(name)[0]]) for name in COVERED}
    assert {name: found for name, found in verdicts.items() if found != (True, True)} == {}


@pytest.mark.filterwarnings("ignore:You are using a softmax")
@pytest.mark.parametrize(
    ("name", "arguments", "shape"),
    [
        ("Softmax", {"axis": 0}, (3, 2)),
        ("Softmax", {}, (3,)),
        ("Activation", {"activation": "softmax"}, (3,)),
        ("Activation", {"activation": "log_softmax"}, (3,)),
        ("UnitNormalization", {"axis": -2}, (3, 2)),
        ("LayerNormalization", {"axis": [0, 1]}, (3, 2)),
        ("AutoContrast", {}, (3, 4, 3)),
        ("MelSpectrogram", {"fft_length": 16, "sequence_stride": 8, "num_mel_bins": 4}, (3, 32)),
    ],
)
def test_a_layer_that_combines_examples_is_known(name, arguments, shape):
    if name == "LayerNormalization":
        arguments = arguments | {"center": False, "scale": False}
    assert judged(name, arguments, RANDOM.random(shape, "float32")) == (False, False)


def test_augmentation_that_blends_examples_is_known():
    with tf.__internal__.FuncGraph("traced").as_default():
        images = placeholder(INPUTS["image"])
    assert not rowwise.layer(keras.layers.MixUp(), [images], images, training=True)
    assert rowwise.layer(keras.layers.RandomFlip(), [images], images, training=True)


# Any other required parameter is given a batch.
CONSTANTS = {
    **dict.fromkeys(["k", "repeats", "shift", "n", "block_size", "pool_size"], 2),
    **dict.fromkeys(["output_size", "kernel_size", "num_segments", "source", "axis1"], 1),
    **dict.fromkeys(["q", "threshold", "default_value", "x_min", "fill_value"], 0.5),
    **dict.fromkeys(["x_max", "max_val"], 1.0),
    **dict.fromkeys(["destination", "axis2", "key"], 0),
    **dict.fromkeys(["sequence_length", "sequence_stride", "fft_length"], 2),
    "indices_or_sections": 1,
    "num_classes": 3,
    "dtype": "float64",
    "newshape": [-1, 3],
    "pad_width": 1,
    "size": (2, 2),
    "bins": [0.2, 0.5],
}
EXEMPT = {
    "grad|classes|random_normal|random_uniform|shape": "lowered by tfpipe itself",
    "arange|bartlett|blackman|empty|eye|full|hamming|hanning|identity|kaiser|ones|tri|zeros"
    "|(geom|lin|log)space|dtype|ndim|empty_like": "reads no values of a batch",
    r"image\.(\w+_transform|\w+_patches(_3d)?|scale_and_translate|map_coordinates|ssim)"
    r"|(nn\.|linalg\.)?(adaptive_\w+|dot_product_attention|conv_transpose|depth_to_space|unfold"
    r"|ctc_\w+|moments|lu_factor|lstsq)|unravel_index|slice_update|rearrange|einsum|select"
    r"|i?fft2?|irfft|istft|meshgrid": "needs special arguments, and is always given all rows",
    "gcd|lcm|isin": "Keras cannot trace it with a free batch axis",
}
if releases.older_keras():
    EXEMPT["corrcoef|kron"] = "Keras 3.15 cannot trace it with a free batch axis"
OPTIONS = {
    "multi_hot": {"num_classes": 3},
    "image.crop_images": {
        "top_cropping": 1,
        "left_cropping": 1,
        "target_height": 2,
        "target_width": 2,
    },
    "image.pad_images": {
        "top_padding": 1,
        "left_padding": 1,
        "target_height": 6,
        "target_width": 6,
    },
}
OWN_SHAPES = {"glu": [(4,), (4, 4), (4, 4, 4)], "view_as_complex": [(3, 2), (3, 3, 2)]}
SHAPES = [(3,), (3, 3), (3, 3, 3), (3, 4, 4, 3)]  # equal sizes, so that any axis can be the batch


def calls_of(name):
    """For each shape and axis, the calls to try: batches by parameter, and other arguments."""
    parameters = inspect.signature(functions.lookup(name)).parameters
    required = [key for key, each in parameters.items() if each.default is each.empty]
    required += ["x1", "x2"] * (name == "where")
    constants = {key: CONSTANTS[key] for key in required if key in CONSTANTS}
    keys = [key for key in required if key not in constants]
    constants |= OPTIONS.get(name, {})
    axes = [{}, {"axis": 0}, {"axis": -1}] if "axis" in parameters else [{}]

    def batches(shape, kind):
        made = {key: batch(shape, kind) for key in keys}
        if re.search("sparse_cat|generalized|circle|in_top_k|_hot", name):
            made[keys[0]] = batch(shape[:-1] or shape, "i")
        if name == "ctc":
            made["y_true"] = np.array([[1], [2], [1]], "int32")
        return made | {key: batch(shape, "i") for key in keys if re.search("indices|_ids", key)}

    for shape, axis in itertools.product(OWN_SHAPES.get(name, SHAPES), axes):
        yield ((batches(shape, kind), constants | axis) for kind in "fi")


def batch(shape, kind):
    return RANDOM.random(shape, "float32") if kind == "f" else RANDOM.integers(3, size=shape)


def called(name, given, constants):
    if name in ("concatenate", "stack", "hstack", "vstack", "dstack", "column_stack"):
        given = {key: [x, x] for key, x in given.items()}
    bound = functions.bind(name, [], given | constants)
    return bound, functions.call(name, bound, tf.float32, None)


def claims_of(name, batches, constants):
    """Whether it is said to treat each example alone, and each step. Raises if it cannot run."""
    with tf.__internal__.FuncGraph("traced").as_default():
        given = {key: placeholder(array) for key, array in batches.items()}
        for x in (x for x in given.values() if x.shape.rank > 2):
            keras_layers.set_keras_mask(x, tf.compat.v1.placeholder(tf.bool, x.shape[:2]))
        bound, result = called(name, given, constants)
    masks.inherit_from_call(name, bound, result)
    mask = keras_layers.get_keras_mask(result) if tf.is_tensor(result) else None
    keeps_mask = mask is not None and mask.op.type == "Placeholder"  # `circle` makes its own
    return rowwise.function(name, bound, result), keeps_mask


def first_that_runs(name, calls):
    """Pairs of a claim and the truth, for rows and for steps."""
    for batches, constants in calls:

        def compute(*tensors, keys=tuple(batches), constants=constants):
            return called(name, dict(zip(keys, tensors, strict=True)), constants)[1]

        try:
            claims = claims_of(name, batches, constants)
            if any(claims):
                compute(*map(tf.constant, batches.values()))
        except Exception:  # these arguments do not suit it
            continue
        arrays = list(batches.values())
        return [
            (claim, claim and agree_in_the_kept_row(compute, arrays, axis))
            for axis, claim in enumerate(claims)
        ]
    return None


@pytest.mark.filterwarnings("ignore")
def test_every_function_and_loss_that_is_said_to_treat_rows_or_steps_alone_does():
    names = [n for n in catalog.functions() if not any(re.fullmatch(p, n) for p in EXEMPT)]
    names = [name for name in names if not releases.is_lacking(name)]
    wrong, alone, masked = [], set(), set()
    for name in {functions.lookup(n): n for n in sorted(names, key=len, reverse=True)}.values():
        verdicts = list(filter(None, (first_that_runs(name, calls) for calls in calls_of(name))))
        if not verdicts:
            wrong.append(f"{name} is neither covered nor exempted")
        for axis, (what, claimed) in enumerate([("rows", alone), ("steps", masked)]):
            claimed.update(name for verdict in verdicts if verdict[axis][0])
            if any(verdict[axis] == (True, False) for verdict in verdicts):
                wrong.append(f"{name} combines {what}")
    assert not wrong, "\n".join(wrong)
    assert {"tanh", "where", "softmax", "concatenate", "clip", "cast"} <= alone & masked
    assert {"sum", "mean_squared_error", "sparse_categorical_crossentropy"} <= alone
