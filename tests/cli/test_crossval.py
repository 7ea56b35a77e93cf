import json
from pathlib import Path

import numpy as np
import pytest

import tfpipe
from tfpipe.cli import main
from tfpipe.engine.folds import CrossValidation

X = np.arange(9.0) ** 2
WORDS = np.array(list("abcdefghi"))
SPEC = """
    data: {d: {path: data.npz, split: {train: 0.8, test: 0.2}}}
    graph:
      inputs: {x: {shape: [1]}, word: {dtype: string}}
      nodes:
        scaled: {type: Normalization, in: x}
        token: {type: StringLookup, in: word}
        vector: {type: Embedding, in: token, output_dim: 1}
    stages:
      - {type: train, data: d.train, loss: square(scaled - vector), optimizer: SGD, steps: 1}
      - {type: predict, data: d.test, outputs: [x]}
      - {type: evaluate, data: d.test, metrics: {x: x, known: token > 0}}
"""


@pytest.fixture
def crossval(lab, capsys):
    lab.arrays(x=X[:, None], word=WORDS)
    lab.write(SPEC)
    return lambda *words: (main(["crossval", "spec.yaml", *words]), *capsys.readouterr())


def test_each_fold_is_an_ordinary_run_fitted_on_its_own_training_rows(crossval):
    status, out, _ = crossval("--folds", "3", "--json")
    summary = json.loads(out)
    assert (status, summary["part"]) == (0, "d.test")
    folders = [Path(fold["path"]) for fold in summary["folds"]]
    held = [np.load(folder / "predict/predictions.npz")["x"].ravel() for folder in folders]
    assert sorted(np.concatenate(held)) == X.tolist()
    for folder, rows in zip(folders, held, strict=True):
        weights, trained = np.load(folder / "train/weights.npz"), ~np.isin(X, rows)
        assert weights["scaled.mean"].item() == pytest.approx(X[trained].mean())
        assert set(weights["token.vocabulary"].astype(str)) & set(WORDS) == set(WORDS[trained])
    means, found = [rows.mean() for rows in held], summary["metrics"]["evaluate"]
    assert found["x"]["values"] == pytest.approx(means)
    assert found["x"]["mean"] == pytest.approx(X.mean())
    assert found["x"]["std"] == pytest.approx(np.std(means, ddof=1))
    assert found["known"]["values"] == [0, 0, 0]
    again = tfpipe.run(folders[1] / "spec.yaml", out="again")
    assert again.record["stages"][-1]["metrics"]["x"] == found["x"]["values"][1]


def test_a_fold_that_misses_an_expectation_still_counts(crossval):
    status, out, err = crossval(
        *("--folds", "2", "--out", "cv"),
        *("--set", "data.d.split=[{train: 0.8}, {test: 0.2}]"),
        *("--set", "stages.evaluate.expect={x: '> 10'}"),
    )
    assert status == 1
    assert "fold 0: expected x > 10, but it is 6" in err
    assert "fold 1: expected" not in err
    rows = {line.split()[0]: line.split()[1:] for line in out.splitlines() if line}
    column = rows["fold"].index("x")
    assert [rows[key][column] for key in ("0", "1", "mean")] == ["6", "43.5", "24.75"]
    assert Path("cv/fold-1/run.json").exists()


def test_training_on_the_fold_gets_a_warning(crossval):
    _, _, err = crossval("--folds", "10", "--set", "stages.train.data=d")
    assert "'train' learns from the rows of the fold" in err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--folds", "1"], "Give 2 or more"),
        (["--folds", "10"], "9 rows cannot fill 10 folds"),
        (["--part", "d.tset"], "Did you mean 'd.test'?"),
        (["--until", "train"], "no evaluate stage"),
        (["--until", "nothing"], "not a stage"),
        (["--set", "stages.evaluate.data=d"], "'d' cannot be the fold"),
    ],
)
def test_mistakes(crossval, words, cause):
    status, out, err = crossval(*words)
    assert (status, out) == (2, "")
    assert cause in err
    assert not Path("runs").exists()


def test_an_edit_of_the_spec_does_not_reach_the_later_folds(crossval, lab):
    folds = CrossValidation.of(Path("spec.yaml"), [], None, 3, None)
    lab.write(SPEC.replace("steps: 1", "steps: 2"))
    assert folds.run(1, None, False, lambda event: None).record["stages"][0]["steps"] == 1
