"""Train stages that SciPy runs to convergence."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tfpipe.errors import Problems
from tfpipe.spec import types as spec
from tfpipe.spec.parser.values import Fields, expression
from tfpipe.spec.schema.keys import Keys
from tfpipe.spec.schema.messages import describe
from tfpipe.spec.yaml.tree import Broken, Leaf, Map, Tree, text_at

METHODS = {
    "LeastSquares": ("max_evaluations", "tolerance"),
    "LBFGS": ("max_evaluations", "tolerance", "memory"),
}

_RULES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "max_evaluations": ("a whole number from 1 up", lambda n: n >= 1 and n % 1 == 0),
    "tolerance": ("a number above 0 and below 1", lambda n: 0 < n < 1),
    "memory": ("a whole number from 1 to 1000", lambda n: 1 <= n <= 1000 and n % 1 == 0),
}


def method_of(fields: Fields) -> str | None:
    optimizer = fields.tree.entries.get("optimizer", fields.tree)
    name = text_at(optimizer, "type") or fields.get("optimizer")
    return name if name in METHODS else None


def parse_scipy_fit(fields: Fields, shared: dict[str, Any]) -> spec.ScipyFitStage:
    given = fields.tree.entries
    loss = expression(given.get("residuals") or given["loss"], fields.problems)
    optimizer = _optimizer(method_of(fields) or "", given["optimizer"], fields.problems)
    for name, at, value in fields.entries("feed"):
        if isinstance(value, Map):
            message = f"{name!r} cannot be scheduled: {optimizer.type} minimises one fixed function"
            fields.problems.error(at, message, "Give it one value, or use a stage for each value.")
    return spec.ScipyFitStage(**shared, loss=loss, optimizer=optimizer, batch_size=None)


def _optimizer(method: str, tree: Tree, problems: Problems) -> spec.ObjectConfig:
    if not isinstance(tree, Map):
        return spec.ObjectConfig(method, at=tree.at)
    at = tree.entries["type"].at
    tree = Keys(method, ("type", *METHODS[method]), noun="argument").repair(tree, at, problems)
    arguments = {}
    for key in METHODS[method]:
        value = tree.entries.get(key)
        if value is None or isinstance(value, Broken):
            continue
        wanted, fits = _RULES[key]
        if isinstance(value, Leaf) and type(value.value) in (int, float) and fits(value.value):
            arguments[key] = value.value
        else:
            message = f"`{key}` must be {wanted}, not {describe(value)}"
            problems.error(value.at, message, "Leave it out to get the default.")
    return spec.ObjectConfig(method, arguments, {key: tree.key_at[key] for key in arguments}, at=at)
