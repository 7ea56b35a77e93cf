"""The keys that several types of stage share."""

from __future__ import annotations

import re
from operator import itemgetter
from typing import Any

from tfpipe.spec import types as spec
from tfpipe.spec.expressions import Expression
from tfpipe.spec.parser.values import Fields, entries, expression
from tfpipe.spec.yaml.tree import Leaf

_LOWER_IS_BETTER = re.compile(r"(?i)loss|error|entropy|(\b|_)(r?m[sa]p?e|nll|kl)(\b|_)")
_HIGHER_IS_BETTER = re.compile(r"(?i)accuracy|precision|recall|(\b|_)(acc|auc|f1|r2|iou)(\b|_)")


def data(fields: Fields, key: str = "data") -> spec.DataRef | None:
    if (written := fields.located(key)) is None:
        return None
    source, _, part = written.value.partition(".")
    return spec.DataRef(source, part or None, at=written.at)


def batch_size(fields: Fields) -> dict[str, Any]:
    given = fields.given("batch_size")
    return {key: None if size == "all" else size for key, size in given.items()}


def labelled(fields: Fields, key: str) -> dict[str, Expression]:
    """In a list, each expression is its own label."""
    problems = fields.problems
    # Sorted, or the order of a mapping's keys would decide the order of a table's columns.
    written = sorted(fields.entries(key), key=itemgetter(0))
    found = {label: expression(tree, problems) for label, _, tree in written}
    for item in fields.items(key):
        if isinstance(item, Leaf):
            label = " ".join(str(item.value).split())
            if label in found:
                problems.error(item.at, f"`{key}` holds {label!r} twice", "Remove one.")
            else:
                found[label] = expression(item, problems)
    return found


def updates(fields: Fields) -> tuple[tuple[spec.Update, ...], ...]:
    """Each entry is sorted, or the order of its keys would change the run's ID."""
    return tuple(
        tuple(
            spec.Update(variable, expression(value, fields.problems), at=at)
            for variable, at, value in sorted(entries(entry), key=itemgetter(0))
        )
        for entry in fields.items("updates")
    )


def mode_of(label: str) -> str | None:
    """`min` or `max`, as far as the metric's name tells."""
    lower, higher = bool(_LOWER_IS_BETTER.search(label)), bool(_HIGHER_IS_BETTER.search(label))
    return None if lower == higher else "min" if lower else "max"
