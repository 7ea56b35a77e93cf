import re
import runpy
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfpipe.backend.pretrained.weights import read_saved
from tfpipe.cli import main
from tfpipe.errors import InputError

KERNEL, BIAS = np.arange(6, dtype="float32").reshape(2, 3), np.array([7, 8, 9], "float32")
FC = {"fc.kernel": KERNEL, "fc.bias": BIAS}


def spec(file="w.npz", **keys):
    nodes = {
        "fc": {"type": "Dense", "units": 3, "in": "x"},
        "head": {"type": "Dense", "units": 1, "in": "fc"},
    }
    graph = {"inputs": {"x": {"shape": [2]}}, "nodes": nodes}
    return {"graph": graph, "stages": [{"type": "load", "from": file, **keys}]}


def assert_has_fc(result):
    for name, array in FC.items():
        np.testing.assert_array_equal(result.weights("load")[name], array)
    assert result.moved("load") == set(FC)


def test_loads_by_name_and_reports(lab, capsys):
    lab.arrays("w.npz", **FC, **{"old.bias": BIAS})
    result = lab.run(spec())
    assert_has_fc(result)
    assert [result.stage("load")[key] for key in ("loaded", "skipped", "new")] == [
        ["fc.bias", "fc.kernel"],
        ["old.bias"],
        ["head.bias", "head.kernel"],
    ]
    for command in ("plan", "run"):
        main([command, "spec.yaml"])
        shown = " ".join(capsys.readouterr().out.split())
        assert "loaded fc (2 variables) skipped old (1 variable in the file) new head" in shown


def test_a_shape_mismatch_is_refused_unless_left_out(lab):
    lab.arrays("w.npz", **FC, **{"head.kernel": KERNEL, "head.bias": BIAS})
    error = lab.error(spec())
    assert "[3] in the file, but [1] in the graph" in error.message
    assert "`exclude: [head]`" in error.hint
    assert_has_fc(lab.run(spec(exclude=["head"])))
    assert_has_fc(lab.run(spec(only=["f*"])))


def test_a_type_may_differ_only_if_nothing_is_lost(lab):
    lab.arrays("w.npz", **{"fc.kernel": KERNEL.astype("float64"), "fc.bias": BIAS.astype("int8")})
    assert_has_fc(lab.run(spec()))
    lab.arrays("w.npz", **{"fc.bias": np.full(3, 0.1)})
    assert "float32 cannot hold it" in lab.error(spec()).message


def test_loading_nothing_is_refused_with_a_rename_that_works(lab):
    lab.arrays("w.npz", **{f"net.{name}": array for name, array in FC.items()})
    error = lab.error(spec())
    assert "net.fc.bias" in error.message
    assert "head.kernel" in error.message
    assert '`rename: {net: ""}`' in error.hint
    assert_has_fc(lab.run(spec(rename={"net": ""})))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"rename": {"f": "head"}}, "has nothing named 'f'"),
        ({"rename": {"fc.kernel": "fc.bias"}}, "gives both"),
        ({"exclude": ["haed"]}, "matches nothing"),
        ({"only": ["fc", "head"]}, "'head' matches nothing"),
        ({"exclude": ["fc"]}, "leaves nothing to load"),
    ],
)
def test_keys_that_do_nothing_or_clash_are_refused(lab, keys, message):
    lab.arrays("w.npz", **FC)
    assert message in lab.error(spec(**keys)).message


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"file": "v.npz"}, "there is no file"),
        ({"file": "spec.yaml"}, "no known kind"),
        ({"only": ["fc/kernel"]}, "not a selector"),
        ({"rename": {"f*": "fc"}}, "not a dotted name"),
    ],
)
def test_validation_needs_no_graph(lab, keys, message):
    lab.arrays("w.npz", **FC)
    with pytest.raises(InputError, match=message):
        lab.plan(spec(**keys))


@pytest.mark.parametrize("name", ["w.npz", "w.keras", "w.h5", "w.index"])
def test_a_damaged_file_is_named(lab, name):
    (lab.folder / name).write_bytes(b"PK not weights")
    assert f"cannot read {name}" in lab.error(spec(name)).message


@pytest.mark.filterwarnings("ignore:.*clipped to them")
def test_bounds_hold(lab):
    lab.arrays("w.npz", v=np.float32(5))
    graph = {"nodes": {"v": {"type": "Variable", "value": 0.5, "bounds": [0, 1]}}}
    assert lab.run(spec() | {"graph": graph}).weights("load")["v"] == 1


def test_a_vocabulary_comes_from_the_file_and_may_not_differ(lab):
    lab.arrays("w.npz", **{"ids.vocabulary": np.array(["[UNK]", "b", "a"])})
    lookup = {"type": "StringLookup", "in": "s"}
    graph = {"inputs": {"s": {"shape": [], "dtype": "string"}}, "nodes": {"ids": lookup}}
    taken = lab.run(spec() | {"graph": graph}).weights("load")
    assert taken["ids.vocabulary"].tolist() == ["[UNK]", "b", "a"]
    lookup["vocabulary"] = ["a", "b"]
    assert "differs in the graph" in lab.error(spec() | {"graph": graph}).message


def test_loaded_statistics_replace_the_fitted_ones(lab):
    lab.arrays("w.npz", **{"n.mean": np.float32([1, 1]), "n.variance": np.float32([4, 4])})
    pipeline = spec() | {"data": {"d": {"values": {"x": [[3, 5], [1, 1]]}}}}
    pipeline["graph"]["nodes"]["n"] = {"type": "Normalization", "in": "x"}
    pipeline["graph"]["nodes"]["fc"]["in"] = "n"
    train = {"type": "train", "data": "d", "loss": "mean(head)", "optimizer": "SGD", "steps": 1}
    predict = {"type": "predict", "data": "d", "outputs": ["n"]}
    pipeline["stages"] = [train, *pipeline["stages"], predict]
    np.testing.assert_allclose(lab.run(pipeline).predictions()["n"], [[1, 2], [0, 0]])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["m.keras", "m.h5", "m.weights.h5"])
def test_keras_files_are_named_as_a_graph_is(lab, name):
    layers, x = keras.layers, keras.Input((4, 2))
    fc, norm = layers.Dense(3, name="fc"), layers.BatchNormalization(name="norm")
    lstm, attention = layers.LSTM(2, name="lstm"), layers.MultiHeadAttention(1, 2, name="att")
    hidden = keras.Sequential([norm], name="block")(fc(x))
    model = keras.Model(x, lstm(attention(hidden, hidden)))
    model.compile("adam", "mse")
    model.optimizer.build(model.trainable_variables)
    fc.set_weights([KERNEL, BIAS])
    (model.save_weights if "weights" in name else model.save)(name)
    assert_has_fc(lab.run(spec(name)))
    arrays = read_saved(lab.folder / name)
    assert len(arrays) == len(model.weights)
    for key, variable in {
        "block.norm.moving_variance": norm.moving_variance,
        "lstm.recurrent_kernel": lstm.cell.recurrent_kernel,
        "att.query.kernel": attention.query_dense.kernel,
    }.items():
        np.testing.assert_array_equal(arrays[key], variable.numpy())


@pytest.mark.filterwarnings("ignore")
def test_code_in_a_keras_file_is_not_run(lab):
    keras.Sequential([keras.Input((2,)), keras.layers.Lambda(lambda x: x)]).save("m.keras")
    assert "holds Python code" in lab.error(spec("m.keras")).message


def test_a_checkpoint_of_objects_and_its_content_in_the_id(lab):
    fc, optimizer = keras.layers.Dense(3), keras.optimizers.Adam()
    fc.build((None, 2))
    fc.set_weights([KERNEL, BIAS])
    optimizer.build(fc.trainable_variables)
    deep = tf.train.Checkpoint(a=tf.train.Checkpoint(b=tf.train.Checkpoint(fc=fc)))
    checkpoint = tf.train.Checkpoint(opt=optimizer, net=deep)
    checkpoint.save("saved/ckpt")
    first = lab.run(spec("saved", rename={"net.a.b": ""}))
    assert_has_fc(first)
    assert first.stage("load")["skipped"] == []
    fc.set_weights([KERNEL, -BIAS])
    tf.train.Checkpoint(opt=optimizer, net=deep).save("saved/ckpt")
    second = lab.run(spec("saved", rename={"net.a.b": ""}))
    assert second.record["id"] != first.record["id"]
    np.testing.assert_array_equal(second.weights("load")["fc.bias"], -BIAS)


def test_a_checkpoint_of_names(lab):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        kernel, bias = v1.Variable(KERNEL, name="fc/kernel"), v1.Variable(BIAS, name="fc/bias")
        v1.train.AdamOptimizer().minimize(tf.reduce_sum(kernel + bias))
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(lab.folder / "model.ckpt"))
    result = lab.run(spec("model.ckpt"))
    assert_has_fc(result)
    assert result.stage("load")["skipped"] == []


def test_a_quantized_kernel_is_not_taken_for_floats(lab):
    model = keras.Sequential([keras.Input([2]), keras.layers.Dense(3, name="fc")])
    model.quantize("int8")
    model.save("small.keras")
    assert "'fc.kernel' is quantized" in lab.error(spec("small.keras")).message


def test_a_keras_file_may_hold_a_plugin_s_layer(lab):
    source = "import keras\nclass Mine(keras.layers.Dense):\n    pass\n"
    (lab.folder / "mine.py").write_text(source)
    layer = runpy.run_path("mine.py")["Mine"](3, name="fc")
    model = keras.Sequential([keras.Input([2]), layer])
    model.set_weights([KERNEL, BIAS])
    model.save("mine.keras")
    assert "`plugins`" in lab.error(spec("mine.keras")).hint
    assert_has_fc(lab.run({**spec("mine.keras"), "plugins": ["mine.py"]}))


def test_an_inner_name_that_ends_like_its_model_s_is_kept(lab):
    inner = keras.Sequential([keras.Input([2]), keras.layers.Dense(3, name="my_net")], name="net")
    keras.Sequential([keras.Input([2]), inner]).save("m.h5")
    assert read_saved(lab.folder / "m.h5").keys() == {"net.my_net.kernel", "net.my_net.bias"}


@pytest.mark.parametrize("file", ["w.keras", "w.h5", "w.npz"])
def test_an_archive_of_something_else_is_named_as_such(lab, file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("notes.txt", "no weights")
    assert re.search("another kind of file|no NumPy array", lab.error(spec(file)).message)
