"""What a GPU needs, with a stand-in: tfpipe and Keras are told of one, and the CPU computes."""

import keras
import pytest
import tensorflow as tf
from keras.src.backend.tensorflow import rnn
from tensorflow.python.framework import kernels

from tfpipe.backend.compat import tracing
from tfpipe.backend.runtime import devices
from tfpipe.cli.dispatch import main
from tfpipe.export.proof import Proof


@pytest.fixture
def gpu(monkeypatch):
    card = tf.config.PhysicalDevice("/physical_device:GPU:0", "GPU")
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [card] * (kind == "GPU"))
    monkeypatch.setattr(rnn, "_is_gpu_available", lambda: True)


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
