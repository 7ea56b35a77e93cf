"""The top of the page: what became of a run, or how several differ."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any

from tfpipe.drawing.labels import Json
from tfpipe.report.curves import run_key
from tfpipe.report.markup import Html, card, join, note, section, table, tag
from tfpipe.runs.compare.spec_diff import spec_differences
from tfpipe.runs.reader import StoredRun
from tfpipe.wording import duration, number

MOST_HEADLINES = 6


def header(run: StoredRun) -> Html:
    record, overview = run.record, run.overview()
    facts = [
        record.get("id"),
        f"{overview['parameters']:,} parameters" if overview else None,
        duration(sum(stage["seconds"] for stage in record["stages"])),
        _timestamp(record["started"]) if record.get("started") else None,
    ]
    tiles = (
        tag("div", tag("b", number(value)), tag("span", label), class_="card tile")
        for label, value in list(_headlines(record))[:MOST_HEADLINES]
    )
    return tag(
        "header",
        tag("h1", record["name"], " ", _badge(record["status"])),
        note(" · ".join(str(fact) for fact in facts if fact)),
        _ending(record),
        tag("div", tiles, class_="tiles"),
    )


def _timestamp(written: str) -> str:
    return datetime.fromisoformat(written).strftime("%Y-%m-%d %H:%M %Z").strip()


def _badge(status: str) -> Html:
    mood = {"succeeded": "good", "ran": "good", "reused": "good", "failed": "bad"}
    return tag("span", status, class_=f"badge {mood.get(status, 'plain')}")


def _headlines(record: Json) -> Iterator[tuple[str, float | None]]:
    """The evaluate stages' metrics, the last stage's first; with none, the last that there are."""
    measured = [stage for stage in reversed(record["stages"]) if stage["metrics"]]
    for stage in [s for s in measured if s["type"] == "evaluate"] or measured[:1]:
        for name, value in stage["metrics"].items():
            yield f"{stage['name']} {name}", value


def _ending(record: Json) -> Html | None:
    if record["status"] == "succeeded":
        return None
    if record["status"] == "running":
        text = "This run is still going, or it was killed."
    else:
        stopped = [stage["name"] for stage in record["stages"] if stage["status"] == "failed"]
        verb = "was interrupted" if record["status"] == "interrupted" else record["status"]
        text = f"This run {verb}" + (f" in the stage {stopped[0]}." if stopped else ".")
    return tag("p", f"{text} The page shows what it had saved.", class_="card notice")


def stages(run: StoredRun) -> Html | None:
    kept = {stage["name"] for stage in run.kept_stages if "export" not in stage}

    def row(stage: Json) -> list[object]:
        metrics = (join(name, " ", tag("b", number(v))) for name, v in stage["metrics"].items())
        proofs = run.proofs(stage["name"]) if stage["name"] in kept else ()
        return [
            stage["name"],
            stage["type"],
            _badge(stage["status"]),
            f"{stage['steps']:,}" if "steps" in stage else None,
            None if stage["status"] == "skipped" else duration(stage["seconds"]),
            join(
                (tag("span", metric, class_="metric") for metric in metrics),
                (tag("small", proof) for proof in proofs),
            ),
        ]

    rows = [row(stage) for stage in run.record["stages"]]
    titles = ["stage", "type", "status", "steps", "time", "result"]
    return section("Stages", card(table(titles, rows, "stages")) if rows else None)


def differences(runs: Mapping[str, StoredRun]) -> Html | None:
    found = spec_differences(list(runs.values()))
    rows = [[path, *map(_value, values)] for path, values in found.items()]
    shown = _by_run("in the spec", runs, rows) if rows else note("The specs are the same.")
    return section("What differs", shown)


def outcomes(runs: Mapping[str, StoredRun]) -> Html | None:
    records = [run.record for run in runs.values()]
    metrics = [
        {
            (stage["name"], name): number(value)
            for stage in record["stages"]
            for name, value in stage["metrics"].items()
        }
        for record in records
    ]
    rows: list[list[object]] = [["status", *(_badge(record["status"]) for record in records)]]
    for key in dict.fromkeys(key for each in metrics for key in each):
        rows.append([" ".join(key), *(each.get(key) for each in metrics)])
    return section("Results", _by_run("run", runs, rows))


def _by_run(title: str, labels: Iterable[str], rows: Iterable[Iterable[object]]) -> Html:
    keys = (run_key(label, index) for index, label in enumerate(labels))
    return card(table([title, *keys], rows, "even tight"))


def _value(value: Any) -> str:
    if value is None:
        return "not set"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
