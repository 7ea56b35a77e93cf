import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tfpipe import TfpipeError
from tfpipe.cli import main
from tfpipe.engine import execute

FIXTURE = Path(__file__).parents[1] / "fixtures/format1"

SPEC = """
    data: {d: {path: d.csv}}
    graph:
      inputs: {x: {}}
      nodes:
        w: {type: Variable, value: [1.0, 2.0]}
        y: sum(w) * x
    stages:
      - {type: assign, updates: [{w: w * 2}]}
      - {type: evaluate, data: d, metrics: [y], expect: {y: "< 100"}}
      - {type: predict, data: d, outputs: [y]}
"""


@pytest.fixture
def data(lab):
    (path := lab.folder / "d.csv").write_text("x\n1\n3\n")
    return path


def verdict(run, capsys):
    status = main(["verify", str(run), "--json"])
    return status, json.loads(capsys.readouterr().out)


def snapshot(folder):
    return {p: p.is_file() and (p.read_bytes(), p.stat().st_mtime_ns) for p in folder.rglob("*")}


def test_a_format_1_run_validates_and_reruns_to_within_rounding(tmp_path, capsys):
    """Every later release must pass this with the fixture as it is."""
    run = shutil.copytree(FIXTURE, tmp_path / "copy") / "run"
    assert main(["validate", str(run / "spec.yaml")]) == 0
    capsys.readouterr()
    _, found = verdict(run, capsys)
    assert found["stages"] == ["build", "train", "evaluate", "predict", "export"]
    assert found["failure"] is None
    for difference in found["differences"]:
        assert "missing" not in difference["how"]
        if difference["kind"] in ("variable", "output", "metric"):
            assert difference["by"] < 1e-5


def test_an_identical_run_is_left_untouched(lab, data, capsys):
    run = lab.run(SPEC).path
    before = snapshot(lab.folder)
    assert main(["verify", str(run)]) == 0
    assert capsys.readouterr().out == "identical: build, assign, evaluate, predict\n"
    assert snapshot(lab.folder) == before


@pytest.mark.parametrize("stage", ["build", "assign"])
def test_tampered_weights_are_caught(lab, data, capsys, stage):
    run = lab.run(SPEC)
    np.savez(run.path / stage / "weights.npz", w=run.weights(stage)["w"] + np.float32([0, 0.25]))
    assert main(["verify", str(run.path)]) == 1
    assert capsys.readouterr().out.splitlines()[:2] == [
        f"different, first in {stage}:",
        "  variable w differs in 1 of 2 values, by up to 0.25; "
        "weights.npz was changed after the run wrote it",
    ]


def test_damaged_and_missing_files_are_differences(lab, data, capsys):
    run = lab.run(SPEC).path
    (run / "assign/weights.npz").write_text("junk")
    (run / "predict/predictions.csv").unlink()
    status, found = verdict(run, capsys)
    assert status == 1
    assert [(d["name"], d["how"].split(";")[0]) for d in found["differences"]] == [
        ("weights.npz", "is damaged"),
        ("predictions.csv", "is missing from the run"),
    ]


def test_changed_data_and_packages_are_named(lab, data, capsys):
    run = lab.run(SPEC)
    run.record["environment"]["packages"]["keras"] = "3.0.0"
    (run.path / "run.json").write_text(json.dumps(run.record))
    data.write_text("x\n1\n4\n")
    status, found = verdict(run.path, capsys)
    assert (status, found["identical"]) == (1, False)
    assert [(d["stage"], d["kind"], d["by"]) for d in found["differences"]] == [
        ("evaluate", "metric", 3.0),
        ("predict", "output", 6.0),
        ("predict", "file", None),
    ]
    changed = {change["what"] for change in found["changes"]}
    assert changed == {"environment.packages.keras", "inputs.data.d", "id"}


def test_a_rerun_that_fails_differs(lab, data, capsys):
    run = lab.run(SPEC).path
    data.write_text("x\n100\n")
    status, found = verdict(run, capsys)
    assert (status, found["differences"][0]["how"]) == (1, "was ran, is failed")
    assert "< 100" in found["failure"]
    assert main(["verify", str(run)]) == 1
    assert "not checked, as the rerun ended before them: predict" in capsys.readouterr().out


def test_it_goes_as_far_as_the_run_got(lab, data, capsys):
    short = execute(lab.plan(SPEC), out=lab.folder / "short", until="assign").path
    with pytest.raises(TfpipeError):
        lab.run(SPEC, {"stages.evaluate.expect.y": "< 0"}, out=lab.folder / "missed")
    for run, last in [(short, "assign"), (lab.folder / "missed", "evaluate")]:
        status, found = verdict(run, capsys)
        assert (status, found["stages"][-1]) == (0, last)


def test_the_recorded_thread_count_is_used(lab, data, monkeypatch):
    run = lab.run(SPEC).path
    monkeypatch.setattr("tfpipe.backend.runtime.startup.available_cores", lambda: 7)
    assert main(["verify", str(run)]) == 0


def test_what_cannot_be_rerun_is_an_input_error(lab, data, capsys):
    run = lab.run(SPEC).path
    spec = run / "spec.yaml"
    spec.write_text(spec.read_text().replace("type: assign", "type: assign\n    name: other"))
    assert main(["verify", str(run)]) == 2
    assert main(["verify", str(lab.folder)]) == 2
    errors = capsys.readouterr().err
    assert "does not have the stages" in errors
    assert "is not a run" in errors
