import math
import subprocess
import sys

import pytest

from tfpipe.cli import main
from tfpipe.report.chart import Scale, thinned


def falling(*losses, every=10):
    return [{"step": every * (i + 1), "loss": loss} for i, loss in enumerate(losses)]


def drawn(page):
    return [
        [tuple(map(float, point.split(","))) for point in line.get("points").split()]
        for line in page.root.iter("polyline")
    ]


def test_a_real_run_is_reported_without_tensorflow(lab, parse):
    run = lab.run("""
        data:
          d: {values: {x: [0, 1, 2, 3], y: [1, 3, 5, 7]}}
        graph:
          inputs: {x: {shape: [1]}, y: {shape: [1]}}
          nodes:
            a: {type: Dense, in: x, units: 2}
            b: {type: Dense, in: a, units: 1}
        stages:
          - {type: train, data: d, loss: square(b - y), optimizer: SGD, steps: 5, freeze: [a]}
          - {type: export, outputs: [b], formats: [graph_def]}
    """)
    code = (
        "import sys; from tfpipe.cli import main;"
        "sys.exit(main(['report', sys.argv[1]]) or 'tensorflow' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, str(run.path)], check=True)
    page = parse((run.path / "report.html").read_text(encoding="utf-8"))
    _, a, b = page.rows("What moved")
    assert a[2].startswith("unchanged") and "freeze" in a[2] and b[2].endswith("%")
    assert page.rows("Export")[1][0] == "model.pb"
    assert "matches the original" in page.text
    assert "Dense" in "".join(page.section("Graph").itertext())
    assert page.section("Spec").findtext("pre") == (run.path / "spec.yaml").read_text()


def test_movement_is_measured_from_the_stage_before(folder):
    frozen = [{"variables": ["a.kernel"], "slices": {}, "reason": "frozen by a"}]
    run = folder().stage("one", weights={"a.kernel": [3.0, 5.0]})
    run.stage("two", weights={"a.kernel": [3.0, 5.0], "b.bias": [1e-12]}, frozen=frozen)
    assert run.report().rows("What moved")[1:] == [
        ["a", "2", "20%", "unchanged" + "frozen by a"],
        ["b", "3", "unchanged", "1e-10%"],
    ]


def test_a_missing_weights_file_is_not_bridged(folder):
    run = folder().stage("one").stage("two", weights={"a.kernel": [0.0, 0.0]})
    assert run.report().rows("What moved")[1][2:] == ["no weights file"] * 2


def test_stages_lie_end_to_end_on_a_log_scale(folder):
    page = folder().stage("one", falling(100, 10)).stage("two", falling(1, 0.1)).report()
    xs, ys = zip(*(point for line in drawn(page) for point in line), strict=True)
    for places in (xs, ys):
        gap = (places[3] - places[0]) / 3
        assert gap > 0 and places == pytest.approx([places[0] + gap * i for i in range(4)], abs=0.2)
    assert "log scale" in page.text


def test_validation_shares_the_chart_and_has_the_best_step(folder):
    history = [row | {"val_loss": v} for row, v in zip(falling(3, 2, 1), (4, 2.5, 3), strict=True)]
    page = folder().stage("one", history, best_step=20).report()
    [chart], [ring] = page.root.iter("figure"), page.root.iter("circle")
    assert len(chart.findall(".//polyline")) == 2
    assert (float(ring.get("cx")), float(ring.get("cy"))) == drawn(page)[1][1]


@pytest.mark.parametrize("losses", [(0,), (5, 5), (-1, 1), (1, math.nan, math.inf), (1e-300, 1e38)])
def test_odd_histories_stay_inside_the_chart(folder, losses):
    [line] = drawn(folder().stage("one", falling(*losses)).report())
    assert all(0 < x < 480 and 0 < y < 236 for x, y in line)


def test_thinning_keeps_ends_and_spikes():
    points = [(step, {777: 9.0, 31_001: -9.0}.get(step, math.sin(step))) for step in range(50_000)]
    kept = thinned(points)
    assert len(kept) <= 400
    assert {points[0], points[777], points[31_001], points[-1]} <= set(kept)


def test_ticks_are_round():
    assert Scale(0, 1100).ticks() == [0, 200, 400, 600, 800, 1000]
    assert Scale(0.005, 2, log=True).ticks() == pytest.approx([0.01, 0.1, 1])


@pytest.mark.parametrize("status", ["failed", "interrupted"])
def test_an_unfinished_run_shows_no_files_of_an_earlier_one(folder, status):
    run = folder(status=status).stage("one", falling(2, 1), {}, metrics={"loss": None})
    page = run.stage("two", falling(9, 8), {}, status="failed", weights_sha256=None).report()
    assert f"{status} in the stage two" in page.text and "not finite" in page.text
    assert len(drawn(page)) == 1
    assert page.rows("What moved")[0] == ["scope", "values", "one"]


def test_a_run_that_stopped_before_its_build_has_a_page(folder):
    run = folder(status="running")
    for file in (run.path / "build").iterdir():
        file.unlink()
    assert [title.text for title in run.report().root.iter("h2")] == ["Spec"]


def test_estimates_have_their_errors(folder):
    fit = {"residual_sum_of_squares": 2.0, "degrees_of_freedom": 7}
    fit |= {"values": {"k": 1.5, "w": [2, 3]}, "standard_errors": {"k": 0.25, "w": [None, 0.5]}}
    assert folder().stage("fit", **fit).report().rows("Evaluation")[1:] == [
        ["k", "1.5", "± 0.25"],
        ["w[0]", "2", "none"],
        ["w[1]", "3", "± 0.5"],
    ]


@pytest.mark.parametrize(
    ("count", "expected"), [(2, ["c1", "4", "5"]), (30, ["c1", "c0", "4"])], ids=["few", "many"]
)
def test_confusion_has_the_true_class_first(folder, count, expected):
    matrix = [[5 * (i == j) for j in range(count)] for i in range(count)]
    matrix[1][0] = 4
    scores = {key: [1] * count for key in ("precision", "recall", "f1", "support")}
    confusion = {"classes": [f"c{i}" for i in range(count)], "matrix": matrix, **scores}
    assert expected in folder().stage("test", confusion=confusion).report().rows("Evaluation")


def test_several_runs_are_overlaid_with_what_differs(folder):
    first = folder("x/run", spec="seed: {value: 1}\nname: a").stage("one", falling(2, 1))
    second = folder("y/run", spec="seed: {value: 2}\nname: a").stage("one", falling(3, 2, 1))
    page = first.report(second, first)
    assert page.rows("What differs") == [
        ["in the spec", "x/run", "y/run"],
        ["seed.value", "1", "2"],
    ]
    assert [line.get("class") for line in page.root.iter("polyline")] == ["c0", "c1"]
    assert str(first.path.parent.parent) not in page.source


@pytest.mark.parametrize("several", [False, True])
def test_names_stay_text(odd_run, folder, several):
    run, names = odd_run
    page = run.report(*[folder("<img src=y>")] * several)
    assert all(name in page.text for name in names)
    assert not {"img", "script"} & {element.tag for element in page.root.iter()}
    assert not [key for element in page.root.iter() for key in element.attrib if key[:2] == "on"]


def test_control_characters_are_spelled_out(folder):
    assert "a\\x00\\ud800" in folder(name="a\0\ud800").report().text


@pytest.mark.parametrize(
    ("out", "status", "cause"),
    [("run.json", 2, "not a page"), ("build", 2, "folder"), ("run.json/a.html", 1, "be written")],
)
def test_a_bad_out_loses_nothing(folder, capsys, out, status, cause):
    run = folder()
    record = (run.path / "run.json").read_bytes()
    assert main(["report", str(run.path), "--out", str(run.path / out)]) == status
    assert cause in capsys.readouterr().err
    assert (run.path / "run.json").read_bytes() == record


def test_a_damaged_run_keeps_its_earlier_page(folder, capsys):
    run = folder()
    before = run.report().source
    run.stage("test", confusion={})
    assert main(["report", str(run.path)]) == 2
    assert "not as tfpipe writes it" in capsys.readouterr().err
    assert (run.path / "report.html").read_text(encoding="utf-8") == before
