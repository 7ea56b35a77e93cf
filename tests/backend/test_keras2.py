"""Files of older Keras compute what tf-keras computes, or are refused by a layer's name."""

import json
import shutil
import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tf_keras import layers as L

from tfpipe.backend.pretrained.keras_files import Unloadable, load_model
from tfpipe.backend.pretrained.opener import open_graph, open_source
from tfpipe.backend.pretrained.weights import read_saved

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("lab")]

RANDOM = np.random.default_rng(0)
STEPS, IMAGES, VOLUMES = (
    RANDOM.normal(size=shape).astype("float32")
    for shape in [(2, 4, 4), (2, 4, 4, 2), (2, 2, 4, 4, 2)]
)
IDS = np.array([[1, 2, 0, 0], [3, 1, 2, 0]], "int32")


def of_steps(x):
    single = [
        L.Dense(2, "hard_sigmoid", kernel_regularizer="l2", kernel_constraint="non_neg"),
        L.Dense(2, L.LeakyReLU(0.1), name="with/slash"),
        *map(L.Activation, ["swish", "gelu", "selu", "softmax", "softsign", "mish"]),
        *(L.LeakyReLU(), L.PReLU(), L.ELU(), L.ReLU(1.0, 0.1), L.ThresholdedReLU(0.3)),
        *(L.Softmax(1), L.BatchNormalization(), L.LayerNormalization(), L.UnitNormalization()),
        *(L.GroupNormalization(2), L.Normalization(), L.Rescaling(2.0, 1.0), L.Identity()),
        *(L.Dropout(0.5), L.SpatialDropout1D(0.5), L.AlphaDropout(0.5), L.GaussianNoise(1.0)),
        *(L.GaussianDropout(0.5), L.ActivityRegularization(0.1), L.Discretization([0.0, 1.0])),
        *(L.Conv1D(2, 2, padding="causal"), L.Conv1DTranspose(2, 2), L.SeparableConv1D(2, 2)),
        *(L.DepthwiseConv1D(2), L.MaxPool1D(), L.AvgPool1D(3, padding="same"), L.Cropping1D()),
        *(L.GlobalMaxPool1D(), L.GlobalAvgPool1D(), L.UpSampling1D(), L.ZeroPadding1D()),
        *(L.Flatten(), L.Reshape((-1, 2)), L.Permute((2, 1)), L.TimeDistributed(L.Dense(2))),
        L.EinsumDense("abc,cd->abd", (4, 2), bias_axes="d"),
        *(L.SimpleRNN(2), L.GRU(2, reset_after=False, go_backwards=True)),
        L.Bidirectional(L.LSTM(2, recurrent_activation="hard_sigmoid")),
        L.RNN([L.LSTMCell(2), L.GRUCell(2)]),
    ]
    other = tf.tanh(x)
    merges = [L.Add(), L.Subtract(), L.Multiply(), L.Average(), L.Maximum(), L.Minimum()]
    merges += [L.Concatenate(), L.Dot(2, normalize=True), L.AdditiveAttention()]
    merges += [L.Attention(use_scale=True, score_mode="concat")]
    _, *state = L.LSTM(2, return_state=True)(x)
    shared = L.Dense(4)
    frozen = L.BatchNormalization(trainable=False)
    nested = tf_keras.Sequential([L.BatchNormalization(), frozen, L.GRU(4, return_sequences=True)])
    given = tf_keras.Input([4, 4])
    inner = tf_keras.Model(given, [L.Dense(2)(L.BatchNormalization()(given)), L.Dense(2)(given)])
    return [
        *(layer(x) for layer in single),
        *(layer([x, other]) for layer in merges),
        L.MultiHeadAttention(2, 2)(x, other, use_causal_mask=True),
        L.RepeatVector(2)(L.LSTM(2)(x, initial_state=state)),
        *(shared(shared(x)), nested(x), *inner(x), *inner(other)),
        tf.concat([x / 127.5 - 1, 1 - x * np.arange(4, dtype="float32")], -1)[:, 1:, ::2],
        tf.reshape(tf.split(x, 2, axis=1)[1], (tf.shape(x)[0], 8)),
        tf.reduce_mean(tf.cast(x > 0, tf.float32) + x, axis=[1, 2]),
    ]


def of_images(x):
    single = [
        *(L.Conv2D(2, 2, groups=2), L.Conv2DTranspose(2, 3, 2, "same"), L.DepthwiseConv2D(2)),
        *(L.SeparableConv2D(2, 2), L.MaxPool2D(), L.AvgPool2D(), L.GlobalAvgPool2D()),
        *(L.GlobalMaxPool2D(), L.Cropping2D(1), L.ZeroPadding2D(), L.SpatialDropout2D(0.5)),
        *(L.UpSampling2D(), L.UpSampling2D(interpolation="bilinear"), L.Resizing(3, 5)),
        *(L.CenterCrop(2, 2), L.RandomFlip(), L.RandomRotation(0.1), L.RandomZoom(0.1)),
        *(L.RandomTranslation(0.1, 0.1), L.RandomContrast(0.1), L.RandomBrightness(0.1)),
        *(L.RandomCrop(2, 3), L.RandomCrop(6, 3), L.RandomHeight(0.5), L.RandomWidth((0.1, 0.2))),
        L.ConvLSTM1D(2, 2),
    ]
    return [layer(x) for layer in single]


def of_volumes(x):
    single = [
        *(L.Conv3D(2, 2), L.Conv3DTranspose(2, 2), L.MaxPool3D(), L.AvgPool3D()),
        *(L.GlobalAvgPool3D(), L.GlobalMaxPool3D(), L.Cropping3D((0, 1, 1)), L.ZeroPadding3D()),
        *(L.UpSampling3D(), L.SpatialDropout3D(0.5), L.ConvLSTM2D(2, 2)),
    ]
    return [layer(x) for layer in single]


def of_masked(ids):
    x = L.Embedding(4, 4, mask_zero=True)(ids)
    summed = L.Add()([x, L.Embedding(4, 4)(ids)])
    attended = L.MultiHeadAttention(1, 2)(summed, summed)
    steps = L.Bidirectional(L.GRU(2, return_sequences=True))(L.Concatenate()([attended, summed]))
    encoded, *state = L.Bidirectional(L.GRU(2, return_sequences=True, return_state=True))(x)
    decoded = L.LSTM(2, return_sequences=True)(x, initial_state=state)
    both_ways = L.Bidirectional(L.GRU(2, return_sequences=True))(x, initial_state=state)
    sequences = (steps, summed, encoded, decoded, both_ways)
    pooled = [L.GlobalAvgPool1D()(each) for each in sequences]
    return [summed, decoded, *pooled, L.Hashing(3)(ids), L.CategoryEncoding(4)(ids)]


def of_time_major(ids):
    x = L.Embedding(4, 3, mask_zero=True)(tf.transpose(ids))
    steps = {"time_major": True, "return_sequences": True}
    first, *state = L.LSTM(2, return_state=True, **steps)(x)
    return [
        *(first, *state, L.LSTM(2, time_major=True)(first, initial_state=state)),
        L.Bidirectional(L.GRU(2, **steps))(x),
        *L.Bidirectional(L.SimpleRNN(2, **steps), merge_mode=None)(x),
        L.RNN(L.GRUCell(2), go_backwards=True, **steps)(x),
    ]


def randomized(model):
    model.set_weights([RANDOM.uniform(0.1, 0.6, each.shape) for each in model.get_weights()])
    for layer in model.layers:
        layer.finalize_state()
    return model


def close(found, expected, name=""):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5, err_msg=name)


@pytest.mark.parametrize(
    ("layers", "x"),
    [
        (of_steps, STEPS),
        (of_images, IMAGES),
        (of_volumes, VOLUMES),
        (of_masked, IDS),
        (of_time_major, IDS),
    ],
)
def test_the_catalogue_matches_in_both_formats(layers, x):
    given = tf_keras.Input(x.shape[1:], dtype=x.dtype.name)
    model = randomized(tf_keras.Model(given, layers(given)))
    expected = model(x, training=False)
    for path in map(Path, ["m.h5", "m.keras"]):
        model.save(path)
        found = load_model(path)(x, training=False)
        for name, *pair in zip(model.output_names, found, expected, strict=True):
            close(*pair, f"{name} in {path}")


def test_old_random_layers_vary_in_training():
    given = tf_keras.Input([4, 4, 2])
    layers = [L.RandomCrop(2, 3), L.RandomHeight((0.5, 1.0)), L.RandomWidth((0.5, 1.0))]
    tf_keras.Model(given, [layer(given) for layer in layers]).save("m.h5")
    model = load_model(Path("m.h5"))
    crops, tall, wide = zip(*(model(IMAGES, training=True) for _ in range(30)), strict=True)
    windows = {IMAGES[:, y : y + 2, x : x + 3].tobytes() for y in range(3) for x in range(2)}
    seen = {crop.numpy().tobytes() for crop in crops}
    assert len(seen) > 1
    assert seen <= windows
    assert {tuple(each.shape[1:3]) for each in tall} == {(6, 4), (7, 4)}
    assert {tuple(each.shape[1:3]) for each in wide} == {(4, 6), (4, 7)}


def test_adapted_vocabularies_come_from_the_archive():
    texts = tf.constant([["a b b"], ["c a"]])
    counts, ids = L.TextVectorization(output_mode="tf_idf"), L.StringLookup()
    counts.adapt(texts)
    ids.adapt(texts)
    given = tf_keras.Input([1], dtype="string")
    model = tf_keras.Model(given, [counts(given), ids(given)])
    model.save("m.keras")
    for pair in zip(load_model(Path("m.keras"))(texts), model(texts), strict=True):
        close(*pair)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda x: L.LocallyConnected1D(2, 2, name="odd")(x), "'odd'.*no such layer"),
        (lambda x: L.Lambda(lambda y: y, name="odd")(x), "'odd'.*holds Python code"),
        (lambda x: L.Dense(2, tf.math.sin, name="odd")(x), "'odd'.*needs 'sin'"),
        (lambda x: tf.nn.dropout(x, 0.5), "calls tf.nn.dropout"),
    ],
)
def test_a_refusal_names_the_layer(make, words):
    given = tf_keras.Input([4, 4])
    tf_keras.Model(given, make(given)).save("m.h5")
    with pytest.raises(Unloadable, match=words):
        load_model(Path("m.h5"))


def write_hdf5(release, layers, weights):
    """A Sequential as the first releases wrote it: a list, with no InputLayer."""
    with h5py.File("m.h5", "w") as file:
        config = [{"class_name": kind, "config": config} for kind, config in layers]
        file.attrs["model_config"] = json.dumps({"class_name": "Sequential", "config": config})
        file.attrs["keras_version"] = np.bytes_(release)
        root = file.create_group("model_weights")
        root.attrs["layer_names"] = list(weights)
        for name, arrays in weights.items():
            group = root.create_group(name)
            group.attrs["weight_names"] = [f"param_{n}" for n in range(len(arrays))]
            for n, array in enumerate(arrays):
                group[f"param_{n}"] = array
    return Path("m.h5")


def test_keras_1_has_other_arguments_and_an_array_for_each_gate():
    lstm = L.LSTM(2, recurrent_activation="hard_sigmoid", input_shape=(4, 4))
    model = randomized(tf_keras.Sequential([lstm, L.Dense(3)]))
    gates = [np.split(array, 4, axis=-1) for array in lstm.get_weights()]
    first = {"batch_input_shape": [None, 4, 4], "inner_activation": "hard_sigmoid"}
    path = write_hdf5(
        "1.2.2",
        [
            ("LSTM", {"name": "a", "output_dim": 2, "consume_less": "cpu", **first}),
            ("Dense", {"name": "b", "output_dim": 3, "init": "uniform", "bias": True}),
        ],
        {
            "a": [part[gate] for gate in (0, 2, 1, 3) for part in gates],
            "b": model.get_weights()[3:],
        },
    )
    close(load_model(path)(STEPS), model(STEPS))


@pytest.mark.parametrize(("kind", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_cudnn_layers_run_as_plain_ones(kind, gates):
    arrays = [RANDOM.normal(size=s) for s in [(4, 2 * gates), (2, 2 * gates), (4 * gates,)]]
    config = {"name": "a", "units": 2, "batch_input_shape": [None, 4, 4]}
    path = write_hdf5("2.2.0", [(f"CuDNN{kind}", config)], {"a": arrays})
    model = tf_keras.Sequential([getattr(L, kind)(2, input_shape=(4, 4))])
    model.load_weights(path)
    close(load_model(path)(STEPS), model(STEPS))


def test_an_op_layer_of_early_tensorflow_2():
    given = tf_keras.Input([4, 4])
    node = {
        "name": "mean",
        "op": "Mean",
        "input": ["x", "axis"],
        "attr": {"keep_dims": {"b": True}},
    }
    tf_keras.Model(given, L.Add()([given, given])).save("m.h5")
    with h5py.File("m.h5", "r+") as file:
        saved = json.loads(file.attrs["model_config"])
        layer = saved["config"]["layers"][1]
        layer["class_name"], layer["inbound_nodes"][0][1:] = "TensorFlowOpLayer", []
        layer["config"].update(node_def=node, constants={"1": 2})
        file.attrs["model_config"] = json.dumps(saved)
    close(load_model(Path("m.h5"))(STEPS), STEPS.mean(2, keepdims=True))


def test_early_keras_3_had_another_name_for_an_initializer():
    model = keras.Sequential([keras.Input([4, 4]), keras.layers.SimpleRNN(2)])
    model.save("new.keras")
    with zipfile.ZipFile("new.keras") as new, zipfile.ZipFile("old", "w") as old:
        for name in new.namelist():
            old.writestr(name, new.read(name).replace(b'"Orthogonal"', b'"OrthogonalInitializer"'))
    close(load_model(Path("old"))(STEPS), model(STEPS))


def test_weights_alone_point_to_the_load_stage():
    tf_keras.Sequential([L.Dense(2, input_shape=[4])]).save_weights("m.h5")
    with pytest.raises(Unloadable, match="holds weights, but no graph") as refusal:
        load_model(Path("m.h5"))
    assert "`load` stage" in refusal.value.hint


def test_a_whole_model_opens_under_the_name_of_weights():
    tf_keras.Sequential([L.Dense(2, input_shape=[4], name="fc")]).save("m.h5")
    path = Path(shutil.move("m.h5", "m.weights.h5"))
    assert "fc" in open_graph(path).signatures["serving_default"].outputs


@pytest.mark.parametrize(("saved", "named"), [("m.h5", "h5.keras"), ("m.keras", "zip.h5")])
def test_every_use_opens_an_old_file_under_a_wrong_name(lab, saved, named):
    given = tf_keras.Input([4, 4], name="x")
    hidden = L.Dense(3, "hard_sigmoid", name="fc")(given / 2 - 1)
    hidden = tf.reshape(hidden, (tf.shape(hidden)[0], 12))
    model = randomized(tf_keras.Model(given, L.Dense(2, name="out")(hidden)))
    model.save(saved)
    path = Path(shutil.move(saved, named))
    assert "x" in open_graph(path).signatures["serving_default"].inputs
    close(open_source(path, ["out"]).run({"x": STEPS})["out"], model(STEPS))
    close(read_saved(path)["fc.kernel"], model.get_weights()[0])
    lab.arrays(x=STEPS)
    train = {"loss": "mean(square(base))", "optimizer": "SGD", "epochs": 1, "freeze": ["base.fc"]}
    run = lab.run(
        {
            "data": {"d": {"path": "data.npz", "inputs": {"x": "x"}}},
            "graph": {
                "inputs": {"x": {"shape": [4, 4]}},
                "nodes": {"base": {"type": "Import", "path": named, "in": "x"}},
            },
            "stages": [
                {"type": "predict", "data": "d", "outputs": {"out": "base"}},
                {"type": "train", "data": "d", **train},
            ],
        }
    )
    close(run.predictions()["out"], model(STEPS))
    assert run.moved() == {"base.out.kernel", "base.out.bias"}
