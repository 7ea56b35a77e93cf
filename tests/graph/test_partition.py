import pytest

from tfpipe.graph.partition import partition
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
