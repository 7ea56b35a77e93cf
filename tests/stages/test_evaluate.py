import csv
import json

import keras
import numpy as np
import pytest

import tfpipe

X = np.random.default_rng(2).random(11)
Y = (np.random.default_rng(3).random(11) < X).astype(int)

SPEC = """
    data: {d: {path: data.npz}}
    graph:
      dtype: float64
      inputs: {x: {}, y: {dtype: int32}}
      nodes:
        error: y - x
        auc: {type: AUC, in: [y, x]}
        centred: x - mean(x)
    stages:
      - type: evaluate
        data: d
        metrics:
          mae: abs(error)
          rmse: sqrt(mean(square(error)))
          worst: max(abs(error))
          spread: square(centred)
          rows: shape(x)[0]
          auc: auc
      - {type: predict, data: d, outputs: [error, centred]}
"""


@pytest.fixture
def spec(lab):
    lab.arrays(x=X, y=Y)
    return SPEC


@pytest.mark.parametrize("size", [1, 4, "all"])
def test_results_do_not_depend_on_the_batch_size(lab, spec, size):
    run = lab.run(spec, {"stages.evaluate.batch_size": size, "stages.predict.batch_size": size})

    metrics = run.metrics()
    assert metrics.pop("auc") == pytest.approx(float(keras.metrics.AUC()(Y, X)), rel=1e-6)
    assert metrics == pytest.approx(
        {
            "mae": np.abs(Y - X).mean(),
            "rmse": np.sqrt(np.square(Y - X).mean()),
            "worst": np.abs(Y - X).max(),
            "spread": X.var(),
            "rows": 11,
        },
        rel=1e-13,
    )
    np.testing.assert_allclose(run.predictions()["error"], Y - X, rtol=1e-13)
    np.testing.assert_allclose(run.predictions()["centred"], X - X.mean(), rtol=1e-13)


@pytest.mark.parametrize("changes", [{}, {"graph.nodes.error": "log(-x)"}])
def test_a_missed_expectation_fails_the_run_and_skips_the_rest(lab, spec, changes):
    expect = {"mae": "!= 0"} if changes else {"mae": "< 0.01"}
    with pytest.raises(tfpipe.TfpipeError, match="expected mae") as raised:
        lab.run(spec, {"stages.evaluate.expect": expect, **changes}, out="out")

    record = json.loads((lab.folder / "out/run.json").read_text())
    assert (raised.value.exit_code, record["status"]) == (1, "failed")
    assert [stage["status"] for stage in record["stages"]] == ["failed", "skipped"]
    assert record["stages"][0]["metrics"]["rows"] == 11


def test_a_layer_pinned_to_training_does_not_move_its_statistics_in_an_evaluation(lab, spec):
    run = lab.run(
        spec + "      - {type: assign, updates: [{norm.beta: 1}]}",
        {
            "graph.nodes.norm": {
                "type": "BatchNormalization",
                "in": "x[:, null]",
                "training": True,
            },
            "stages.evaluate.metrics.norm": "norm",
        },
    )
    assert run.moved("assign") == {"norm.beta"}


def test_predictions_are_a_table_too_and_text_stays_text(lab):
    run = lab.run("""
        data: {d: {values: {note: ["=1+1", plain], x: [[1, -2], [3, 4]]}}}
        graph:
          inputs: {note: {dtype: string}, x: {shape: [2]}}
        stages: [{type: predict, data: d, outputs: [note, x]}]
    """)
    with (run.path / "predict/predictions.csv").open() as file:
        assert list(csv.reader(file)) == [
            ["note", "x[0]", "x[1]"],
            ["'=1+1", "1.0", "-2.0"],
            ["plain", "3.0", "4.0"],
        ]
    assert run.predictions()["note"].tolist() == ["=1+1", "plain"]


def test_a_loss_does_not_line_the_labels_up_with_the_columns(lab):
    """With as many rows as columns, the shapes would fit."""
    given = {
        "data": {"d": {"values": {"x": [[1, 2], [3, 4]], "y": [0, 1]}}},
        "graph": {"inputs": {"x": {"shape": [2]}, "y": {}}, "nodes": {"fit": "2 * x"}},
        "stages": [{"type": "evaluate", "data": "d", "metrics": {"m": "huber(y, fit)"}}],
    }
    assert "would broadcast over the batch" in lab.error(given).message
