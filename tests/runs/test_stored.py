import json
import shutil
from pathlib import Path

import pytest

from tfpipe.errors import InputError
from tfpipe.runs.reader import find_runs, open_run

FIXTURE = Path(__file__).parents[1] / "fixtures/format1/run"


def copied(target, change=lambda record: None):
    """The copy has no data beside it."""
    shutil.copytree(FIXTURE, target)
    record = json.loads((target / "run.json").read_text())
    change(record)
    (target / "run.json").write_text(json.dumps(record))
    return target


def test_a_format_1_run_opens_without_its_data(tmp_path):
    run = open_run(copied(tmp_path / "run") / "run.json")
    assert run.path == tmp_path / "run"
    assert run.spec["stages"][0]["optimizer"] == {"type": "SGD", "learning_rate": 0.1}
    assert run.spec_text == (FIXTURE / "spec.yaml").read_text()
    assert [row["step"] for row in run.history("train")][-1] == 10
    assert run.weights("train")["net.dense_1.kernel"].shape == (1, 3)
    assert (run.history("predict"), run.weights("predict")) == ([], {})
    assert run.overview()["parameters"] == 10
    assert [s["name"] for s in run.overview()["stages"]] == [
        *("train", "evaluate", "predict", "export")
    ]
    assert "matches the original" in run.proofs("export")[1]


def test_what_an_earlier_run_left_is_not_a_skipped_stages(tmp_path):
    def skip(record):
        record["stages"][0].update(status="skipped", weights_sha256=None)

    run = open_run(copied(tmp_path / "run", skip))
    assert (run.history("train"), run.weights("train")) == ([], {})


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda r: r.update(format=2), "has format 2"),
        (lambda r: r.pop("format"), "not the record of a run"),
        (lambda r: r.update(stages={}), "`stages` is missing or of the wrong type"),
        (lambda r: r["stages"].append(1), "stage 5 is not an object"),
        (lambda r: r["stages"][0].pop("weights_sha256"), "`weights_sha256` of stage 1"),
        (lambda r: r["stages"][0].update(metrics={"loss": "low"}), "not a number"),
        (lambda r: r["stages"][0].update(name="../other"), "not that of a folder"),
    ],
)
def test_a_wrong_record_is_refused(tmp_path, change, words):
    with pytest.raises(InputError, match=words):
        open_run(copied(tmp_path / "run", change))


def test_damaged_files_are_named(tmp_path):
    run = open_run(copied(tmp_path / "run"))
    for name, read in [
        ("train/weights.npz", lambda: run.weights("train")),
        ("train/history.csv", lambda: run.history("train")),
        ("run.json", lambda: open_run(run.path)),
    ]:
        (run.path / name).write_text("step\nsoon\n")
        with pytest.raises(InputError, match=f"{name} is damaged"):
            read()
    with pytest.raises(InputError, match="is not a run"):
        open_run(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        open_run(tmp_path / "gone")


def test_runs_are_found_newest_first(tmp_path):
    for name, year in [("a/1", 2021), ("b/2", 2023), ("a/3", 2022)]:
        copied(tmp_path / name, lambda r, year=year: r.update(started=f"{year}-01-01T00:00:00Z"))
    copied(tmp_path / "a/4", dict.clear)
    assert [run.path.name for run in find_runs(tmp_path)] == ["2", "3", "1"]
    assert find_runs(tmp_path / "none") == []
