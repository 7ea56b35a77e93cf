import errno
import hashlib
import json

import pytest

import tfpipe
from tfpipe.runs.artifacts.npz import read_arrays

SPEC = """
    name: tiny
    data: {d: {path: data.npz}}
    graph:
      inputs: {x: {}}
      nodes: {file: {type: Variable, value: 1}}
    stages:
      - {type: train, data: d, loss: file * x, optimizer: SGD, steps: 1}
      - {type: export, outputs: {y: file * x}, formats: [graph_def]}
"""


@pytest.fixture
def spec(lab):
    lab.arrays(x=[1.0, 2.0])
    return SPEC


def test_the_default_folder_and_its_record(lab, spec):
    run = tfpipe.run(lab.write(spec))

    assert run.path == lab.folder / "runs/tiny" / run.record["id"]
    assert json.loads((run.path / "run.json").read_text()) == run.record
    assert (run.record["format"], run.record["status"]) == (1, "succeeded")
    digest = hashlib.sha256((run.path / "train/weights.npz").read_bytes()).hexdigest()
    assert [stage["weights_sha256"] for stage in run.record["stages"]] == [digest, digest]
    assert read_arrays(run.path / "build/weights.npz") == {"file": 1}


def test_the_id_follows_the_result_and_not_the_text(lab, spec):
    first = lab.run(spec).record["id"]
    assert lab.run(f"    # a comment\n    seed: 0{spec}").record["id"] == first
    assert lab.run(spec, {"stages.train.steps": 2}).record["id"] != first
    lab.arrays(x=[1.0, 3.0])
    assert lab.run(spec).record["id"] != first


def test_the_spec_in_a_run_runs_as_it_is(lab, spec):
    run = lab.run(spec, {"stages.train.steps": 3})
    again = tfpipe.run(run.path / "spec.yaml")
    assert again.record["id"] == run.record["id"]
    assert again.record["stages"][0]["weights_sha256"] == run.stage("train")["weights_sha256"]


@pytest.mark.parametrize("platform", ["linux", "other"])
def test_a_stage_replaces_its_own_files_and_leaves_the_others(lab, spec, platform, monkeypatch):
    monkeypatch.setattr("tfpipe.files.sys", type("sys", (), {"platform": platform}))
    out = lab.run(spec).path
    notes = [out / "notes.txt", out / "export/mine/notes.txt"]
    for note in notes:
        note.parent.mkdir(exist_ok=True)
        note.write_text("mine")

    lab.run(spec, {"stages.export.formats": ["saved_model"]}, out=out)
    assert [note.read_text() for note in notes] == ["mine", "mine"]
    assert {path.name for path in (out / "export").glob("[!.]*")} == {"mine", "saved_model"}
    assert {path.name for path in out.glob(".*")} == {".lock", ".tfpipe.sha256"}


def test_a_spec_of_the_user_is_never_overwritten(lab, spec):
    with pytest.raises(tfpipe.TfpipeError, match="is not part of a run"):
        lab.run(spec, out=lab.folder)
    assert "{type: train" in (lab.folder / "spec.yaml").read_text()


def test_a_full_disk_is_a_clear_error_that_keeps_what_is_finished(lab, spec, monkeypatch):
    def full(*arguments, **keywords):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("tfpipe.stages.export.export_function", full)
    with pytest.raises(tfpipe.TfpipeError, match="No space left"):
        lab.run(spec, out="out")
    record = json.loads((lab.folder / "out/run.json").read_text())
    assert [stage["status"] for stage in record["stages"]] == ["ran", "failed"]
    assert (lab.folder / "out/train/weights.npz").exists()
