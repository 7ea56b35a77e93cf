import pytest

from tfpipe.errors import InputError

SPEC = """
    graph:
      nodes:
        v: {type: Variable, value: W / 5}
        W: {type: Variable, value: 10}
        row: {type: Variable, value: [1, 2], bounds: [0, 5]}
        count: {type: Variable, value: 0, dtype: int32}
    stages: [{type: assign, updates: [{W: 100}]}]
"""


@pytest.mark.parametrize(
    ("updates", "expected"),
    [
        ([{"W": 100}, {"v": "2 * v"}], {"W": 100, "v": 4}),
        ([{"W": 100}, {"v": "W"}], {"W": 100, "v": 100}),
        ([{"W": "v", "v": "W"}], {"W": 2, "v": 10}),
        ([{"row": "3 * row", "count": "count + 1"}], {"row": [3, 5], "count": 1}),
    ],
)
def test_entries_run_in_order_and_each_reads_before_it_writes(lab, updates, expected):
    weights = lab.run(SPEC, {"stages.assign.updates": updates}).weights("assign")
    assert {name: weights[name].tolist() for name in expected} == expected


@pytest.mark.parametrize(
    ("update", "message"),
    [({"W": "row"}, "its shape is []"), ({"count": "v"}, "it is int32 and the value is a float")],
)
def test_a_value_that_does_not_fit_is_refused(lab, update, message):
    assert message in lab.error(SPEC, {"stages.assign.updates": [update]}).message


def test_normalization_computes_with_the_statistics_that_it_is_given(lab):
    run = lab.run(
        """
        data: {d: {values: {x: [[5, 8]]}}}
        graph:
          inputs: {x: {shape: [2]}}
          nodes: {scaled: {type: Normalization, in: x}}
        stages:
          - {type: train, data: d, loss: scaled * w, optimizer: SGD, steps: 1}
          - {type: assign, updates: [{scaled.mean: [1, 2], scaled.variance: 4}]}
          - {type: predict, data: d, outputs: [scaled]}
    """,
        {"graph.nodes.w": {"type": "Variable", "value": 1}},
    )
    assert run.predictions()["scaled"].tolist() == [[2, 3]]


def small_counter(stage, start=250):
    count = {"type": "Variable", "value": start, "dtype": "uint8", "trainable": False}
    nodes = {"w": {"type": "Variable", "value": 1.0}, "count": count}
    return {"graph": {"nodes": nodes}, "stages": [stage]}


@pytest.mark.parametrize("value", ["count + 6", "count - 251", "256"])
def test_a_number_outside_the_variables_type_is_an_error(lab, value):
    with pytest.raises(InputError, match="uint8 holds only 0 to 255"):
        lab.run(small_counter({"type": "assign", "updates": [{"count": value}]}))


def test_an_initial_value_does_not_wrap_around(lab):
    error = lab.error(small_counter({"type": "assign", "updates": [{"w": 2}]}, start=300))
    assert "uint8 holds only 0 to 255" in error.message


def test_cast_wraps_around(lab):
    stage = {"type": "assign", "updates": [{"count": 'cast(count + 10, "uint8")'}]}
    assert lab.run(small_counter(stage)).weights("assign")["count"] == 4


@pytest.mark.parametrize("jit", [False, True])
def test_a_counter_of_steps_stops_at_the_end_of_its_type(lab, jit):
    stage = {"type": "train", "loss": "w * w", "optimizer": "SGD", "steps": 5}
    spec = small_counter({**stage, "updates": [{"count": "count + 1"}]})
    assert lab.run(spec, {"runtime.jit": jit}).weights()["count"] == 255
    with pytest.raises(InputError, match="uint8 holds only 0 to 255"):
        lab.run(spec, {"runtime.jit": jit, "stages.train.steps": 6})
