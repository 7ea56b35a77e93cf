"""A result is filed under the hash of the data that was read."""

from pathlib import Path

import pytest

import tfpipe
from tfpipe import events
from tfpipe.engine import execute

SPEC = """
    data: {d: {path: d.csv}}
    graph: {inputs: {x: {}}}
    stages: [{type: evaluate, data: d, metrics: {m: 1 * x}}]
"""


def saving(*values):
    """A listener that saves the next value each time that the data is about to be read."""
    left = iter(values)

    def listen(event):
        if event == events.Working("reading the data") and (value := next(left, None)):
            Path("d.csv").write_text(f"x\n{value}\n")

    return listen


def test_data_saved_between_hashing_and_reading_gets_its_own_hash(lab):
    Path("d.csv").write_text("x\n1\n")
    raced = execute(lab.plan(SPEC), listener=saving(2)).record
    assert raced["stages"][0]["metrics"] == {"m": 2}
    assert tfpipe.run("spec.yaml").record["id"] == raced["id"]
    Path("d.csv").write_text("x\n1\n")
    assert tfpipe.run("spec.yaml").record["stages"][0]["metrics"] == {"m": 1}


def test_data_that_keeps_changing_is_refused(lab):
    Path("d.csv").write_text("x\n1\n")
    with pytest.raises(tfpipe.TfpipeError, match=r"d\.csv changed while"):
        execute(lab.plan(SPEC), listener=saving(2, 3, 4))
    assert not Path("runs").exists()


def test_a_plugin_saved_meanwhile_is_refused(lab):
    def save(event):
        if isinstance(event, events.Working):
            Path("mine.py").write_text("def doubled(x): return x + x")

    Path("d.csv").write_text("x\n1\n")
    Path("mine.py").write_text("def doubled(x): return 2 * x")
    with pytest.raises(tfpipe.TfpipeError, match=r"mine\.py changed while"):
        execute(lab.plan(f"{SPEC}    plugins: [mine.py]"), listener=save)
