"""The whole page: its sections in order, its style, and the policy that keeps it offline."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from itertools import takewhile
from pathlib import Path

from tfpipe import drawing
from tfpipe.drawing.labels import Json
from tfpipe.report import results, summary
from tfpipe.report.curves import curves
from tfpipe.report.markup import Html, card, join, section, table, tag
from tfpipe.report.movement import movement
from tfpipe.runs.reader import StoredRun

_SHOWN_ELSEWHERE = ("format", "name", "status", "stages")
_GROUPS = ("environment", "packages", "inputs")  # whose entries need no heading


def page(runs: Sequence[StoredRun]) -> str:
    labelled = _labelled(runs)
    if len(runs) == 1:
        [run] = runs
        title = run.record["name"]
        body = join(summary.header(run), curves(labelled), _run_details(run))
    else:
        names = ", ".join(dict.fromkeys(run.record["name"] for run in runs))
        title = f"{len(runs)} runs of {names}"
        folds = (
            tag("details", tag("summary", label), _run_details(run))
            for label, run in labelled.items()
        )
        body = join(
            tag("header", tag("h1", title)),
            summary.differences(labelled),
            curves(labelled),
            summary.outcomes(labelled),
            section("Each run", folds),
        )
    document = tag("html", _head(title), tag("body", tag("main", body)), lang="en")
    return f"<!doctype html>\n{document}\n"


def _head(title: str) -> Html:
    style = files(__package__).joinpath("style.css").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    return tag(
        "head",
        Html('<meta charset="utf-8">'),
        Html(f'<meta http-equiv="Content-Security-Policy" content="{policy}">'),
        Html('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        tag("title", f"{title} · tfpipe"),
        tag("style", Html(style)),
    )


def _labelled(runs: Sequence[StoredRun]) -> dict[str, StoredRun]:
    """Each run by the end of its path, which tells them apart and says nothing of the machine."""
    paths = [run.path.resolve() for run in runs]
    levels = zip(*(path.parent.parts for path in paths), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    labels = (Path(*path.parts[shared:]).as_posix() for path in paths)
    return dict(zip(labels, runs, strict=True))


def _run_details(run: StoredRun) -> Html:
    facts = {key: value for key, value in run.record.items() if key not in _SHOWN_ELSEWHERE}
    return join(
        movement(run),
        summary.stages(run),
        results.evaluation(run),
        results.exports(run),
        _graph(run),
        section("Provenance", card(table([], _flattened(facts), "facts")) if facts else None),
        section("Spec", tag("pre", run.spec_text, class_="card") if run.spec_text else None),
    )


def _graph(run: StoredRun) -> Html | None:
    overview = run.overview()
    if not overview:
        return None
    picture = Html(drawing.svg(drawing.diagram_of(overview)))  # which escapes its own text
    return section("Graph", tag("div", picture, class_="card graph", tabindex=0))


def _flattened(facts: Json, prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in facts.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, "" if not prefix and key in _GROUPS else f"{prefix}{key} ")
        elif isinstance(value, bool):
            yield f"{prefix}{key}", "yes" if value else "no"
        elif value not in (None, []):
            parts = value if isinstance(value, list) else [value]
            yield f"{prefix}{key}", ", ".join(map(str, parts))
