"""Eight TensorFlow 1 models that others trained: imported, fine-tuned and exported."""

import json
from pathlib import Path

import numpy as np
import pytest

from tfpipe.errors import InputError
from tfpipe.graph.nodes import is_under

GRAPHS = Path(__file__).resolve().parents[3] / "shared" / "data" / "graphs"
HELD = {
    "dcscn_l2": "base.CNN1",
    "mlnet_mnist_conv": "base.Variable_1",
    "vespa_batch_norm": "base.hidden1",
    "vespa_dropout": "base.outputs.bias",
    "keras_sentiment": "base.conv1d_1",
    "keras_audio_cnn": "base.conv2d_1",
    "tf2onnx_gru": "base.rnn",
    "phasenet": "base.Input",
}


@pytest.mark.skipif(not GRAPHS.is_dir(), reason="the public graphs are not in ../shared/data")
@pytest.mark.parametrize("name", HELD)
def test_it_matches_trains_and_exports(lab, name):
    entry = json.loads((GRAPHS / "manifest.json").read_text())[name]
    sample = dict(np.load(GRAPHS / name / "sample.npz"))
    [expected] = np.load(GRAPHS / name / "expected.npz").values()
    inputs = {f"x{index}": value for index, value in enumerate(sample.values())}
    lab.arrays(**inputs)
    base = {
        "type": "Import",
        "path": str(GRAPHS / entry["path"]),
        "trainable": True,
        "constants": entry["constants"],
        "in": dict(zip(sample, inputs, strict=True)),
        "outputs": {"out": entry["outputs"][0]},
    }
    train = {"type": "train", "data": "d", "loss": "square(head - 1)", "optimizer": "Adam"}
    spec = {
        "data": {"d": {"path": "data.npz"}},
        "graph": {
            "inputs": {key: {"shape": list(value.shape[1:])} for key, value in inputs.items()},
            "nodes": {"base": base, "head": {"type": "Dense", "units": 1, "in": "base.out"}},
        },
        "stages": [
            {"type": "predict", "data": "d", "outputs": {"out": "base.out"}},
            {**train, "name": "head", "steps": 1, "hold": ["base.out"]},
            {**train, "name": "own", "steps": 1, "hold": [HELD[name]]},
            {"type": "export", "outputs": ["head"], "formats": ["graph_def"]},
        ],
    }
    if name == "keras_sentiment":
        with pytest.raises(InputError, match=r"loop .* cannot be differentiated"):
            lab.run(spec)
        del spec["stages"][2]
    run = lab.run(spec)
    found = run.predictions()["out"]
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 * np.abs(expected).max())
    assert run.moved("head") == {"head.kernel", "head.bias"}
    if name != "keras_sentiment":
        moved = run.moved("own", "head")
        assert any(each.startswith("base.") for each in moved)
        assert not [each for each in moved if is_under(each, HELD[name]) or "moving_" in each]
