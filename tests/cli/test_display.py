import json
import os
import re
import sys
import threading
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

import pytest

from tfpipe import events
from tfpipe.cli.display import RunDisplay
from tfpipe.cli.terminal import Terminal
from tfpipe.errors import Diagnostic

FOLDER = Path("runs/demo/0a1b")


def story(stage="tune", status="ran"):
    metrics = {"loss": 0.123456, "accuracy": 0.975}
    record = {"name": stage, "type": "train", "status": status, "seconds": 2.04, "metrics": metrics}
    outcome = "succeeded" if status == "ran" else "failed"
    trained = events.VariableGroup(("head",), 2, 650)
    frozen = events.VariableGroup(("encoder",), 6, 4416, "freeze")
    return [
        events.Working("building the graph"),
        events.RunStarted("demo", FOLDER, (stage,)),
        events.StageStarted(stage, "train", "digits.train", 1438),
        events.TrainingStarted(250, 50, trained, (frozen,)),
        *(events.Progress(step, {"loss": 10 / step}) for step in range(10, 251, 10)),
        events.StageFinished(record, ("encoder did not move",), (FOLDER / stage / "weights.npz",)),
        events.RunFinished(FOLDER, {"name": "demo", "status": outcome, "stages": [record]}),
    ]


def tell(told, **options):
    """Each reading of the clock is a second after the last."""
    with closing(RunDisplay(Terminal(**options), clock=count().__next__)) as display:
        for event in told:
            display(event)


def test_results_go_to_standard_output(capsys):
    tell(story())
    assert capsys.readouterr().out.splitlines() == [
        "tune  train on digits.train, 1,438 rows  (2.0 s)",
        "    trained  head  (650 parameters in 2 variables)",
        "    frozen   encoder  (4,416 parameters in 6 variables; freeze)",
        "    metrics  loss      0.1235",
        "             accuracy  0.975",
        "    checked  encoder did not move",
        "    files    tune/weights.npz",
        "",
        "demo succeeded in 26 s. Files: runs/demo/0a1b",
    ]


def test_a_log_gets_a_line_of_progress_every_ten_seconds(capsys):
    tell(story())
    assert capsys.readouterr().err.splitlines() == [
        "building the graph",
        "demo  tune",
        "",
        "tune: started",
        "tune: epoch 1/5, loss 1",
        "tune: epoch 3/5, loss 0.09091, 14 s left",
        "tune: epoch 5/5, loss 0.04762, 4.0 s left",
    ]


def test_a_failed_stage_says_so(capsys):
    tell(story(status="failed"))
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].endswith("(failed)")
    assert lines[-1].startswith("demo failed after")


def test_json_is_alone_on_standard_output(capsys):
    tell(story(), as_json=True)
    assert json.loads(capsys.readouterr().out) == story()[-1].record


def test_a_warning_is_shown_once(capsys):
    tell([events.Noted(Diagnostic(None, "it can move", severity="warning"))] * 2)
    assert capsys.readouterr().err == "warning: it can move\n\n"


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_bar_and_its_cursor_back(monkeypatch):
    screen, device = os.openpty()
    chunks = []

    def read():
        with suppress(OSError):
            chunks.extend(iter(lambda: os.read(screen, 4096), b""))

    reader = threading.Thread(target=read)
    reader.start()
    with os.fdopen(device, "w", encoding="utf-8") as file, monkeypatch.context() as patch:
        patch.setattr(os, "environ", {"TERM": "xterm", "COLUMNS": "100"})
        patch.setattr(sys, "stderr", file)
        tell(story("[red]a[/]\x07")[:16])  # cut off mid-stage, as by Ctrl-C
    reader.join()
    os.close(screen)

    raw = b"".join(chunks).decode()
    text = re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", raw)
    assert r"[red]a[/]\x07  train on digits.train" in text
    assert re.search(r"━ +epoch 3/5  loss 0.08333  13 s left", text)
    assert raw.rindex("\x1b[?25h") > raw.rindex("\x1b[?25l")
