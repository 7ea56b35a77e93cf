"""What programs may rely on in every later release."""

import inspect
import io
import random
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import yaml

import tfpipe


def test_the_public_names_and_arguments_stay():
    assert tfpipe.__all__ == ["TfpipeError", "load", "run"]
    parameters = list(inspect.signature(tfpipe.run).parameters)
    assert parameters == ["path", "overrides", "out", "fresh", "progress"]


def test_what_the_system_refuses_is_a_tfpipe_error_too(lab):
    spec = "{graph: {nodes: {a: 1 + 1}}, stages: [{type: evaluate, metrics: [a]}]}"
    with pytest.raises(tfpipe.TfpipeError, match="too long"):
        lab.run(yaml.safe_load(spec), out="x" * 300)


def test_the_caller_s_global_generators_go_on_where_they_were(lab):
    def draw():
        tensors = tf.random.uniform([]), keras.random.uniform([])
        return [random.random(), np.random.normal(), *map(float, tensors)]

    keras.utils.set_random_seed(5)
    expected = [draw(), draw()]
    keras.utils.set_random_seed(5)
    first = draw()
    lab.run(
        {"graph": {"nodes": {"a": "1 + 1"}}, "stages": [{"type": "evaluate", "metrics": ["a"]}]}
    )
    assert [first, draw()] == expected


def fitting():
    return {
        "version": 1,
        "data": {"d": {"path": Path("data.npz")}},
        "graph": {
            "inputs": {"x": {}},
            "nodes": {"w": {"type": "Variable", "value": np.float32(0)}},
        },
        "stages": [
            {"type": "train", "data": "d", "loss": "square(x - w)", "optimizer": "SGD", "steps": 2}
        ],
    }


def test_a_mapping_is_the_same_run_as_a_file(lab, capsys):
    lab.arrays(x=np.ones(4))
    run = tfpipe.run(fitting())
    assert capsys.readouterr() == ("", "")
    assert run.path == lab.folder / "runs/pipeline" / run.record["id"]
    child = tfpipe.run({"extends": run.path / "spec.yaml"})
    assert child.record["id"] == tfpipe.run(run.path / "spec.yaml").record["id"] == run.record["id"]


def test_a_mistake_in_a_mapping_has_a_line(lab):
    with pytest.raises(tfpipe.TfpipeError, match=r"<spec>:\d+") as raised:
        tfpipe.run(fitting() | {"seed": {"valu": 1}})
    assert lab.marked(raised.value.diagnostics[0]) == "valu"


def test_progress_reaches_a_notebook_s_cell(lab):
    class Cell(io.StringIO):
        """It has no file descriptor, and some say that they are a terminal, to get colours."""

        def isatty(self):
            return True

    lab.arrays(x=np.ones(4))
    with redirect_stdout(cell := Cell()), redirect_stderr(cell):
        tfpipe.run(fitting(), progress=True)
    assert all(text in cell.getvalue() for text in ("train: ", "loss", "succeeded"))
