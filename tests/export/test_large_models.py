"""Large models, on small ones with the limits lowered."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfpipe.backend.compat.graph_defs import SavedModel
from tfpipe.backend.graphdef import passes, weights
from tfpipe.backend.graphdef.graphs import GraphDef
from tfpipe.backend.pretrained.sources import function as function_source
from tfpipe.backend.runtime import memory
from tfpipe.errors import InputError, RunError
from tfpipe.export import destination
from tfpipe.export.exporter import export_function
from tfpipe.export.formats import wire

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.normal(size=(4, 64)).astype("float32")
SPEC = """
graph:
  inputs: {x: {shape: [64]}}
  nodes:
    wide: {type: Dense, units: 128, in: x}
stages:
  - {name: serve, type: export, outputs: [wide], formats: [saved_model]}
"""


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr(weights, "LARGE_MODEL_BYTES", 0)
    monkeypatch.setattr(weights, "LARGE_WEIGHT_BYTES", 1024)


def matrix(*shape):
    return RANDOM.normal(size=shape).astype("float32")


def traced(compute):
    function = tf.function(lambda inputs: {"y": compute(inputs["x"])}, autograph=False)
    return function.get_concrete_function({"x": tf.TensorSpec([None, 64], name="x")})


def export(function, folder, *formats):
    return export_function(function, formats=formats, folder=folder, samples={"x": ROWS}, at=None)


def served(folder):
    loaded = tf.saved_model.load(str(folder / "saved_model"))
    return loaded.signatures["serving_default"](x=tf.constant(ROWS))["y"].numpy()


def test_an_adapter_and_a_batch_norm_fold_into_a_large_kernel(large, tmp_path):
    kernel, down, up, scale = matrix(64, 96), matrix(64, 2), matrix(2, 96), matrix(96)
    w, a, b, s = map(tf.Variable, (kernel, down, up, scale))
    function = traced(lambda x: (x @ (w + a @ b)) * s + s)
    model = passes.optimize(function_source.read(function))
    [folded] = model.weights.values()
    np.testing.assert_allclose(folded, (kernel + down @ up) * scale, atol=1e-5)
    assert model.graph.ByteSize() < kernel.nbytes / 10

    report = export(function, tmp_path, "saved_model", "graph_def", "onnx", "tflite")
    graph = GraphDef.FromString((tmp_path / "model.pb").read_bytes())
    ops = sorted(node.op for node in graph.node if node.op != "Identity")
    assert ops == ["BiasAdd", "Const", "Const", "MatMul", "Placeholder"]
    assert report.after.bytes > kernel.nbytes
    assert not (tmp_path / "saved_model/variables").exists()
    expected = ROWS @ (kernel + down @ up) * scale + scale
    np.testing.assert_allclose(served(tmp_path), expected, atol=1e-3)


@pytest.mark.parametrize("most_bytes", [wire.MOST_BYTES, 1000])
def test_large_weights_reach_loops_lookups_and_constants(large, most_bytes, monkeypatch, tmp_path):
    monkeypatch.setattr(wire, "MOST_BYTES", most_bytes)
    table, cell, last = tf.Variable(matrix(50, 16)), keras.layers.LSTM(16), matrix(16, 32)
    cell.build((None, 64, 16))
    function = traced(lambda x: cell(tf.gather(table, tf.cast(tf.abs(x), tf.int32))) @ last)
    export(function, tmp_path, "saved_model")
    expected = function({"x": tf.constant(ROWS)})["y"]
    np.testing.assert_allclose(served(tmp_path), expected, atol=1e-5)


def test_the_onnx_converter_is_not_given_large_weights_to_copy(large, monkeypatch, tmp_path):
    import onnxruntime
    from tf2onnx import optimizer

    sizes, optimize = [], optimizer.optimize_graph

    def measured(graph):
        sizes.append(graph.make_model("").ByteSize())
        return optimize(graph)

    monkeypatch.setattr(optimizer, "optimize_graph", measured)
    table, heads, last = matrix(50, 64), matrix(64, 4, 16), matrix(64, 64)

    def compute(x):
        words = tf.gather(table, tf.cast(tf.abs(x), tf.int32))
        return tf.einsum("abc,cde->abde", words, heads)[:, :, 0, 0] @ last

    export(traced(compute), tmp_path, "onnx")
    assert 0 < max(sizes) < table.nbytes
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert [given.name for given in session.get_inputs()] == ["x"]
    expected = table[np.abs(ROWS).astype(int)] @ heads[:, 0, 0] @ last
    np.testing.assert_allclose(session.run(["y"], {"x": ROWS})[0], expected, atol=1e-3)


def test_the_proof_takes_fewer_rows_if_a_layer_is_wide(lab):
    lab.arrays(x=matrix(200, 1))
    result = lab.run("""
        data: {rows: {path: data.npz}}
        graph:
          inputs: {x: {shape: [1]}}
          nodes:
            wide: {type: Dense, units: 65536, in: x}
            y: {type: Dense, units: 1, in: wide}
        stages:
          - {type: export, data: rows, outputs: [y]}
    """)
    assert result.record["stages"][0]["export"]["batch_sizes"] == [64, 1]


def test_the_pieces_are_the_protobuf_of_the_graph_with_constants(monkeypatch):
    kernel = tf.Variable(matrix(64, 96))
    function = traced(lambda x: x @ kernel)
    expected = passes.optimize(function_source.read(function)).graph
    monkeypatch.setattr(weights, "LARGE_MODEL_BYTES", 0)
    model = passes.optimize(function_source.read(function))
    assert model.weights
    assert GraphDef.FromString(b"".join(wire.graph_def(model))) == expected


def test_the_proof_reads_the_weights_from_the_file(large, monkeypatch, tmp_path):
    kernel, constant = tf.Variable(matrix(64, 96)), wire._constant
    monkeypatch.setattr(wire, "_constant", lambda name, value: constant(name, 2 * value))
    for name in ("saved_model", "graph_def"):
        with pytest.raises(RunError, match="differs from the original"):
            export(traced(lambda x: x @ kernel), tmp_path, name)


def test_past_the_limit_a_saved_model_has_variables(large, lab, monkeypatch):
    def path_of(result):
        return result.path / "serve/saved_model"

    whole = path_of(lab.run(SPEC))
    monkeypatch.setattr(wire, "MOST_BYTES", 10_000)
    first, second = path_of(lab.run(SPEC)), path_of(lab.run(SPEC))
    assert (first / "saved_model.pb").stat().st_size < 10_000
    assert tf.train.list_variables(str(first / "variables/variables"))[0][1] == [64, 128]
    for file in (file for file in first.rglob("*") if file.is_file()):
        assert file.read_bytes() == (second / file.relative_to(first)).read_bytes()
    results = []
    for path in (whole, first):
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            tf.compat.v1.saved_model.load(session, ["serve"], str(path))
            results.append(session.run("wide:0", {"x:0": ROWS}))
    np.testing.assert_allclose(*results, atol=1e-5)


@pytest.mark.parametrize("name", ["graph_def", "onnx", "tflite"])
def test_past_the_limit_other_formats_are_refused_at_plan_time(large, lab, monkeypatch, name):
    monkeypatch.setattr(wire, "MOST_BYTES", 10_000)
    error = lab.error(SPEC.replace("[saved_model]", f"[saved_model, {name}]"))
    assert error.message.startswith(f"{name} cannot hold this model of 33.")


def test_a_layer_that_cannot_fit_in_memory_is_refused(lab):
    error = lab.error(SPEC.replace("128", "1000000000000"))
    assert "'wide.kernel' does not fit in memory" in error.message
    assert "256,000.0 GB" in error.message


def test_a_variable_that_cannot_fit_in_memory_is_refused(lab):
    huge = "  nodes:\n    huge: {type: Variable, shape: [10000000, 10000000], initializer: zeros}"
    assert "'huge' does not fit in memory" in lab.error(SPEC.replace("  nodes:", huge)).message


@pytest.mark.parametrize(
    ("line", "folder", "limit", "used"),
    [
        ("0::/pod/job", "pod", "memory.max", "anon"),
        ("0::/hidden/by/the/container", "", "memory.max", "anon"),
        ("4:memory:/pod/job", "memory/pod/job", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_a_cgroup_limits_the_free_memory(tmp_path, monkeypatch, line, folder, limit, used):
    monkeypatch.setattr(memory, "ROOT", tmp_path)
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/meminfo").write_text("MemAvailable:   900 kB\nSwapFree:  100 kB\n")
    (tmp_path / "proc/self/cgroup").write_text(f"1:cpu:/\n{line}\n")
    (group := tmp_path / "sys/fs/cgroup" / folder).mkdir(parents=True)
    (group / limit).write_text("max\n")
    assert memory.available_bytes() == 1_024_000
    (group / limit).write_text("5000\n")
    (group / "memory.stat").write_text(f"file 3000\n{used} 1200\n")
    assert memory.available_bytes() == 3800


def test_a_small_model_is_written_as_protobuf_writes_it(tmp_path):
    kernel = tf.Variable(matrix(64, 96))
    export(traced(lambda x: x @ kernel), tmp_path, "saved_model", "graph_def")
    for file, message in (("model.pb", GraphDef), ("saved_model/saved_model.pb", SavedModel)):
        content = (tmp_path / file).read_bytes()
        assert message.FromString(content).SerializeToString(deterministic=True) == content


def test_an_export_with_variables_may_be_replaced(large, monkeypatch, tmp_path):
    monkeypatch.setattr(wire, "MOST_BYTES", 1000)
    kernel = tf.Variable(matrix(64, 96))
    with destination.drafting(tmp_path) as draft:
        export(traced(lambda x: x @ kernel), draft, "saved_model")
    destination.check(tmp_path, ["saved_model"], [])
    (tmp_path / "saved_model/variables/variables.index").write_text("someone else's")
    with pytest.raises(InputError, match="which replacing it would delete"):
        destination.check(tmp_path, ["saved_model"], [])
