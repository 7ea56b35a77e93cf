import textwrap
from pathlib import Path

import pytest

from tfpipe.errors import InputError
from tfpipe.graph import load_plan
from tfpipe.spec import Override
from tfpipe.spec.yaml.limits import MAX_EXTENDS_DEPTH, MAX_FILES
from tfpipe.spec.yaml.tree import plain

BASE = """
version: 1
params: {rate: 0.1}
seed: {value: 1, threads: 2}
data:
  rows: {values: {x: [1, 2]}}
graph:
  inputs: {x: {}}
  nodes:
    w: {type: Variable, value: 1.0}
stages:
  - {name: fit, type: train, data: rows, loss: w * x, steps: 2,
     optimizer: {type: SGD, learning_rate: $rate, momentum: 0.5}}
  - {name: test, type: evaluate, data: rows, metrics: [w * x]}
"""


@pytest.fixture(autouse=True)
def base(lab):
    write("base.yaml", BASE)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(textwrap.dedent(text))
    return Path(name)


def child(text, *settings, extends="base.yaml"):
    path = write("child.yaml", f"extends: {extends}\n{textwrap.dedent(text)}")
    return load_plan(path, [Override.parse(setting) for setting in settings]).loaded


def error(text, *settings, **keywords):
    with pytest.raises(InputError) as raised:
        child(text, *settings, **keywords)
    [found] = raised.value.diagnostics
    return found


def optimizer(loaded):
    return plain(loaded.tree)["stages"][0]["optimizer"]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("{momentum: 0.9}", {"type": "SGD", "learning_rate": 0.1, "momentum": 0.9}),
        ("{type: SGD, momentum: null}", {"type": "SGD", "learning_rate": 0.1}),
        ("{type: Adam, clipnorm: null}", {"type": "Adam", "clipnorm": None}),
        ("SGD", "SGD"),
    ],
)
def test_mappings_merge_unless_the_type_changes(change, expected):
    assert optimizer(child(f"stages: [{{name: fit, optimizer: {change}}}]")) == expected


def test_bases_apply_in_order_then_the_file_then_set():
    write("a.yaml", "params: {rate: 0.2}")
    write("b.yaml", "params: {rate: 0.3}")
    bases, own = "[base.yaml, a.yaml, b.yaml]", "params: {rate: 0.4}"
    cases = [("",), (own,), (own, "params.rate=0.5")]
    rates = [optimizer(child(*case, extends=bases))["learning_rate"] for case in cases]
    assert rates == [0.3, 0.4, 0.5]


def test_a_shared_base_does_not_undo_a_change():
    write("a.yaml", "extends: base.yaml\nparams: {rate: 0.2}")
    write("b.yaml", "extends: base.yaml\nseed: 7")
    loaded = child("", extends="[a.yaml, b.yaml]")
    assert optimizer(loaded)["learning_rate"] == 0.2
    assert plain(loaded.tree)["seed"] == {"value": 7, "threads": 2}


def test_the_name_is_inherited_or_else_the_childs():
    assert child("").spec.name == "child"
    write("named.yaml", "extends: base.yaml\nname: family")
    assert child("", extends="named.yaml").spec.name == "family"


def new(name, place=""):
    return f"{{name: {name}, type: assign, updates: [{{w: 0}}], {place}}}"


@pytest.mark.parametrize(
    ("stages", "order"),
    [
        ([new("a")], "fit test a"),
        ([new("a", "before: fit")], "a fit test"),
        ([new("a", "after: fit"), new("b", "after: fit")], "fit a b test"),
        ([new("a", "after: b"), new("b", "before: test")], "fit b a test"),
        (["{name: test, before: fit}"], "test fit"),
        (["{name: fit, skip: true}", new("a", "after: fit")], "a test"),
    ],
)
def test_stages_take_their_places(stages, order):
    loaded = child(f"stages: [{', '.join(stages)}]")
    assert [stage.name for stage in loaded.spec.stages] == order.split()
    assert not any({"before", "after"} & set(stage) for stage in plain(loaded.tree)["stages"])


@pytest.mark.parametrize(
    ("stages", "words"),
    [
        ([new("a", "after: fitt")], "Did you mean 'fit'?"),
        ([new("a", "after: fit, before: test")], "not both"),
        ([new("a", "after: b"), new("b", "after: a")], "a -> b -> a"),
        (["{name: tets, skip: true}"], "Did you mean 'test'?"),
        (["{name: fit, skip: true, stepz: 1}"], "stepz"),
        (["{name: fit, skip: maybe}"], "skip"),
    ],
)
def test_a_mistake_in_stages_is_one_error(stages, words):
    assert words in str(error(f"stages: [{', '.join(stages)}]"))


def test_a_skipped_stage_is_recorded_but_neither_bound_nor_run(lab):
    spec = "extends: base.yaml\nstages: [{name: fit, loss: gone}]"
    run = lab.run(spec, {"stages.fit.skip": True})
    statuses = [(stage["name"], stage["status"]) for stage in run.record["stages"]]
    assert statuses == [("fit", "skipped"), ("test", "ran")]
    assert run.metrics("test") == {"w * x": 1.5}
    assert "skip: true" in (run.path / "spec.yaml").read_text()


def test_an_error_points_into_the_base():
    write("lib/bad.yaml", "extends: ../base.yaml\ngraph:\n  nodes: {y: x + ww}")
    assert str(error("", extends="lib/bad.yaml").at) == f"{Path('lib/bad.yaml')}:3:18"


@pytest.mark.parametrize(
    ("extends", "words"),
    [
        ("bsae.yaml", "Did you mean 'base.yaml'?"),
        (".", "there is no file"),
        ("x" * 5000, "there is no file"),
        ("$base", "cannot use them"),
        ("{a: b}", "must be a path"),
        ("child.yaml", "child.yaml -> child.yaml"),
    ],
    ids=range(6),
)
def test_a_bad_base_is_one_error(extends, words):
    found = error("stages: [{name: fit, steps: $n}]", extends=extends)
    assert words in str(found)
    assert found.at.line == 1


def test_a_child_does_not_hide_the_version_of_its_base():
    write("base.yaml", BASE.replace("version: 1", "version: 2"))
    assert error("version: 1").at.source.name == "base.yaml"


def test_extends_cannot_be_set():
    assert "cannot be set" in error("", "extends=base.yaml").message


def test_diamonds_are_read_once_and_depth_is_bounded():
    write("0.yaml", BASE)
    for level in range(1, MAX_EXTENDS_DEPTH + 1):
        write(f"{level}.yaml", f"extends: [{level - 1}.yaml, ./{level - 1}.yaml]")
    assert len(child("", extends=f"{MAX_EXTENDS_DEPTH - 1}.yaml").spec.stages) == 2
    assert "files deep" in error("", extends=f"{MAX_EXTENDS_DEPTH}.yaml").message


@pytest.mark.parametrize(
    ("count", "padding", "words"), [(MAX_FILES, 0, "100 files"), (3, 900_000, "together")]
)
def test_the_files_together_are_bounded(count, padding, words):
    names = [str(write(f"{n}.yaml", "seed: 1 #" + "." * padding)) for n in range(count)]
    assert words in error("", extends=str(names)).message


def test_three_levels_across_folders_and_their_resolved_form_give_the_same_weights(lab):
    write("lib/data/line.csv", "x,y\n1,3\n2,5\n3,7\n4,9\n")
    write("lib/line.yaml", BASE.replace("values: {x: [1, 2]}", "path: data/line.csv"))
    middle = """
        extends: ../../lib/line.yaml
        graph:
          inputs: {y: {}}
          nodes: {w: {value: null, shape: [], initializer: RandomNormal}}
        stages: [{name: fit, loss: square(w * x - y), batch_size: 2}]
    """
    write("team/models/middle.yaml", middle)
    spec = "extends: team/models/middle.yaml\nparams: {rate: 0.01}\nseed: 5"
    inherited = lab.run(spec)
    resolved = load_plan(Path("spec.yaml")).loaded.resolved(lab.folder)
    for name in ("lib/line.yaml", "team/models/middle.yaml"):
        Path(name).unlink()
    alone = lab.run(resolved.replace("version: 1\n", ""))
    assert inherited.moved("fit") == {"w"}
    assert alone.weights("fit")["w"].tobytes() == inherited.weights("fit")["w"].tobytes()
