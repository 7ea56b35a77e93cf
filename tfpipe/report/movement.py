"""How far each scope's weights moved in each stage, measured on the stored files."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from tfpipe.drawing.labels import Json
from tfpipe.report.markup import Html, card, note, section, table, tag
from tfpipe.runs.artifacts.npz import Arrays, same_values
from tfpipe.runs.folder import BUILD
from tfpipe.runs.reader import StoredRun
from tfpipe.spec.types import Stage

MOST_ROWS = 40  # with more layers than this, they are gathered into their scopes
HEAT = (0.001, 0.01, 0.1, 1)  # the relative distances at which a cell gets darker
_LEAVE_WEIGHTS = {kind.type for kind in Stage.__subclasses__() if not kind.changes_weights}


def movement(run: StoredRun) -> Html | None:
    stages = [stage for stage in run.kept_stages if stage["type"] not in _LEAVE_WEIGHTS]
    before, overview = run.weights(BUILD), run.overview()
    if not (stages and before and overview):
        return None
    scopes = _scopes(overview["variables"])
    plans = {plan["name"]: plan for plan in overview["stages"]}
    columns = []
    for stage in stages:
        after, plan = run.weights(stage["name"]), plans.get(stage["name"], {})
        columns.append([_cell(names, before, after, plan) for names in scopes.values()])
        before = after
    counts = [
        f"{sum(math.prod(overview['variables'][name]['shape']) for name in names):,}"
        for names in scopes.values()
    ]
    header = ["scope", "values", *(stage["name"] for stage in stages)]
    return section(
        "What moved",
        card(table(header, zip(scopes, counts, *columns, strict=True), "moves")),
        note(
            "The distance that a scope's weights moved in a stage, as a fraction of their norm "
            "before it. “Unchanged” means the same bytes."
        ),
    )


def _scopes(variables: Json) -> dict[str, list[str]]:
    """The finest grouping that fits. Statistics stand apart, or their size would hide the rest."""
    deepest = max(about["node"].count(".") for about in variables.values()) + 1
    for depth in range(deepest, 0, -1):
        groups = defaultdict(list)
        for name, about in variables.items():
            scope = ".".join(about["node"].split(".")[:depth])
            groups[f"{scope} (state)" if about["kind"] == "state" else scope].append(name)
        if len(groups) <= MOST_ROWS:
            break
    return groups


def _cell(names: Sequence[str], before: Arrays, after: Arrays, plan: Json) -> Html:
    if not all(name in before and name in after for name in names):
        return tag("td", "no weights file", class_="still")
    reasons = tag("small", "; ".join(dict.fromkeys(_reasons(names, plan))))
    if all(same_values(before[name], after[name]) for name in names):
        return tag("td", "unchanged", reasons, class_="still")
    numeric = [name for name in names if before[name].dtype.kind in "biuf"]
    with np.errstate(all="ignore"):
        norm = math.hypot(*(np.linalg.norm(before[n].astype(float)) for n in numeric))
        far = math.hypot(*(np.linalg.norm(after[n].astype(float) - before[n]) for n in numeric))
    if not 0 < far < math.inf:
        return tag("td", "changed", reasons, class_="heat2")
    if not norm:
        return tag("td", f"{far:.3g} from zero", reasons, class_="heat2")
    fraction = far / norm
    text = f"{fraction:,.0%}" if 1 <= fraction < 1e4 else f"{100 * fraction:.3g}%"
    return tag("td", text, reasons, class_=f"heat{sum(fraction >= bound for bound in HEAT)}")


def _reasons(names: Sequence[str], plan: Json) -> Iterator[str]:
    """Why the stage left these variables, or some of them, alone."""
    for group in plan.get("frozen", ()):
        frozen = set(names) & set(group["variables"])
        if len(frozen) == len(names):
            yield group["reason"]
        elif frozen or set(names) & set(group["slices"].values()):
            yield f"in part: {group['reason']}"
