import csv
import json
from pathlib import Path

import jsonschema
import numpy as np
import pytest

from tfpipe.cli import main

RNG = np.random.default_rng(0)
SITE = RNG.choice(["=north", "<b>south", "NA", ""], 60)
Y, GUESS, SIZE = RNG.integers(0, 3, 60), RNG.integers(0, 3, 60), RNG.choice([2, 10, 1], 60)
Y[SITE == "NA"] = GUESS[SITE == "NA"] = 0  # a group that lacks classes
SCHEMA = json.loads((Path(__file__).parents[2] / "schemas/run.schema.json").read_text())


@pytest.fixture
def spec(lab):
    with Path("rows.csv").open("w", newline="") as file:
        rows = zip(range(60), SITE, SIZE, Y, GUESS, strict=True)
        csv.writer(file).writerows([("id", "site", "size", "y", "guess"), *rows])
    stage = {
        "type": "evaluate",
        "data": "d",
        "by": "site",
        "batch_size": 7,
        "metrics": {"rmse": "sqrt(mean(square(cast(y - guess, 'float32'))))"},
        "confusion": {"labels": "y", "predictions": "guess"},
    }
    inputs = {"y": {"dtype": "int32"}, "guess": {"dtype": "int32"}}
    return {
        "data": {"d": {"path": "rows.csv", "where": "id >= 5"}},
        "graph": {"inputs": inputs, "nodes": {"same": "y"}},
        "stages": [stage],
    }


def test_each_group_is_measured_on_its_own_rows(lab, spec, capsys):
    assert main(["run", str(lab.write(spec)), "--out", "out"]) == 0
    record = json.loads(Path("out/run.json").read_text())
    jsonschema.validate(record, SCHEMA)
    groups = record["stages"][0]["by"]["groups"]
    assert list(groups) == ["<b>south", "=north", "NA", ""]
    for value, group in groups.items():
        rows = (value == SITE) & (np.arange(60) >= 5)
        matrix = np.zeros((3, 3), int)
        np.add.at(matrix, (Y[rows], GUESS[rows]), 1)
        assert (group["rows"], group["confusion"]["matrix"]) == (rows.sum(), matrix.tolist())
        assert group["metrics"]["rmse"] == pytest.approx(np.mean((Y - GUESS)[rows] ** 2) ** 0.5)
    table = list(csv.DictReader(Path("out/evaluate/by.csv").read_text().splitlines()))
    assert [row["site"] for row in table] == ["<b>south", "'=north", "NA", ""]
    assert float(table[0]["macro_f1"]) == groups["<b>south"]["metrics"]["macro_f1"]
    assert "site: (empty)" in capsys.readouterr().out
    assert main(["report", "out"]) == 0
    assert "<summary>site: &lt;b&gt;south</summary>" in Path("out/report.html").read_text()


def test_another_column_is_another_stage_and_numbers_sort_as_numbers(lab, spec):
    lab.run(spec, out="out")
    run = lab.run(spec, {"stages.evaluate.by": "size"}, out="out")
    assert list(run.stage("evaluate")["by"]["groups"]) == ["1", "2", "10"]


def test_a_window_belongs_to_its_last_row(lab, spec):
    spec["data"]["d"] = {"path": "rows.csv", "window": {"length": 3}}
    spec["graph"] = {"inputs": {"y": {"shape": [3]}}, "nodes": {"level": "y"}}
    spec["stages"] = [{"type": "evaluate", "data": "d", "metrics": ["level"], "by": "size"}]
    means = np.convolve(Y, np.ones(3) / 3, "valid")
    for value, group in lab.run(spec).stage("evaluate")["by"]["groups"].items():
        assert group["metrics"]["level"] == pytest.approx(means[SIZE[2:] == int(value)].mean())


def test_matrices_too_large_for_the_record_are_left_out(lab, spec, monkeypatch):
    monkeypatch.setattr("tfpipe.stages.evaluate.evaluation.MOST_CELLS", 35)
    group = lab.run(spec).stage("evaluate")["by"]["groups"]["NA"]
    assert "confusion" not in group
    assert group["metrics"]["macro_f1"] == 1


@pytest.mark.parametrize(
    ("column", "message"), [("id", "55 values, and `by` takes at most 54"), ("sight", "no column")]
)
def test_a_wrong_column_is_refused_before_the_run(lab, spec, monkeypatch, column, message):
    monkeypatch.setattr("tfpipe.data.groups.MOST_GROUPS", 54)
    spec["stages"][0]["by"] = column
    error = lab.error(spec)
    assert message in error.message
    assert lab.marked(error) == column


def test_by_needs_data(lab):
    stage = {"type": "evaluate", "metrics": ["a"], "by": "site"}
    assert "no data" in lab.error({"graph": {"nodes": {"a": "1 + 1"}}, "stages": [stage]}).message


def test_a_renamed_partition_is_not_reused_under_its_old_name(lab):
    spec = """
        data: {d: {path: rows}}
        graph: {inputs: {x: {}}}
        stages: [{type: evaluate, data: d, by: year, metrics: [x]}]
    """
    Path("rows/year=2023").mkdir(parents=True)
    Path("rows/year=2023/t.csv").write_text("x\n1\n")
    lab.run(spec, out="run")
    Path("rows/year=2023").rename("rows/year=2024")
    assert list(lab.run(spec, out="run").stage("evaluate")["by"]["groups"]) == ["2024"]
