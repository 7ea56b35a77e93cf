"""Holds one generated spec against `check`, against itself with onlookers, and against Keras."""

import contextlib
import io
import json

import keras
import numpy as np
import yaml

import tfpipe
from tests.generated.reference import Reference
from tests.generated.specs import with_onlookers
from tfpipe.cli import main

TOLERANCE = 1e-3  # of a variable's change, or of a result's size
ROUNDING = 1e-6


def disagreements(spec, folder):
    """A line for each thing that differs."""
    yield from _of_check(spec, folder)
    run = _run(spec, folder, "spec")
    initial = _arrays(run, "build")
    watched = _run(with_onlookers(spec), folder, "watched")
    with _floatx(spec["graph"]["dtype"]):
        reference = Reference(spec, initial)
        for stage, entry in zip(spec["stages"], run.record["stages"], strict=True):
            name = entry["name"]
            if stage["type"] == "train":
                weights, metrics = _arrays(run, name), reference.train(stage)
                expected = {key: value.numpy() for key, value in reference.variables.items()}
                yield from _compared(f"{name}, Keras", weights, expected, initial)
                moved = {key: _arrays(watched, name)[key] for key in expected}
                yield from _compared(f"{name}, onlookers", weights, moved, initial)
                yield from _compared(f"{name}, Keras", entry["metrics"], metrics)
            elif stage["type"] == "evaluate":
                yield from _compared(f"{name}, Keras", entry["metrics"], reference.evaluate())
            else:
                expected = {"head": reference.forward(reference.data).numpy()}
                yield from _compared(f"{name}, Keras", _arrays(run, name, "predictions"), expected)


def _of_check(spec, folder):
    answer = io.StringIO()
    with contextlib.redirect_stdout(answer), contextlib.redirect_stderr(io.StringIO()):
        status = main(["check", str(_write(spec, folder, "spec")), "--json"])
    if status:
        yield f"check: {json.dumps(json.loads(answer.getvalue()))}"


def _compared(what, found, expected, initial=None):
    for name, value in expected.items():
        start = initial[name] if initial else 0
        error = np.linalg.norm(np.ravel(found[name] - value))
        allowed = TOLERANCE * np.linalg.norm(np.ravel(value - start))
        if not error <= allowed + ROUNDING * np.linalg.norm(np.ravel(value)):
            yield f"{what}: {name} is off by {error:.3g}, where {allowed:.3g} is allowed"


@contextlib.contextmanager
def _floatx(dtype):
    before = keras.config.floatx()
    keras.config.set_floatx(dtype)
    try:
        yield
    finally:
        keras.config.set_floatx(before)


def _write(spec, folder, name):
    (path := folder / f"{name}.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))
    return path


def _run(spec, folder, name):
    return tfpipe.run(_write(spec, folder, name), out=folder / name)


def _arrays(run, stage, file="weights"):
    return dict(np.load(run.path / stage / f"{file}.npz"))
