"""No command replaces, deletes or changes the mode of a file that is the user's."""

import json
import shutil
from pathlib import Path

import pytest

import tfpipe
from tfpipe.cli import main
from tfpipe.graph import load_plan
from tfpipe.runs.ownership import outputs_of

FIXTURE = Path(__file__).parents[1] / "fixtures/format1"
ROWS = "x,y\n1,2\n2,4\n3,6\n4,8\n"
SPEC = """
    # My notes.
    name: small
    data: {d: {path: d.csv}}
    graph:
      inputs: {x: {}, y: {}}
      nodes: {a: {type: Variable, value: 0}}
    stages:
      - {type: train, data: d, loss: square(a * x - y), optimizer: SGD, steps: 2}
      - {type: predict, data: d, outputs: {z: a * x}}
      - {type: export, outputs: {z: a * x}, formats: [saved_model, graph_def]}
"""
RUN = "run mine.yaml --out out"
PRUNE = "runs --prune --keep 0"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Where the first test that needs a finished run leaves it for the others."""
    return tmp_path_factory.mktemp("finished") / "out"


@pytest.fixture(autouse=True)
def spec(lab):
    Path("d.csv").write_text(ROWS)
    return lab.write(SPEC, "mine.yaml")


@pytest.fixture
def out(spec, finished):
    if not finished.exists():
        shutil.move(tfpipe.run(spec, out="out").path, finished)
    return Path(shutil.copytree(finished, "out"))


@pytest.fixture
def old(lab):
    """A run of the first release, where `runs` finds it."""
    return Path(shutil.copytree(FIXTURE, "runs/line"), "run")


@pytest.fixture
def call(capsys):
    def printed(line, status=0):
        got, text = main(line.split()), "".join(capsys.readouterr())
        assert got == status, text
        return text

    return printed


@pytest.fixture
def refusal(call, monkeypatch):
    """What a command says, which has built no graph and changed no file."""

    def printed(line):
        monkeypatch.setattr("tfpipe.engine.execution.built", None)
        before, text = contents(), call(line, 2)
        assert contents() == before
        return text

    return printed


def contents(folder=Path()):
    return {p: (p.lstat().st_mode, p.is_file() and p.read_bytes()) for p in folder.rglob("*")}


def files(folder):
    return {p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file()}


def put(name, text="mine"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return Path(name)


def edit(path, old, new):
    assert old in path.read_text(encoding="utf-8")
    path.write_text(path.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")


def test_every_output_of_a_stage_is_known_beforehand(out, spec):
    for stage in (None, *load_plan(spec).spec.stages):
        written = {path.name for path in (out / (stage.name if stage else "build")).glob("[!.]*")}
        assert written == set(outputs_of(stage))


@pytest.mark.parametrize(
    "name",
    [
        *("spec.yaml", "run.json", "build/graph.pb", "train/weights.npz", "train/.stage.json"),
        *("predict/predictions.csv", "export/model.pb", ".drafts/chapter.md", "train"),
    ],
)
def test_a_run_refuses_to_overwrite_a_file_that_it_did_not_write(name, refusal):
    put("out/.lock", ""), put(f"out/{name}")
    assert f"out/{name}" in refusal(RUN)


def test_a_run_refuses_to_overwrite_its_input(refusal):
    put("train/history.csv", ROWS)
    line = "run mine.yaml --out . --set data.d.path=train/history.csv"
    assert "train/history.csv is an input" in refusal(line)


def test_an_input_is_kept_even_if_tfpipe_wrote_it(out, refusal):
    edit(Path("mine.yaml"), "stages:\n", "stages:\n  - {type: load, from: out/train/weights.npz}\n")
    assert "weights.npz is an input" in refusal(RUN)


@pytest.mark.parametrize(
    ("name", "was", "now"),
    [("spec.yaml", "steps: 2", "steps: 3"), ("run.json", '"succeeded"', '"failed"')],
)
def test_an_edited_spec_or_record_is_kept(name, was, now, out, refusal):
    edit(out / name, was, now)
    assert f"out/{name} is not as tfpipe wrote it" in refusal(RUN)


@pytest.mark.parametrize("name", ["train", ".drafts", ".checkpoints/train", "tensorboard"])
def test_a_run_writes_and_deletes_through_no_link(name, refusal):
    put("elsewhere/weights.npz")
    (link := Path("out", name)).parent.mkdir(parents=True)
    link.symlink_to(Path("elsewhere").resolve())
    assert f"out/{name} is a link" in refusal(RUN)


def test_later_folds_are_checked_before_the_first_runs(refusal):
    edit(Path("mine.yaml"), "path: d.csv", "path: d.csv, split: {train: 0.5, test: 0.5}")
    edit(Path("mine.yaml"), "data: d,", "data: d.train,")
    edit(Path("mine.yaml"), "predict, data: d.train, outputs", "evaluate, data: d.test, metrics")
    put("out/fold-1/train/weights.npz")
    assert "fold-1/train/weights.npz" in refusal("crossval mine.yaml --folds 2 --out out")


def test_edited_stage_files_are_moved_aside_and_all_others_stay(out, call):
    history = (out / "train/history.csv").read_bytes()
    put("out/train/history.csv", "edited")
    edit(out / "predict/.stage.json", '"ran"', '"mine"')
    names = ("train/notes/a.md", ".checkpoints/train/best-1.npz", ".spec.yaml.mine.tmp")
    mine = [put(out / name) for name in (*names, "tensorboard/events.out.tfevents.1.tfpipe")]
    mine[0].chmod(0o440), mine[0].parent.chmod(0o550)
    before = {path: contents()[path] for path in (*mine, mine[0].parent)}

    assert "train/history.changed-1.csv" in call(RUN)
    assert (out / "train/history.changed-1.csv").read_text() == "edited"
    assert '"mine"' in (out / "predict/.stage.changed-1.json").read_text()
    assert (out / "train/history.csv").read_bytes() == history
    stages = json.loads((out / "run.json").read_text())["stages"]
    assert [stage["status"] for stage in stages] == ["ran", "ran", "reused"]
    assert before.items() <= contents().items()
    assert not (out / ".drafts").exists()


def test_a_stage_file_that_was_made_private_stays_so(out, call):
    (out / "train/weights.npz").chmod(0o600)
    call(f"{RUN} --fresh")
    assert (out / "train/weights.npz").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("value", [None, 3, [[]], {"a": []}, {"weights_sha256": 3, "name": []}])
def test_a_hand_edited_manifest_gives_no_traceback(value, out, old, call):
    for run in (out, old):
        whole = json.loads((manifest := run / "train/.stage.json").read_text())
        for field in whole:
            manifest.write_text(json.dumps(whole | {field: value}, indent=2) + "\n")
            for line in (f"report {run} --out page.html", f"{PRUNE} --dry-run"):
                assert main(line.split()) in (0, 2)
    edit(out / "build/.stage.json", '"record": {', f'"record": {json.dumps(value)}, "was": {{')
    assert "its files were changed" in call(f"{RUN} --until train")


def test_what_the_first_release_wrote_is_replaced_or_pruned_whole(old, call):
    copy = Path(shutil.copytree(old, "runs/line/copy"))
    call(f"report {old}"), call(f"report {copy}")
    (copy / ".tfpipe.sha256").unlink()
    assert "moved" not in call(f"run {old}/spec.yaml --out {old} --set seed.value=1 --until train")
    call(f"report {old}"), call(PRUNE)
    assert files(Path("runs")) == {"line/points.csv"}


@pytest.mark.parametrize(("was", "now"), [("units: 3", "units: 4"), ("data:\n", "# Mine\ndata:\n")])
def test_an_edit_to_a_spec_of_the_first_release_is_seen(was, now, old, call, refusal):
    edit(old / "spec.yaml", was, now)
    assert "spec.yaml is not as tfpipe wrote it" in refusal(f"run mine.yaml --out {old}")
    call(PRUNE)
    assert files(old) == {"spec.yaml"}


def test_pruning_passes_over_a_run_behind_a_link(out, call):
    Path("runs/small").mkdir(parents=True)
    Path("runs/small/best").symlink_to("../../out")
    Path("runs/all").symlink_to("..")
    before = contents(out)
    assert call(PRUNE).count("reached through a link") == 2
    assert contents(out) == before


def test_pruning_keeps_the_user_s_files_under_tfpipe_s_names(out, call):
    Path("runs").mkdir()
    run = out.rename("runs/small")
    mine = {"report.html", "spec.yaml", ".drafts/a.md", ".checkpoints/train/best-1.npz"}
    for name in mine:
        put(run / name)
    call(PRUNE)
    assert files(run) == mine


def test_a_report_replaces_its_own_page_or_the_one_that_is_named(out, call, refusal):
    call("report out"), call("report out")
    edit(out / "report.html", "</main>", "My remarks</main>")
    assert "out/report.html" in refusal("report out")
    put("page.html").chmod(0o600)
    call("report out --out page.html")
    assert "<main>" in Path("page.html").read_text(encoding="utf-8")
    assert Path("page.html").stat().st_mode & 0o777 == 0o600


def test_a_drawing_never_replaces_an_input(refusal):
    Path("d.csv").rename("d.svg"), Path("d.csv").symlink_to("d.svg")
    assert "d.svg, which is an input" in refusal("plan mine.yaml --graph d.svg")
