"""Alternating steps, and gradual unfreezing."""

import numpy as np
import pytest
import tensorflow as tf

from tfpipe.backend.training.step import Step
from tfpipe.engine import execute
from tfpipe.events import Noted
from tfpipe.resources import PIPELINES

GAME = """
    graph:
      nodes:
        a: {type: Variable, value: 1}
        b: {type: Variable, value: 2}
        c: {type: Variable, value: 3}
    stages:
      - type: train
        steps: 4
        freeze: [c]
        alternate:
          - {name: first, loss: a * b * c, only: [a, c], optimizer: {type: SGD, learning_rate: 0.1}}
          - {name: second, loss: -a * b, freeze: [a], every: 2, metrics: {seen: a},
             optimizer: {type: SGD, learning_rate: 0.5}}
"""


def test_each_turn_has_its_own_loss_optimizer_and_exclusions(lab):
    a, b = 1, 2
    for step in range(4):
        first_loss = a * b * 3
        a -= 0.1 * b * 3
        if step % 2 == 0:
            second_loss, seen = -a * b, a
            b += 0.5 * a

    run = lab.run(GAME)
    assert run.weights() == pytest.approx({"a": a, "b": b, "c": 3}, rel=1e-5)
    expected = {"first_loss": first_loss, "second_loss": second_loss, "seen": seen}
    assert run.metrics("train") == pytest.approx(expected, rel=1e-5)
    assert (run.stage("train")["trained"], run.stage("train")["frozen"]) == (["a", "b"], ["c"])


def test_in_the_gan_each_turn_leaves_the_other_players_bytes_alone(lab, monkeypatch):
    moved, take = [], Step.__call__

    def watched(step, *arguments):
        variables = step.model.variables
        before = {name: tf.identity(variable.value) for name, variable in variables.items()}
        result = take(step, *arguments)
        changed = [
            tf.reduce_any(before[name] != variable.value) for name, variable in variables.items()
        ]

        def note(flags):
            moved.append(
                (step.plan.stage.name, {n.split(".")[0] for n in np.array([*variables])[flags]})
            )

        tf.numpy_function(note, [tf.stack(changed)], [])
        return result

    monkeypatch.setattr(Step, "__call__", watched)
    lab.run(
        f"extends: {PIPELINES / 'gan.yaml'}",
        {"stages.train.steps": 3, "stages.evaluate.skip": True},
    )
    assert (
        sorted(moved)
        == [("train/critic", {"critic"})] * 3 + [("train/generator", {"generator"})] * 3
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stages.train.loss": "a"}, "has no key 'loss'"),
        ({"stages.train.alternate.second.name": "first"}, "already a turn 'first'"),
        (
            {"stages.train.alternate.second.freeze": ["a", "b"]},
            "'train/second' has nothing to train",
        ),
        ({"stages.train.alternate.second.optimizer": "LBFGS"}, "or in a turn"),
        ({"stages.train.metrics": {"seen": "b"}}, "reports 'seen' twice"),
    ],
)
def test_turns_that_make_no_sense_are_refused(lab, changes, message):
    assert message in lab.error(GAME, changes).message


def test_unfreeze_repeats_the_stage_with_one_more_entry_each_time(lab):
    run = lab.run("""
        graph:
          nodes:
            a: {type: Variable, value: 1}
            b: {type: Variable, value: 1}
            c: {type: Variable, value: 1}
            d: {type: Variable, value: 1}
        stages:
          - {name: tune, type: train, loss: a + b + c + d, steps: 2, unfreeze: [d, [b, c]],
             optimizer: {type: SGD, learning_rate: 1}}
    """)
    assert run.weights("tune_1") == {"a": 1, "b": 1, "c": 1, "d": -1}
    assert run.weights("tune_2") == {"a": 1, "b": -1, "c": -1, "d": -3}


def test_unfreeze_warns_only_of_a_rule_that_none_of_its_stages_uses(lab):
    spec = """
        graph:
          nodes:
            a: {type: Variable, value: 1}
            b: {type: Variable, value: 1}
            c: {type: Variable, value: 1}
        stages:
          - {type: train, loss: a + b + c, steps: 1, unfreeze: [a, b], optimizer: SGD,
             per_scope: {b: {scale: 0.1}, c: {scale: 0.1}}}
    """
    told = []
    execute(lab.plan(spec), out=lab.folder / "out", listener=told.append)
    assert [event.diagnostic.message for event in told if isinstance(event, Noted)] == [
        "'c' selects nothing that the stage 'train_2' trains"
    ]


def test_unfreeze_beside_alternate_is_one_error(lab):
    error = lab.error(
        GAME,
        {
            "stages.train.unfreeze": ["a", "b"],
            "stages.train.only": ["a", "b"],
            "stages.train.alternate.first.only": None,
        },
    )
    assert "no key 'unfreeze'" in error.message
    assert "a stage for each phase" in error.hint


def test_the_steps_that_a_turn_sits_out_cost_no_patience(lab):
    changes = {
        "stages.train.steps": 7,
        "stages.train.alternate.first.loss": "a",
        "stages.train.alternate.second.loss": "b",
        "stages.train.early_stopping": {"patience": 1, "metric": "second_loss"},
    }
    assert lab.run(GAME, changes).weights()["b"] == 2 - 4 * 0.5


def test_each_turn_may_have_its_own_variable_with_no_gradient(lab):
    sgd = {"type": "SGD", "learning_rate": 0.1}
    turns = [
        {"name": "first", "loss": "a + (b > 0)", "optimizer": sgd},
        {"name": "second", "loss": "b + (a > 0)", "optimizer": sgd, "every": 2},
    ]
    with pytest.warns(UserWarning, match="has no gradient"):
        run = lab.run(GAME, {"stages.train.alternate": turns})
    assert run.weights() == pytest.approx({"a": 0.6, "b": 1.8, "c": 3}, rel=1e-5)
