import pytest

GRAPH = """
data: {d: {values: {x: [1]}}}
graph:
  inputs: {x: {}}
  nodes: {w: {type: Variable, value: 1}, auc: {type: AUC, in: [x, w]}}
"""
TRAIN = "type: train, steps: 1, optimizer: SGD"
TURNS = "[{name: a, loss: w * x, optimizer: SGD}, {name: b, loss: w * auc, optimizer: SGD}]"


@pytest.mark.parametrize(
    ("keys", "mark", "words"),
    [
        ("type: predict, outputs: [x]", None, "but has no data"),
        ("type: predict, outputs: [w], data: d", "d", "Remove `data`"),
        ("type: assign, updates: [{w: x}]", None, "Add `data: SOURCE`"),
        (f"{TRAIN}, loss: w, validation: d", "d", "Remove `validation`"),
        (f"{TRAIN}, loss: w, metrics: {{loss: 2 * w}}", "2 * w", "another label"),
        (f"type: train, steps: 1, data: d, alternate: {TURNS}", "w * auc", "has no gradient"),
        ("type: export, outputs: [auc]", "auc", "cannot be exported"),
        ("type: export, outputs: [2 * w]", "2 * w", "needs a name"),
        ("type: export, outputs: {_a: w}", "w", "starts with `_`"),
        ("type: export, outputs: {x: w}", "w", "has the name of an input"),
    ],
)
def test_a_stage_that_cannot_compute_what_it_names(lab, keys, mark, words):
    error = lab.error(f"{GRAPH}stages: [{{{keys}}}]")
    assert lab.marked(error) == (mark or f"{{{keys}}}")
    assert words in f"{error.message} {error.hint}"
