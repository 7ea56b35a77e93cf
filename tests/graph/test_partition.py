import pytest

from tfpipe.errors import InputError
from tfpipe.graph.exclusions import partition
from tfpipe.graph.variables import Variables

ONE = {"type": "Variable", "value": 1}


@pytest.mark.parametrize(
    ("key", "selector", "reason"),
    [
        ("hold", "a", "hold: a"),
        ("hold", "twice", "ancestor of twice"),
        ("stop_gradient", "a", "stop_gradient: a"),
        ("stop_gradient", "twice", "behind stop_gradient: twice"),
    ],
)
def test_a_variable_is_not_called_its_own_ancestor(lab, key, selector, reason):
    stage = {"type": "train", "loss": "twice + b", "optimizer": "SGD", "steps": 1, key: [selector]}
    nodes = {"a": ONE, "b": ONE, "twice": "2 * a"}
    plan = lab.plan({"graph": {"nodes": nodes}, "stages": [stage]})
    frozen = partition(plan.stages[0], Variables.declared(plan.graph)).frozen
    assert {name: why.text for name, why in frozen.items()} == {"a": reason}


@pytest.mark.parametrize("key", ["freeze", "only", "hold", "stop_gradient"])
def test_an_unreadable_selector_is_one_mistake_and_none_in_a_skipped_stage(lab, key):
    stage = {"type": "train", "loss": "a", "optimizer": "SGD", "steps": 1}
    bad, graph = {**stage, "name": "bad", key: ["a/b"]}, {"nodes": {"a": ONE}}
    with pytest.raises(InputError) as raised:
        lab.plan({"graph": graph, "stages": [stage, bad]})
    assert [each.message for each in raised.value.diagnostics] == ["'a/b' is not a selector"]
    assert len(lab.plan({"graph": graph, "stages": [stage, {**bad, "skip": True}]}).stages) == 1
