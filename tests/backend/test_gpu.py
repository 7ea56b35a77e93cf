"""What a GPU needs, with a stand-in: tfpipe and Keras are told of one, and the CPU computes."""

import json
import os
import re
import sys

import keras
import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels

from tfpipe import gpus
from tfpipe.backend.compat import tf_kernels, tracing
from tfpipe.backend.core.checks import asserting_indices
from tfpipe.backend.runtime import devices
from tfpipe.backend.runtime.failures import running
from tfpipe.backend.training.loop import Loop
from tfpipe.backend.xla.jit import choose
from tfpipe.cli.dispatch import main
from tfpipe.errors import TfpipeError
from tfpipe.export.proof import Proof


@pytest.fixture
def gpu(monkeypatch):
    card = tf.config.PhysicalDevice("/physical_device:GPU:0", "GPU")
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [card] * (kind == "GPU"))
    monkeypatch.setattr(
        tf.config.experimental, "get_device_details", lambda _: {"device_name": "T4"}
    )
    monkeypatch.setattr(tf_kernels.tf_rnn, "_is_gpu_available", lambda: True)


def has_cpu_kernel(op_type):
    registered = kernels.get_registered_kernels_for_op(op_type).kernel
    return any(kernel.device_type in ("CPU", "DEFAULT") for kernel in registered)


def exported_ops(path):
    graph = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    inner = (node for function in graph.library.function for node in function.node_def)
    return {node.op for node in (*graph.node, *inner)}


def recurrent(kind, stage):
    return f"""
        data: {{d: {{values: {{x: [[[1], [2]], [[0], [3]]]}}}}}}
        graph:
          inputs: {{x: {{shape: [2, 1]}}}}
          nodes: {{h: {{type: {kind}, in: x, units: 2}}}}
        stages: [{stage}]
    """


def test_keras_takes_the_stand_in_for_a_gpu(gpu):
    layer = keras.layers.GRU(2)
    layer.build((None, 2, 1))
    traced = tf.function(layer, autograph=False).get_concrete_function(tf.TensorSpec([None, 2, 1]))
    assert "CudnnRNNV3" in {op.type for op in tracing.all_ops(traced.graph)}
    assert not has_cpu_kernel("CudnnRNNV3")


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_an_export_is_made_for_the_cpu_and_proved_without_tf32(lab, gpu, monkeypatch, kind):
    seen, check = [], Proof.check

    def checking(*arguments, **keywords):
        seen.append(tf.config.experimental.tensor_float_32_execution_enabled())
        return check(*arguments, **keywords)

    monkeypatch.setattr(Proof, "check", checking)
    run = lab.run(recurrent(kind, "{type: export, outputs: [h], formats: [graph_def]}"))
    [file] = (run.path / "export").glob("*.pb")
    assert all(map(has_cpu_kernel, exported_ops(file)))
    assert seen == [False]
    assert tf.config.experimental.tensor_float_32_execution_enabled()
    assert devices.uses_gpu()


def test_the_export_command_writes_no_cudnn_op(lab, gpu):
    keras.Sequential([keras.Input([2, 1]), keras.layers.GRU(2, name="h")]).save("model.keras")
    assert (
        main(["export", "model.keras", "--output", "h", "--out", "served", "--format", "graph_def"])
        == 0
    )
    [file] = (lab.folder / "served").glob("*.pb")
    assert all(map(has_cpu_kernel, exported_ops(file)))


def test_a_loss_with_grad_trains_a_recurrent_layer(lab, gpu):
    stage = '{type: train, data: d, loss: "square(grad(h, x))", optimizer: SGD, steps: 1}'
    assert "h.recurrent_kernel" in {
        n.replace("gru_cell.", "") for n in lab.run(recurrent("GRU", stage)).moved()
    }


@pytest.fixture
def trained_ops(monkeypatch):
    """The ops of each training loop that is traced."""
    found, trace = [], Loop.__init__

    def tracing_loop(loop, *arguments, **keywords):
        trace(loop, *arguments, **keywords)
        found.extend(tracing.all_ops(loop.traced.graph))

    monkeypatch.setattr(Loop, "__init__", tracing_loop)
    return found


@pytest.mark.parametrize("deterministic", [True, False])
def test_ops_that_determinism_refuses_go_to_the_cpu(lab, gpu, trained_ops, deterministic):
    spec = """
        runtime: {cache: false}
        data: {d: {values: {ids: [[0, 1], [2, 2]]}}}
        graph:
          inputs: {ids: {shape: [2], dtype: int32}}
          nodes:
            hot: {type: CategoryEncoding, in: ids, num_tokens: 3, output_mode: multi_hot}
            h: {type: Dense, in: hot, units: 4}
            small: {type: Reshape, in: h, target_shape: [2, 2, 1]}
            large: {type: Resizing, in: small, height: 3, width: 3, interpolation: nearest}
        stages: [{type: train, data: d, loss: square(large), optimizer: SGD, steps: 2}]
    """
    assert lab.run(spec, {"seed.deterministic": deterministic}).moved() == {"h.kernel", "h.bias"}
    refused = [
        op for op in trained_ops if op.type in ("DenseBincount", "ResizeNearestNeighborGrad")
    ]
    assert len({op.type for op in refused}) == 2
    assert {op.device for op in refused} == {"/device:CPU:0" if deterministic else ""}
    assert {op.device for op in trained_ops if op.type == "MatMul"} == {""}


def test_each_op_that_is_moved_has_a_cpu_kernel():
    assert all(map(has_cpu_kernel, devices.NONDETERMINISTIC_ON_GPU))


@pytest.mark.parametrize(
    "message",
    [
        "Determinism is not yet supported for Dilation2DBackpropInput.",
        "Deterministic GPU implementation of sorted segment reduction op not available.",
    ],
)
def test_any_other_refusal_names_the_setting(lab, message):
    plan = lab.plan(recurrent("GRU", "{type: export, outputs: [h]}"))
    with pytest.raises(TfpipeError) as raised, running(plan.graph, plan.stages[0].stage.at):
        raise tf.errors.UnimplementedError(None, None, message)
    assert "seed.deterministic" in raised.value.diagnostics[0].hint


LOOKUP = """
    data: {d: {values: {ids: [0, 3, 1, 2], y: [0, 1, 1, 0]}}}
    graph:
      inputs: {ids: {shape: [], dtype: int32}, y: {shape: [], dtype: int32}}
      nodes:
        e: {type: Embedding, in: ids, input_dim: 4, output_dim: 2}
        h: {type: Dense, in: e, units: 2}
        loss: sparse_categorical_crossentropy(y, h, from_logits=true)
    stages:
      - {type: train, data: d, loss: loss, optimizer: Adam, steps: 4, batch_size: 2}
      - {type: export, outputs: [h], formats: [graph_def]}
"""


@pytest.mark.parametrize("index", [-1, 3])
def test_an_index_out_of_range_fails_where_the_kernel_would_not(gpu, index):
    @tf.function(autograph=False)
    def look_up(ids):
        with asserting_indices():
            tf.gather([1.0, 2.0, 3.0], ids)  # unused, so the CPU's kernel never runs

    look_up(tf.constant([0, 2]))
    with pytest.raises(tf.errors.InvalidArgumentError, match="assertion failed"):
        look_up(tf.constant([0, index]))


@pytest.mark.parametrize("jit", [False, True])
def test_lookups_and_labels_are_checked_in_training_only(lab, request, trained_ops, jit):
    plain = lab.run(LOOKUP, {"runtime.jit": jit})
    assert "Assert" not in {op.type for op in trained_ops}
    request.getfixturevalue("gpu")
    run = lab.run(LOOKUP, {"runtime.jit": jit})
    scopes = {scope for op in trained_ops if op.type == "Assert" for scope in op.name.split("/")}
    assert scopes >= {"e", "loss"}
    assert run.stage("train")["weights_sha256"] == plain.stage("train")["weights_sha256"]
    [file] = (run.path / "export").glob("*.pb")
    assert file.read_bytes() == (plain.path / "export" / file.name).read_bytes()


@pytest.mark.parametrize("dtype", [tf.int32, tf.int64])
def test_xla_is_not_given_an_int32_variable(gpu, dtype):
    count = tf.Variable(0, dtype=dtype)

    def steps():
        return tf.while_loop(lambda i: i < 3, lambda i: [i + count.assign_add(1)], [count + 0])

    loop = tf.function(steps, autograph=False).get_concrete_function()
    choice = choose(None, loop, 1, 10**7, False)
    assert (choice.xla, "int32" in choice.why) == (dtype == tf.int64, dtype == tf.int32)


@pytest.fixture
def cards(tmp_path, monkeypatch):
    """An `nvidia-smi` that lists two."""
    if sys.platform == "win32":
        pytest.skip("the stand-in is a shell script")
    (program := tmp_path / "bin" / "nvidia-smi").parent.mkdir()
    program.write_text("#!/bin/sh\necho 'GPU-aa, T4'\necho 'GPU-bb, L4'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv(gpus.VISIBLE, raising=False)
    gpus._installed.cache_clear()
    yield
    gpus._installed.cache_clear()


@pytest.mark.parametrize(
    ("visible", "names"),
    [("", []), ("-1", []), ("1,0", ["L4", "T4"]), ("GPU-b", ["L4"]), ("0,7,1", ["T4"])],
)
def test_cards_are_chosen_as_cuda_does(cards, monkeypatch, visible, names):
    monkeypatch.setenv(gpus.VISIBLE, visible)
    assert [card.name for card in gpus.visible_gpus()] == names


SMALL = """
    seed: {threads: 2}
    graph: {nodes: {w: {type: Variable, value: 1.0}}}
    stages: [{type: train, loss: square(w), optimizer: SGD, steps: 1}]
"""


def run_command(lab, capsys):
    assert main(["run", str(lab.write(SMALL)), "--out", "out"]) == 0
    return json.loads((lab.folder / "out/run.json").read_text()), "".join(capsys.readouterr())


def test_a_card_that_is_not_used_is_noted(lab, cards, capsys):
    record, shown = run_command(lab, capsys)
    assert "has a GPU (T4), but TensorFlow does not use it" in shown
    assert (record["environment"]["gpu"], record["stages"][0]["device"]) == ("T4, L4", "CPU")


def test_the_device_is_shown_recorded_and_keyed(lab, cards, request, monkeypatch, capsys):
    monkeypatch.setenv(gpus.VISIBLE, "-1")
    plain, shown = run_command(lab, capsys)
    assert plain["stages"][0]["device"] == "CPU"
    assert re.search("device +CPU", shown)
    assert "GPU" not in shown

    monkeypatch.setenv(gpus.VISIBLE, "0")
    request.getfixturevalue("gpu")
    record, shown = run_command(lab, capsys)
    [stage] = record["stages"]
    assert (record["id"], stage["status"], stage["device"]) == (plain["id"], "ran", "GPU (T4)")
    assert "the GPU" in stage["ran_because"]
    assert "GPU (T4)" in shown
    assert "does not use" not in shown
    assert main(["check", "spec.yaml"]) == 0
    assert "compared on the GPU (T4)" in capsys.readouterr().out

    code = (
        "import sys, tfpipe; [s] = tfpipe.run('spec.yaml', out='out').record['stages']; "
        "print(s['status'], s['device'], 'tensorflow' in sys.modules)"
    )
    assert lab.python("-c", code).stdout == "reused GPU (T4) False\n"


def test_a_sweep_shares_out_the_cards_with_memory_growth(lab, cards, monkeypatch):
    monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH", raising=False)
    (lab.folder / "python").mkdir()
    (lab.folder / "python" / "tensorflow.py").write_text(  # in the workers; it ends each trial
        "import os\n"
        "names = 'CUDA_VISIBLE_DEVICES', 'TF_FORCE_GPU_ALLOW_GROWTH'\n"
        "open('seen-' + '-'.join(os.environ[name] for name in names), 'w').close()\n"
        "os._exit(1)\n"
    )
    monkeypatch.syspath_prepend(lab.folder / "python")
    main(["sweep", str(lab.write(SMALL)), "--over", "seed.value=1,2", "--jobs", "2"])
    assert {path.name for path in lab.folder.glob("seen-*")} == {
        "seen-GPU-aa-true",
        "seen-GPU-bb-true",
    }
