import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import tfpipe
from tfpipe.cli import main

KINDS = np.array(["cat", "dog", "eel"])
TRAIN = {"type": "train", "data": "d", "loss": "loss", "optimizer": "SGD", "steps": 3}
EVALUATE = {
    "type": "evaluate",
    "data": "d",
    "metrics": {"loss": "loss", "spread": "sqrt(mean(square(logits)))"},
    "confusion": {"labels": "kind", "predictions": "logits"},
}
SPEC = {
    "data": {
        "d": {
            "path": "old.csv",
            "inputs": {"x": "x*", "kind": {"column": "kind", "classes": "auto"}},
        }
    },
    "graph": {
        "inputs": {"x": {"shape": [2]}, "kind": {"dtype": "int32"}},
        "nodes": {
            "logits": {"type": "Dense", "in": "x", "units": 3},
            "loss": "sparse_categorical_crossentropy(kind, logits, from_logits=true)",
        },
    },
    # The weights are those at the evaluate stage, and its own `by` is not asked of new rows.
    "stages": [TRAIN, EVALUATE | {"by": "shop"}, TRAIN | {"name": "more"}],
}


def write_csv(name, **columns):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])


@pytest.fixture
def run(lab):
    x = np.random.default_rng(0).normal(size=(2, 30))
    write_csv("old.csv", x1=x[0], x2=x[1], kind=np.tile(KINDS, 10), shop=[1] * 30)
    run = lab.run(SPEC)
    Path("old.csv").unlink()
    return run


def evaluated(capsys, *words):
    assert main(["evaluate", *map(str, words), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("file", ["new.csv", "new.parquet"])
def test_the_numbers_are_numpy_s(run, capsys, file):
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(600, 2)), rng.integers(1, 3, 600)  # no cat, so no class 0
    sizes = rng.choice([10, 2, None], 600)
    columns = {"size": sizes.tolist(), "kind": KINDS[y], "x2": x[:, 1], "x1": x[:, 0]}
    write_csv("new.csv", **columns)
    pq.write_table(pa.table(columns), "new.parquet")
    result = evaluated(capsys, run.path, file, "--by", "size")

    weights = run.weights()
    logits = x @ weights["logits.kernel"] + weights["logits.bias"]
    losses = np.log(np.exp(logits).sum(1)) - logits[np.arange(600), y]
    groups = result["by"]["groups"]
    assert list(groups) == ["2", "10", ""]
    masks = [np.ones(600, bool), *(np.equal(sizes, size) for size in (2, 10, None))]
    for found, rows in zip([result, *groups.values()], masks, strict=True):
        matrix = np.zeros((3, 3), int)
        np.add.at(matrix, (y[rows], logits[rows].argmax(1)), 1)
        assert (found["rows"], found["confusion"]["matrix"]) == (rows.sum(), matrix.tolist())
        assert found["confusion"]["classes"] == KINDS.tolist()
        expected = [losses[rows].mean(), np.mean(logits[rows] ** 2) ** 0.5]
        assert [found["metrics"][k] for k in ("loss", "spread")] == pytest.approx(expected, 1e-5)


def test_wrong_data_is_named(run, capsys):
    def refusal(*flags, **columns):
        write_csv("new.csv", x1=range(101), x2=[0] * 101, **columns)
        assert main(["evaluate", str(run.path), "new.csv", *flags]) == 2
        return capsys.readouterr().err

    assert "lacks the column 'kind'" in refusal()
    assert "'fox' is not one of the classes" in refusal(kind=["fox"] * 101)
    assert "lacks the column 'site'" in refusal("--by", "site", kind=["cat"] * 101)
    assert "has 101 values" in refusal("--by", "x1", kind=["cat"] * 101)


def test_a_run_that_measured_nothing_says_so(lab, capsys):
    stage = {"type": "export", "outputs": ["y"]}
    run = lab.run({"graph": {"inputs": {"x": {}}, "nodes": {"y": "2 * x"}}, "stages": [stage]})
    assert main(["evaluate", str(run.path), "new.csv"]) == 2
    assert "no evaluate stage" in capsys.readouterr().err


def test_a_spec_stands_for_its_run_and_folders_keep_their_classes(lab, capsys):
    for kind, shades in {"dark": [0, 200], "light": [255, 100, 180]}.items():
        Path("photos", kind).mkdir(parents=True)
        for shade in shades:
            Image.new("L", (4, 4), shade).save(f"photos/{kind}/{shade}.png")
    pair = {"labels": "label", "predictions": "mean(image, axis=[1, 2]) > 128"}
    spec = {
        "data": {"d": {"path": "photos"}},
        "graph": {"inputs": {"image": {"shape": [2, 2]}, "label": {"dtype": "int32"}}},
        "stages": [{"type": "evaluate", "data": "d", "confusion": pair}],
    }
    spec["graph"]["nodes"] = {"same": "image"}
    tfpipe.run(lab.write(spec))
    shutil.copytree("photos/light", "new/light")
    shutil.rmtree("photos")
    result = evaluated(capsys, "spec.yaml", "new", "--by", "label")
    assert result["confusion"]["matrix"] == [[0, 0], [1, 2]]
    assert list(result["by"]["groups"]) == ["light"]
