"""Every kind of source, made here and exported from the command line."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfpipe.cli import main
from tfpipe.errors import InputError
from tfpipe.export import destination

v1 = tf.compat.v1
X = np.arange(6, dtype="float32").reshape(2, 3) / 5
W = np.array([[1, -2], [0.5, 3], [-1, 0.25]], "float32")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def tfpipe(capsys):
    def call(line, status=0):
        got = main([*line.split(), "--json"])
        found = json.loads(capsys.readouterr().out)
        assert got == status, json.dumps(found)
        return found

    return call


@pytest.fixture
def export(tfpipe):
    return lambda line: tfpipe(f"export {line} --format graph_def --format saved_model --out out")


@pytest.fixture
def refusal(tfpipe):
    def call(line, out="out"):
        (found,) = tfpipe(f"export {line} --out {out}", 2)["diagnostics"]
        assert not Path("out").exists() or out != "out"
        return f"{found['message']} {found['hint']}"

    return call


def run_pb(fetch, feeds):
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(v1.GraphDef.FromString(Path("out/model.pb").read_bytes()), name="")
        return session.run(fetch, feeds)


def serve(**feeds):
    signature = tf.saved_model.load("out/saved_model").signatures["serving_default"]
    found = signature(**{name: tf.constant(value) for name, value in feeds.items()})
    return {name: tensor.numpy() for name, tensor in found.items()}


def close(got, wanted):
    np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5)


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def write_graph(build, edit=lambda graph: None):
    with tf.Graph().as_default() as graph:
        build(v1.placeholder(tf.float32, [None, 3], name="x"))
    definition = graph.as_graph_def()
    edit(definition)
    Path("g.pb").write_bytes(definition.SerializeToString())


def write_trained(resource=False, key="w"):
    """`y = x @ W` at inference, as every TensorFlow 1 file. The initializer is not W."""
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 3], name="x")
        training = v1.placeholder_with_default(True, [], name="mode")
        w = v1.get_variable("w", initializer=np.zeros_like(W), use_resource=resource)
        h = x @ w
        y = tf.identity(tf.cond(training, lambda: tf.nn.dropout(h, 0.5), lambda: h), name="y")
        loss = tf.reduce_mean((y - v1.placeholder(tf.float32, [None, 2], name="labels")) ** 2)
        v1.train.GradientDescentOptimizer(0.1).minimize(loss)
        session.run(w.assign(W))
        v1.train.Saver({key: w}).save(session, "train/m.ckpt", global_step=7)
        v1.saved_model.simple_save(session, "saved", {"rows": x}, {"scores": y})
        builder = v1.saved_model.Builder("text")
        builder.add_meta_graph_and_variables(session, ["other"])
        builder.save(as_text=True)
        tf.io.write_graph(graph, ".", "binary.pbtxt", as_text=False)
        tf.io.write_graph(graph, ".", "text.pb", as_text=True)


@pytest.mark.parametrize(
    "source",
    [
        "train/m.ckpt-7",
        "train/m.ckpt-7.meta",
        "train/m.ckpt-7.index",
        "train",
        "saved",
        "saved/saved_model.pb",
        "text",
        "text.pb --checkpoint train/m.ckpt-7",
        "binary.pbtxt --checkpoint train",
    ],
)
def test_each_tensorflow_1_source_exports_and_is_listed(source, export, tfpipe):
    write_trained(key="stored/otherwise")
    before = contents()
    found = export(f"{source} --output y:0 --constant mode:0=false")
    assert (found["inputs"], found["outputs"], found["diagnostics"]) == (["x"], ["y"], [])
    close(run_pb("y:0", {"x:0": X}), X @ W)
    close(serve(x=X)["y"], X @ W)
    shutil.rmtree("out")
    assert contents() == before
    assert "y" in [op["name"] for op in tfpipe(f"inspect {source.split()[0]}")["ops"]]


@pytest.mark.parametrize("source", ["train", "text.pb --checkpoint train"])
def test_resource_variables_are_restored(source, export):
    write_trained(resource=True)
    export(f"{source} --output y --constant mode=0")
    close(serve(x=X)["y"], X @ W)


def test_a_signature_s_keys_name_the_ends(export):
    write_trained()
    np.savez("rows.npz", **{"x:0": X.astype("float64"), "labels": X})
    found = export("saved --output scores --constant mode=False --sample rows.npz")
    close(serve(rows=X)["scores"], X @ W)
    assert found["batch_sizes"][0] == len(X)
    assert "'labels'" in found["diagnostics"][0]["message"]


def test_another_checkpoint_takes_the_place_of_the_model_s_own(export, refusal):
    write_trained()
    call = "saved --output y --constant mode=false --checkpoint"
    for prefix, variable in [("a", tf.Variable(W, name="v")), ("b", tf.Variable(W.T, name="w"))]:
        tf.train.Checkpoint(kernel=variable).write(prefix)
    assert "no value for 'w'" in refusal(f"{call} a")
    assert "(2, 3) in the checkpoint" in refusal(f"{call} b")
    tf.train.Checkpoint(kernel=tf.Variable(2 * W, name="w")).write("c")
    export(f"{call} c")
    close(serve(x=X)["y"], 2 * X @ W)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("train", "candidates are\n--output y"),
        ("saved", "candidates are\n--output scores"),
        ("saved --output score", "Did you mean 'scores'"),
        ("train --output y --constant mod=0", "Did you mean 'mode'"),
        ("train --output y:1", "gives y:0"),
        ("train --output y --constant mode=2", "does not fit the type bool"),
        ("train --output y --constant mode=0 mode:0=1", "two values"),
        ("train --output y --constant mode", "NAME=VALUE"),
        ("train --output y --tolerance nan", "not a number"),
        ("train --output y --quantize int8", "--sample"),
        ("text.pb --output y", "--checkpoint PREFIX"),
        ("text.pb --output y --checkpoint gone", "no checkpoint at gone"),
        ("saved/variables/variables --output y", "has no graph"),
        ("gone --output y", "does not exist"),
    ],
)
def test_a_wrong_call_is_explained(line, said, refusal):
    write_trained()
    assert said in refusal(line)


def test_damaged_weights_are_refused(refusal):
    write_trained()
    Path("train/m.ckpt-7.data-00000-of-00001").write_bytes(b"short")
    assert "cannot be read" in refusal("train --output y")


@pytest.mark.parametrize(
    ("arrays", "said"),
    [
        ({"X": X}, "Rename its 'X'"),
        ({"x": X.T}, "shape [3, 2]"),
        ({"x": X.astype(str)}, "does not fit"),
        ({"x": X.astype(object)}, "not a NumPy file"),
    ],
)
def test_a_wrong_sample_is_explained(arrays, said, refusal):
    write_graph(lambda x: tf.matmul(x, W, name="y"))
    np.savez("s.npz", **arrays)
    assert said in refusal("g.pb --output y --sample s.npz")


def test_an_unset_switch_gets_its_flag(tfpipe, capsys):
    write_trained()
    assert main(["export", "train", "--output", "y", "--out", "out"]) == 0
    assert "--constant mode=false" in capsys.readouterr().err


def test_constants_are_scalars_lists_or_files(export):
    def build(x):
        a, b = (v1.placeholder(tf.float32, [3], name=name) for name in "ab")
        c = v1.placeholder(tf.int64, None, name="c")
        v1.placeholder(tf.bool, name="idle")
        tf.add(x * a + b, tf.cast(c, tf.float32), name="y")

    write_graph(build)
    np.save("c.npy", [1.0, 2, 3])
    found = export("g.pb --output y --constant a=[1,.5,-2] b=4 --constant c=c.npy idle=true")
    close(serve(x=X)["y"], X * [1, 0.5, -2] + 4 + [1, 2, 3])
    assert [(d["severity"], "'idle'" in d["message"]) for d in found["diagnostics"]] == [
        ("note", True)
    ]


def test_a_second_result_keeps_its_name(export):
    write_graph(lambda x: tf.split(x * 2, [1, 2], axis=1, name="parts"))
    export("g.pb --output parts:0 parts:1")
    close(run_pb("parts:1", {"x:0": X}), 2 * X[:, 1:])
    close(run_pb("parts:0", {"x:0": X}), 2 * X[:, :1])
    assert set(serve(x=X)) == {"parts", "parts:1"}


def test_what_an_old_graph_leaves_behind_does_not_matter(export):
    def build(_):
        queue = tf.queue.FIFOQueue(1, tf.float32, [[2, 3]])
        rows = v1.placeholder_with_default(queue.dequeue(), [None, 3], name="rows")
        tf.add(tf.matmul(rows, W, name="h"), v1.placeholder(tf.float32, name="z") @ W, name="y")

    def age(graph):
        nodes = {node.name: node for node in graph.node}
        graph.versions.producer = 21
        nodes["z"].attr["shape"].shape.Clear()
        nodes["h"].attr["_output_shapes"].list.shape.add().dim.add(size=9)
        nodes["h"].attr["_class"].list.s.append(b"loc:@gone")
        nodes["h"].device = "/job:worker/device:GPU:3"
        graph.node.add(name="odd", op="NoSuchOp", input=["y"])

    write_graph(build, age)
    np.savez("s.npz", rows=X, z=X)
    export("g.pb --output y --sample s.npz")
    close(serve(rows=X, z=X)["y"], 2 * X @ W)


def test_an_unknown_op_that_is_needed_is_named(refusal):
    write_graph(tf.abs, lambda graph: graph.node.add(name="y", op="NoSuchOp", input=["x"]))
    assert "NoSuchOp" in refusal("g.pb --output y")


def test_a_default_that_is_computed_is_not_an_input(export):
    write_graph(lambda x: tf.add(x, v1.placeholder_with_default(2 * x, [None, 3]), name="y"))
    export("g.pb --output y")
    close(serve(x=X)["y"], 3 * X)


def test_an_unknown_shape_is_guessed_or_asked_for(export, refusal):
    def build(_):
        x = v1.placeholder(tf.float32, name="any")
        tf.matmul(x, W, name="y")
        tf.ensure_shape(x, [None, 5, 7, 11], name="odd")

    write_graph(build)
    assert "--sample" in refusal("g.pb --output odd")
    export("g.pb --output y")
    close(serve(any=X)["y"], X @ W)


@pytest.mark.parametrize("out", ["saved", "saved/inner", "link"])
def test_the_source_is_never_written_to(out, refusal):
    write_trained()
    Path("link").symlink_to("saved")
    assert "change the source" in refusal("saved --output y --format graph_def", out)


def test_an_export_is_not_replaced_by_its_own_export(export, refusal):
    write_graph(lambda x: tf.matmul(x, W, name="y"))
    export("g.pb --output y")
    assert "the source" in refusal("out/model.pb --output y --format graph_def", "./out")
    assert "the source" in refusal("out/saved_model --output y", "./out")


def test_outputs_are_replaced_and_other_files_stay(export, refusal):
    write_graph(lambda x: tf.negative(tf.matmul(x, W, name="y"), name="z"))
    export("g.pb --output y")
    Path("out/notes.txt").write_text("mine")
    export("g.pb --output z")
    close(serve(x=X)["z"], -X @ W)
    assert {path.name for path in Path("out").glob("[!.]*")} == {
        "model.pb",
        "notes.txt",
        "saved_model",
    }
    assert [path.name for path in Path("out").glob(".*")] == [".tfpipe.sha256"]
    Path("out/saved_model/notes.txt").write_text("mine")
    assert "notes.txt" in refusal("g.pb --output y", "./out")


def change_a_weight(file):
    """The layout stays as tfpipe writes it."""
    content = file.read_bytes()
    assert W.tobytes() in content
    file.write_bytes(edited := content.replace(W.tobytes(), (2 * W).tobytes()))
    return edited


@pytest.mark.parametrize("name", ["out/model.pb", "out/saved_model/saved_model.pb"])
def test_an_edited_export_is_not_replaced(name, export, refusal):
    write_graph(lambda x: tf.matmul(x, W, name="y"))
    export("g.pb --output y")
    edited = change_a_weight(Path(name))
    assert name in refusal("g.pb --output y --format graph_def saved_model", "./out")
    assert Path(name).read_bytes() == edited


def test_an_export_edited_during_the_proof_is_not_replaced(export):
    write_graph(lambda x: tf.matmul(x, W, name="y"))
    export("g.pb --output y")
    with pytest.raises(InputError), destination.drafting(Path("out")) as draft:
        (draft / "model.pb").write_bytes(b"new")
        edited = change_a_weight(Path("out/model.pb"))
    assert Path("out/model.pb").read_bytes() == edited


def test_an_export_without_hashes_is_replaced_and_keeps_its_mode(export):
    write_graph(lambda x: tf.negative(tf.matmul(x, W, name="y"), name="z"))
    export("g.pb --output y")
    Path("out/.tfpipe.sha256").unlink()
    modes = {Path("out/model.pb"): 0o600, Path("out/saved_model"): 0o700}
    for path, mode in modes.items():
        path.chmod(mode)
    export("g.pb --output z")
    close(serve(x=X)["z"], -X @ W)
    assert {path: path.stat().st_mode & 0o777 for path in modes} == modes


def test_a_tensorflow_1_table_is_filled_from_its_asset(export):
    Path("words.txt").write_text("ant\nbee\n")
    with tf.Graph().as_default(), v1.Session() as session:
        word = v1.placeholder(tf.string, [None], name="word")
        lines = tf.lookup.TextFileInitializer("words.txt", tf.string, -2, tf.int64, -1)
        index = tf.lookup.StaticHashTable(lines, -1).lookup(word)
        v1.saved_model.simple_save(
            session, "saved", {"word": word}, {"index": index}, v1.tables_initializer()
        )
    Path("words.txt").unlink()
    export("saved --output index")
    assert serve(word=["bee", "cow", "ant"])["index"].tolist() == [1, -1, 0]


def test_a_tensorflow_2_module_with_a_table_and_a_branch(export, tfpipe):
    Path("words.txt").write_text("ant\nbee\ncow\n")
    module = tf.Module()
    module.w = tf.Variable(W)
    lines = tf.lookup.TextFileInitializer("words.txt", tf.string, -2, tf.int64, -1)
    module.table = tf.lookup.StaticHashTable(lines, 0)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string), tf.TensorSpec([], tf.bool)])
    def embed(word, noisy):
        h = tf.gather(module.w, module.table.lookup(word))
        return {"vector": tf.cond(noisy, lambda: tf.nn.dropout(h, 0.5), lambda: h)}

    tf.saved_model.save(module, "saved", embed)
    Path("words.txt").unlink()
    assert export("saved --output vector --constant noisy=false")["inputs"] == ["word"]
    close(serve(word=["cow", "bee"])["vector"], W[[2, 1]])
    tensor = tfpipe("inspect saved")["signatures"]["serving_default"]["outputs"]["vector"]["tensor"]
    export(f"saved --output {tensor} --constant serving_default_noisy=false")
    close(run_pb(tensor, {"serving_default_word:0": ["bee"]}), W[[1]])
    (warning,) = export("saved --output vector")["diagnostics"]
    assert warning["hint"].endswith("--constant noisy=false")


def keras_net():
    layers = keras.layers
    net = keras.Sequential(
        [
            keras.Input([3], name="x"),
            layers.Dense(4, name="hidden"),
            layers.BatchNormalization(),
            layers.Dropout(0.5),
            layers.Dense(2, name="y"),
        ]
    )
    draws = np.random.default_rng(0)
    net.set_weights([draws.uniform(0.5, 2, weight.shape) for weight in net.get_weights()])
    return net


@pytest.mark.parametrize("file", ["net.keras", "net.h5"])
def test_a_keras_file_exports_and_is_listed(file, export, tfpipe, refusal):
    net = keras_net()
    net.save(file)
    assert "--output y" in refusal(file)
    assert "Did you mean 'hidden'" in refusal(f"{file} --output hiden")
    export(f"{file} --output y hidden:0 --constant is_training=false")
    close(serve(x=X)["y"], net(X))
    close(serve(x=X)["hidden"], net.get_layer("hidden")(X))
    assert list(tfpipe(f"inspect {file}")["signatures"]["serving_default"]["outputs"]) == ["y"]


def test_keras_own_export_is_a_source(export):
    net = keras_net()
    net.export("saved", verbose=False)
    export("saved --output output_0")
    close(serve(x=X)["output_0"], net(X))


def test_a_keras_model_takes_constants_for_inputs_and_training(export):
    x, scale = keras.Input([3], name="x"), keras.Input([1], name="scale")
    y = keras.layers.BatchNormalization(epsilon=0.001)(x) * scale
    keras.Model({"x": x, "scale": scale}, {"y": y}).save("net.keras")
    export("net.keras --output y --constant scale=[[2]] training=true")
    close(serve(x=X)["y"], 2 * (X - X.mean(0)) / np.sqrt(X.var(0) + 0.001))


@pytest.mark.parametrize("file", ["net.keras", "net.h5"])
def test_code_in_a_keras_file_is_not_run(file, refusal):
    layer = keras.layers.Lambda(lambda x: 2 * x, output_shape=(3,), name="y")
    keras.Sequential([keras.Input([3]), layer]).save(file)
    assert "holds Python code" in refusal(f"{file} --output y")
    Path(file).write_text("not a model")
    assert "damaged" in refusal(f"{file} --output y")


def test_a_keep_probability_of_zero_gets_a_warning(capsys):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, 3], "x")
        keep = tf.compat.v1.placeholder(tf.float32, [], "keep")
        tf.multiply(x, tf.floor(keep + tf.random.uniform(tf.shape(x))), "y")
    Path("drop.pb").write_bytes(graph.as_graph_def().SerializeToString())
    main(["export", "drop.pb", "--output", "y", "--constant", "keep=0", "--out", "out"])
    assert "so 0 drops every value" in capsys.readouterr().err
