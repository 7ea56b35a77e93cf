"""What differs between the supported versions. `make test-oldest` runs these on the oldest."""

import re

import keras
import numpy as np
import pytest

from tfpipe.spec.keras import releases

X = np.random.default_rng(0).random((2, 3, 3), "float32")


def spec(**nodes):
    return {
        "data": {"d": {"values": {"x": X.tolist()}}},
        "graph": {"inputs": {"x": {"shape": [3, 3]}}, "nodes": nodes},
        "stages": [{"type": "predict", "data": "d", "outputs": list(nodes)}],
    }


@pytest.fixture
def installed(monkeypatch):
    return lambda older: monkeypatch.setattr(releases, "older_keras", lambda: older)


@pytest.mark.parametrize(
    ("node", "marked"),
    [
        ({"type": "TernaryDense", "units": 2, "in": "x"}, "TernaryDense"),
        ("2 * lgamma(x)", "lgamma"),
        ("amax(x, axis=1, initial=0.5)", "initial"),
        ("amax(x, 1, false, 0.5)", "0.5"),
    ],
)
def test_what_an_older_keras_lacks_is_refused_at_its_line(lab, installed, node, marked):
    installed("3.15.1")
    error = lab.error(spec(out=node))
    assert error.message.endswith("needs Keras 3.16, and 3.15.1 is installed")
    assert lab.marked(error) == marked
    installed(None)
    lab.plan(spec(out=node))


@pytest.mark.parametrize(
    ("node", "is_faulty"),
    [
        ("losses.tversky(x, x, alpha=0.3, beta=0.7)", True),
        ({"type": "Dense", "units": 2, "activation": "sparsemax", "in": "x"}, True),
        ("rot90(x, 2, [1, 2])", True),
        ("rot90(x, axes=[1, 2])", False),
    ],
)
def test_what_an_older_keras_computes_wrongly_gets_a_warning(lab, installed, node, is_faulty):
    for older in ("3.15.0", None):
        installed(older)
        found = [w for w in lab.plan(spec(out=node)).warnings if "in Keras 3.15.0" in w.message]
        assert len(found) == bool(older and is_faulty)


def test_a_sum_broadcasts_as_in_numpy(lab):
    column = {"type": "Variable", "value": [[1.0], [2.0], [3.0]]}
    graph = spec(out="add(x, column)")
    graph["graph"]["nodes"]["column"] = column
    np.testing.assert_allclose(lab.run(graph).predictions()["out"], X + column["value"], 1e-6)


def test_the_installed_keras_is_told_without_importing_it():
    assert releases.older_keras() == (None if hasattr(keras.ops, "lgamma") else keras.__version__)


def test_the_command_shows_none_of_tensorflows_log(lab, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)
    exported = spec(out={"type": "Dense", "units": 1, "in": "x"}) | {"runtime": {"jit": True}}
    exported["stages"] = [
        {"type": "train", "data": "d", "loss": "square(out)", "optimizer": "SGD", "steps": 2},
        {"type": "export", "outputs": ["out"], "formats": ["graph_def"]},
    ]
    done = lab.python("-m", "tfpipe", "run", lab.write(exported))
    assert done.returncode == 0, done.stderr
    assert not re.search(r"\.(cc|h):\d+\]|absl", done.stderr)
