"""`tfpipe init`, called as a user calls it."""

import errno
import json
import re
import shlex
from pathlib import Path

import pytest

from tfpipe.cli import main
from tfpipe.files import files_under, write_atomically
from tfpipe.graph import load_plan
from tfpipe.resources import PIPELINES
from tfpipe.starters import templates

pytestmark = pytest.mark.usefixtures("lab")


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def contents():
    return {name: Path(name).read_bytes() for name in files_under(Path()) if Path(name).exists()}


def cut_short(path):
    spec = load_plan(path).spec
    if "resnet" in spec.graph.nodes:
        yield "--set=params.depth=8"
    for stage in spec.stages:
        if stage.type == "train" and (stage.steps or stage.epochs):
            one_step = {"steps": 1, "epochs": None} if stage.epochs else {"steps": 1}
            yield f"--set=stages.{stage.name}={json.dumps(one_step)}"
        elif stage.type == "evaluate" and stage.expect:
            bounds = {expectation.metric: "> -1e30" for expectation in stage.expect}
            yield f"--set=stages.{stage.name}.expect={json.dumps(bounds)}"


@pytest.mark.parametrize("template", sorted(templates().keys() - {"sentiment"}))  # it downloads
def test_every_template_runs_in_an_empty_folder(template):
    assert main(["init", "new/mine.yaml", "--template", template]) == 0
    Path("new").rename("cloned")
    assert main(["run", "cloned/mine.yaml", *cut_short(Path("cloned/mine.yaml"))]) == 0
    (record,) = Path().glob("runs/mine/*/run.json")
    assert json.loads(record.read_text())["status"] == "succeeded"


def test_a_template_leaves_its_hub_model_on_the_hub():
    assert main(["init", "mine.yaml", "--template", "sentiment"]) == 0
    assert sorted(files_under(Path("data"))) == ["reviews.credit.md", "reviews.csv"]
    assert main(["validate", "mine.yaml"]) == 0


def test_the_copy_keeps_its_comments_and_finds_its_schema():
    assert main(["init", "mine.yaml"]) == 0
    first, rest = Path("mine.yaml").read_text().split("\n", 1)
    assert rest == (PIPELINES / "digits.yaml").read_text().replace("name: digits", "name: mine")
    assert first == "# yaml-language-server: $schema=./tfpipe.schema.json"
    assert "$defs" in json.loads(Path("tfpipe.schema.json").read_text())
    assert "Alpaydin" in Path("data/digits.credit.md").read_text()


def test_a_template_brings_what_it_needs_and_no_more(monkeypatch):
    needed = {
        "bases/middle.yaml": "version: 1\nextends: base.yaml",
        "bases/base.yaml": "version: 1\nplugins: [extra.py]\nparams: {f: rows}\n"
        "data: {d: {path: '../data/${f}.csv'}}",
        "bases/extra.py": "from helper import K\ndef twice(x):\n    return K * x",
        "bases/helper.py": "K = 2",
        "data/rows.csv": "x\n1\n",
    }
    shipped = {
        **needed,
        "top.yaml": "version: 1\nextends: bases/middle.yaml\ngraph: {nodes: {a: twice(1)}}",
        "data/other.csv": "",
    }
    write({f"shipped/{name}": text for name, text in shipped.items()})
    monkeypatch.setattr("tfpipe.starters.shipped.PIPELINES", Path("shipped"))
    assert main(["init", "new/mine.yaml", "--template", "top"]) == 0
    assert set(files_under(Path("new"))) == {*needed, "mine.yaml", "tfpipe.schema.json"}


@pytest.mark.parametrize("name", ["007", "true", "a #b", "cost$x", "it's, é"])
def test_any_file_name_stays_text(name, capsys):
    assert main(["init", f"{name}.yaml", "--template", "assign"]) == 0
    assert shlex.split(capsys.readouterr().out.splitlines()[-1])[2:] == [f"{name}.yaml"]
    assert main(["init", "child.yaml", "--extends", f"{name}.yaml"]) == 0
    assert load_plan(Path(f"{name}.yaml")).spec.name == name
    assert load_plan(Path("child.yaml")).spec.name == "child"


def test_specs_share_data_and_leave_another_schema_alone(capsys):
    write({"tfpipe.schema.json": "{}", "data/README.md": "mine"})
    assert main(["init", "one.yaml"]) == 0
    before = contents()
    assert main(["init", "two.yaml"]) == 0
    assert contents() == {**before, "two.yaml": Path("two.yaml").read_bytes()}
    assert (before["tfpipe.schema.json"], before["data/README.md"]) == (b"{}", b"mine")
    assert "tfpipe schema > tfpipe.schema.json" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("present", "words", "complaint"),
    [
        ("a.yaml", "a.yaml", "a.yaml already exists"),
        ("data/digits.csv", "a.yaml", "digits.csv exists, and differs"),
        ("data", "a.yaml", "data is not a folder"),
        ("x", "x/y/a.yaml", "x is not a folder"),
        ("x", "a", "Try 'a.yaml'"),
        ("x", "a?.yaml", "cannot name a folder"),
        ("x", "a.yaml --template digit", "Did you mean 'digits'?"),
        ("x", "a.yaml --template ../pipelines/hold", "unknown template"),
        ("x", "a.yaml --extends absent.yaml", "absent.yaml"),
        ("bad.yaml", "a.yaml --extends bad.yaml", "bad.yaml:1:1"),
        ("x", "a.yaml --extends x --template hold", "not allowed with"),
    ],
)
def test_a_refusal_changes_nothing(present, words, complaint, capsys):
    write({present: "precious"})
    assert main(["init", *words.split()]) == 2
    assert complaint in capsys.readouterr().err
    assert contents() == {present: b"precious"}


def test_a_dangling_link_is_not_written_through():
    Path("a.yaml").symlink_to("elsewhere.yaml")
    assert main(["init", "a.yaml"]) == 2
    assert files_under(Path()) == ["a.yaml"]


def test_a_full_disk_leaves_no_file_behind(monkeypatch):
    def fail_at_the_spec(path, content):
        if path.suffix == ".yaml":
            raise OSError(errno.ENOSPC, "No space left on device")
        write_atomically(path, content)

    monkeypatch.setattr("tfpipe.starters.starter.write_atomically", fail_at_the_spec)
    assert main(["init", "a.yaml"]) == 1
    assert contents() == {}


def test_the_help_describes_the_templates(capsys):
    assert main(["init", "--help"]) == 0
    assert re.search(r"digits +Handwritten digits", capsys.readouterr().out)


@pytest.mark.parametrize("template", templates())
def test_a_child_equals_its_parent_with_or_without_its_suggestions(template):
    assert main(["init", "base/parent.yaml", "--template", template]) == 0
    Path("deep/er").mkdir(parents=True)
    Path("link").symlink_to("deep/er")
    assert main(["init", "link/child.yaml", "--extends", "base/parent.yaml"]) == 0
    child, parent = Path("link/child.yaml"), load_plan(Path("base/parent.yaml")).spec
    head, suggestions = child.read_text().split("should differ.\n")
    assert "../../base/parent.yaml" in head
    assert "# seed: " in suggestions
    for text in (head, head + "\n" + re.sub(r"(?m)^# ", "", suggestions)):
        child.write_text(text)
        spec = load_plan(child).spec
        assert spec.name == "child"
        assert (spec.seed, spec.graph, spec.stages) == (parent.seed, parent.graph, parent.stages)


def test_a_child_suggests_the_params_and_the_training_settings():
    assert main(["init", "child.yaml", "--extends", str(PIPELINES / "digits.yaml")]) == 0
    lines = Path("child.yaml").read_text().splitlines()
    assert {"# params: {width: 64}", "#   - name: tune", "#     steps: 200"} <= set(lines)
