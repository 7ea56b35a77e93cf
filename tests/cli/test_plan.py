import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tfpipe.cli import main

PIPELINES = Path(__file__).resolve().parents[2] / "pipelines"
STUCK = """
    graph:
      nodes:
        loss: square(w - 3) + cast(argmax(picked), "float32")
        w: {type: Variable, value: 1.0}
        picked: {type: Variable, value: [1.0, 2.0]}
        spare: {type: Variable, value: w * 2}
    stages:
      - {name: fit, type: train, loss: loss, optimizer: {type: SGD}, steps: 1}
"""


def plan(capsys, *words):
    status = main(["plan", *map(str, words)])
    return status, *capsys.readouterr()


def test_digits_has_its_shapes_counts_and_stages_and_nothing_is_written(lab, capsys):
    status, out, _ = plan(capsys, PIPELINES / "digits.yaml", "--json", "--set", "params.width=8")
    overview = json.loads(out)
    nodes = {node["name"]: node for node in overview["nodes"]}
    _, tune, _, serve = overview["stages"]
    assert status == 0
    assert nodes["encoder"]["parameters"] == 64 * 8 + 8 + 4 * 8
    assert nodes["logits"]["results"] == [{"dtype": "float32", "shape": [None, 10]}]
    assert tune["trained"]["variables"] == ["logits.bias", "logits.kernel"]
    assert [(g["scopes"], g["reason"]) for g in tune["frozen"]] == [
        (["encoder"], "freeze: encoder")
    ]
    assert "encoder.norm" in tune["inference_mode"]
    assert serve["inputs"] == ["x"]
    assert serve["constants"] == {"is_training": False, "temperature": 0.5}
    assert not list(lab.folder.iterdir())


def test_it_agrees_with_a_run_on_what_only_tracing_shows(lab, capsys):
    _, out, err = plan(capsys, lab.write(STUCK), "--json")
    overview = json.loads(out)
    [stage] = overview["stages"]
    assert set(stage["trained"]["variables"]) == lab.run(STUCK).moved("fit") == {"w"}
    assert {group["reason"]: group["variables"] for group in stage["frozen"]} == {
        "the loss has no gradient for it": ["picked"],
        "the loss does not reach it": ["spare"],
    }
    assert "warning: the loss depends on picked" in err
    assert [node["name"] for node in overview["nodes"]] == ["w", "picked", "loss", "spare"]


def test_the_text_and_the_drawing_say_why(lab, capsys):
    _, out, _ = plan(capsys, PIPELINES / "hold.yaml", "--graph", "new/hold.svg")
    assert "T1 (1 parameter): hold: T1" in out
    assert "scale (1 parameter): ancestor of T1" in out
    texts = list(ElementTree.parse("new/hold.svg").getroot().itertext())
    assert texts.count("hold: T1") == texts.count("ancestor of T1") == 1
    assert "frozen in stage fit" in texts


def test_data_update_and_ordering_edges_differ(lab, capsys):
    plan(capsys, PIPELINES / "assign.yaml", "--graph", "assign.mmd")
    text = Path("assign.mmd").read_text()
    # Four reads and five writes; v starts from W, and four entries follow one another.
    assert [text.count(arrow) for arrow in ("-->", "==>", "-.->")] == [4, 5, 4]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--graph", "a.png"], "cannot tell the format"),
        (["--graph", "a.svg", "--stage", "fitt"], "Did you mean 'fit'?"),
        (["--graph", "a.svg", "--stage", "check"], "not a train stage"),
        (["--stage", "fit"], "Add `--graph FILE`"),
    ],
)
def test_a_wrong_call_is_refused(lab, capsys, words, said):
    status, out, err = plan(capsys, PIPELINES / "hold.yaml", *words)
    assert (status, out) == (2, "")
    assert said in err
    assert not list(lab.folder.iterdir())
