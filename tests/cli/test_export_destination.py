"""`tfpipe export` replaces an earlier export, and no model of the user's."""

import shutil
from pathlib import Path

import pytest
import tensorflow as tf

from tfpipe.cli import main

RELEASED = Path(__file__).parents[1] / "fixtures/format1/run/export"


def export(*formats):
    source = str(RELEASED / "model.pb")
    return main(["export", source, "--output", "net", "--out", "out", "--format", *formats])


def test_earlier_exports_are_replaced(lab):
    shutil.copytree(RELEASED, "out")
    for _ in range(2):
        assert export("saved_model", "graph_def", "tflite", "onnx") == 0


@pytest.mark.parametrize(
    ("format", "name"),
    [
        ("graph_def", "model.pb"),
        ("onnx", "model.onnx"),
        ("tflite", "model.tflite"),
        ("saved_model", "saved_model/saved_model.pb"),
    ],
)
def test_another_file_of_the_same_name_stays(format, name, lab, capsys):
    (file := Path("out", name)).parent.mkdir(parents=True)
    file.write_text("mine")
    assert (export(format), file.read_text()) == (2, "mine")
    assert str(file) in capsys.readouterr().err


def test_a_model_that_tensorflow_saved_stays(lab):
    module = tf.Module()
    module.f = tf.function(lambda x: 2 * x, input_signature=[tf.TensorSpec([1])])
    tf.saved_model.save(module, "theirs", signatures=module.f)
    Path("out/saved_model").mkdir(parents=True)
    shutil.copy("theirs/saved_model.pb", "out/saved_model")
    converted = tf.lite.TFLiteConverter.from_saved_model("theirs").convert()
    Path("out/model.tflite").write_bytes(converted)
    assert (export("saved_model"), export("tflite")) == (2, 2)


def test_a_link_stays(lab):
    Path("out").mkdir()
    Path("out/saved_model").symlink_to(
        Path(shutil.copytree(RELEASED / "saved_model", "a")).resolve()
    )
    assert (export("saved_model"), Path("out/saved_model").is_symlink()) == (2, True)
