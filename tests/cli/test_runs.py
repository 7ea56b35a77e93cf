"""`tfpipe runs` and `tfpipe compare`, on folders made by hand."""

import json
from contextlib import contextmanager
from pathlib import Path

import pytest

from tfpipe.cli import main
from tfpipe.runs.folder import LOCK, RunFolder, locked

SPEC = """
data: {d: {path: ../../../a.csv}}
graph: {nodes: {net: {in: x, layers: [{name: fc, type: Dense, units: 2}, ReLU]}}}
stages: [{name: tune, type: train, optimizer: Adam}]
"""


def store(name, status="succeeded", spec=SPEC, day=1, loss=0.5, **facts):
    folder = RunFolder(Path("runs", name))
    stage = {"name": "tune", "type": "train", "status": "ran", "seconds": 1}
    stage |= {"metrics": {"loss": loss}, "weights_sha256": "0"}
    record = {"format": 1, "name": folder.path.parent.name, "status": status, "stages": [stage]}
    with folder.claimed(), folder.draft("tune") as draft:
        (draft / "weights.npz").write_bytes(b"weights")
        (draft / "history.csv").write_text("step\n")
        folder.publish(draft, {})
        folder.write_spec(spec)
        folder.write_record({**record, "started": f"2025-01-0{day}T00:00:00Z", **facts})
    return folder.path


@pytest.fixture
def call(lab, capsys):
    def answer(*words):
        assert main([*map(str, words), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return answer


def files():
    return {path.as_posix(): path.stat().st_size for path in Path().rglob("*") if path.is_file()}


def test_a_run_is_running_only_while_its_lock_is_held(call):
    run = store("a/1", "running")
    with locked(run):
        assert call("runs")["runs"][0]["status"] == "running"
        assert call("runs", "--prune", "--keep", "0")["in_use"] == [str(run.resolve())]
    assert call("runs", "a")["runs"][0]["status"] == "killed"


def test_pruning_keeps_the_latest_of_each_name_and_counts_what_it_frees(call):
    store("a/new", day=3), store("a/old", day=1), store("a/bad", "failed", day=2), store("b/only")
    before = files()
    dry = call("runs", "--prune", "--status", "failed", "--dry-run")
    assert ([Path(run["path"]).name for run in dry["removed"]], files()) == (["bad"], before)
    freed = call("runs", "--prune", "--keep", "1")["bytes"]
    assert {path.name for path in Path().glob("runs/*/*")} == {"new", "only"}
    assert freed == sum(before.values()) - sum(files().values())


def test_pruning_leaves_what_the_user_wrote_changed_or_linked(call):
    run = store("a/1")
    Path("logs").mkdir()
    (run / "tensorboard").symlink_to(Path("logs").resolve())
    mine = [run / "notes.md", run / "tune/plot.png", run / "tune/history.csv"]
    mine.append(Path("logs/events.out.tfevents.1.tfpipe"))
    for path in mine:
        path.write_text("mine")
    call("runs", "--prune", "--keep", "0")
    assert set(files()) == {path.as_posix() for path in mine}


@pytest.mark.parametrize("words", ["--prune", "--prune --keep -1", "--dry-run", "b --keep 0"])
def test_a_call_that_is_unclear_removes_nothing(lab, words):
    run = store("a/1")
    assert (main(["runs", *words.split()]), (run / "run.json").exists()) == (2, True)


def test_compare_names_stages_and_layers_and_passes_over_what_is_the_same(call):
    for name in ("a.csv", "copy.csv"):
        Path(name).write_text("x\n1\n")
    other = SPEC.replace("a.csv", "copy.csv").replace("units: 2", "units: 3")
    other = other.replace("Adam", "{type: Adam, learning_rate: 0.1}")
    other = other.replace("stages: [", "stages: [{type: load}, ")
    found = call("compare", store("a/1"), store("a/2", spec=other, loss=0.25))
    assert found["metrics"] == {"tune.loss": [0.5, 0.25]}
    assert found["differences"] == {
        "graph.nodes.net.layers.fc.units": [2, 3],
        "stages": [["tune"], ["load", "tune"]],
        "stages.load.type": [None, "load"],
        "stages.tune.optimizer.learning_rate": [None, 0.1],
    }


def test_compare_sees_data_that_changed_under_one_path(call):
    first, second = ({"data": {"d": letter * 64}} for letter in "ab")
    runs = store("a/1", inputs=first), store("a/2", inputs=second)
    differences = call("compare", *runs)["differences"]
    assert differences == {"data.d.path": ["a.csv (aaaaaaaa)", "a.csv (bbbbbbbb)"]}


def test_compare_sees_a_functions_rows_and_a_plugin_with_dependencies(call):
    spec = "{data: {d: {python: rows}}, plugins: [{path: ../../../p.py, depends_on: [x]}]}"
    first, second = ({"data": {"d": c * 64}, "plugins": {"p.py": c * 64}} for c in "ab")
    runs = store("a/1", spec=spec, inputs=first), store("a/2", spec=spec, inputs=second)
    differences = call("compare", *runs)["differences"]
    assert differences["data.d.python"] == ["rows (aaaaaaaa)", "rows (bbbbbbbb)"]
    assert differences["plugins.0.path"] == ["p.py (aaaaaaaa)", "p.py (bbbbbbbb)"]


def test_compare_passes_over_how_deep_each_run_lies(call):
    spec = """
data: {d: {depends_on: [UP/photos], inputs: {x: {tokenizer: UP/t}, y: {tokenizer: "hf://a/b"}}}}
graph: {nodes: {m: {type: Import, preset: UP/m}, n: {type: Import, checkpoint: UP/ckpt}}}
"""
    deep = store("a/1", spec=spec.replace("UP", "../../.."))
    shallow = store("b", spec=spec.replace("UP", "../.."))
    assert call("compare", deep, shallow)["differences"] == {}


def test_an_infinite_value_stays_valid_json(call):
    other = SPEC.replace("units: 2", "units: .inf")
    differences = call("compare", store("a/1"), store("a/2", spec=other))["differences"]
    assert differences == {"graph.nodes.net.layers.fc.units": [2, "Infinity"]}


def test_a_run_whose_record_is_damaged_is_named(lab, capsys):
    (lab.folder / "runs/a/1").mkdir(parents=True)
    (lab.folder / "runs/a/1/run.json").write_text("{")
    assert main(["runs"]) == 0
    assert "run.json is damaged" in capsys.readouterr().err


def test_pruning_closes_the_lock_first_where_an_open_file_cannot_be_deleted(call, monkeypatch):
    folder, is_open, unlink = store("a/1", "failed"), [], Path.unlink

    @contextmanager
    def watched(run):
        with locked(run):
            is_open.append(run / LOCK)
            yield
        is_open.clear()

    def as_on_windows(path, **options):
        if path in is_open:
            raise PermissionError(13, "used by another process")
        unlink(path, **options)

    monkeypatch.setattr("tfpipe.runs.prune._DELETES_OPEN_FILES", False)
    monkeypatch.setattr("tfpipe.runs.prune.locked", watched)
    monkeypatch.setattr(Path, "unlink", as_on_windows)
    call("runs", "--prune", "--status", "failed")
    assert not folder.exists()
