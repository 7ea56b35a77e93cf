import json
import shutil
from pathlib import Path

import pytest

import tfpipe
from tfpipe import events
from tfpipe.cli import main
from tfpipe.engine import execute
from tfpipe.runs.record import RESULTS_REVISION

FIXTURE = Path(__file__).parents[1] / "fixtures/format1"
REASON = "tfpipe's results revision changed"
SPEC = """
    data: {d: {values: {x: [1, 2]}}}
    graph:
      inputs: {x: {}}
      nodes: {w: {type: Variable, value: 1}}
    stages:
      - {type: train, data: d, loss: w * x, optimizer: SGD, epochs: 3, checkpoint_every: 1}
"""


def upgrade(monkeypatch):
    for module in ("runs.record", "runs.cache.stage_keys", "engine.execution"):
        monkeypatch.setattr(f"tfpipe.{module}.RESULTS_REVISION", RESULTS_REVISION + 1)


def test_an_upgrade_runs_a_stage_again_under_the_same_id(lab, monkeypatch):
    before = tfpipe.run(lab.write(SPEC))
    upgrade(monkeypatch)
    after = tfpipe.run(lab.write(SPEC))
    assert after.path == before.path
    assert after.record["results_revision"] == before.record["results_revision"] + 1
    assert after.record["stages"][0]["ran_because"] == REASON


def test_an_upgrade_resumes_no_checkpoint(lab, monkeypatch):
    def interrupt(event):
        if isinstance(event, events.Measured) and event.row["step"] == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        execute(lab.plan(SPEC), out=Path("out"), listener=interrupt)
    upgrade(monkeypatch)
    train = lab.run(SPEC, out="out").stage("train")
    assert (train["resumed_from_step"], train["ran_because"]) == (0, REASON)


def test_the_first_release_is_named_as_revision_1(lab, capsys):
    shutil.copytree(FIXTURE, "old")
    shutil.copytree(FIXTURE, "new")
    assert main(["run", "new/run/spec.yaml", "--out", "new/run", "--until", "evaluate"]) == 0
    assert "".join(capsys.readouterr()).count(REASON) == 2

    assert main(["compare", "old/run", "new/run"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["results", "revision", "1", str(RESULTS_REVISION)] in rows

    main(["verify", "old/run", "--json"])
    change = {"what": "results_revision", "was": 1, "now": RESULTS_REVISION}
    assert change in json.loads(capsys.readouterr().out)["changes"]
