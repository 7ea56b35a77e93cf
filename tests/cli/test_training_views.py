"""What `plan` and the progress bar show of turns and of validation."""

import re

import numpy as np

from tfpipe import events
from tfpipe.cli import main
from tfpipe.cli.display.live import LiveProgress
from tfpipe.cli.display.state import StageState, TimedProgress


def test_plan_shows_validation_turns_and_each_unreached_variable(lab, capsys):
    lab.arrays(x=np.ones((4, 2), "float32"))
    spec = lab.write("""
        data: {d: {path: data.npz, split: {train: 0.5, val: 0.5}}}
        graph:
          inputs: {x: {shape: [2]}}
          nodes:
            a: {type: Dense, in: x, units: 1}
            b: {type: Dense, in: a, units: 1}
        stages:
          - type: train
            data: d.train
            validation: d.val
            steps: 2
            alternate:
              - {name: first, loss: square(a), optimizer: SGD}
              - {name: second, loss: square(b), optimizer: SGD, freeze: [a], every: 2}
    """)
    assert main(["plan", str(spec)]) == 0
    out = capsys.readouterr().out
    assert "  validation      d.val\n" in out
    assert (
        "  turn            first\n"
        "    trained       a (3 parameters)\n"
        "    frozen        b.bias, b.kernel (2 parameters): the loss does not reach it\n"
        "  turn            second, every 2 steps\n"
        "    trained       b (2 parameters)\n"
        "    frozen        a (3 parameters): freeze: a\n"
    ) in out


def test_validation_has_its_own_line_under_the_metrics_of_training(tmp_path, monkeypatch):
    for name, value in {"TERM": "xterm", "COLUMNS": "80", "TTY_COMPATIBLE": "1"}.items():
        monkeypatch.setenv(name, value)
    metrics = {"loss": 0.5, "accuracy": 0.75, "val_loss": 0.6, "val_accuracy": 0.25}
    training = events.TrainingStarted(20, 10, events.VariableGroup(("a",), 1, 1), ())
    latest = TimedProgress(events.Progress(10, metrics), 0)
    state = StageState(events.StageStarted("fit", "train", None, None), training, latest, latest)
    with (tmp_path / "screen").open("w", encoding="utf-8") as file:
        view = LiveProgress(file, symbols=True)
        view.show(state, "")
        view.close()
    text = re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", (tmp_path / "screen").read_text("utf-8"))
    bar, below = text.splitlines()[2:4]
    assert bar.rstrip().endswith("epoch 1/2   loss 0.5, accuracy 0.75")
    assert below.strip() == "validation  loss 0.6, accuracy 0.25"
    assert bar.index("loss") == below.index("loss")
