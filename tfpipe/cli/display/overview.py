"""A pipeline's overview as text: the tree of its scopes, then each stage."""

from __future__ import annotations

import json
from collections.abc import Iterator

from tfpipe.cli.display.summary import load_facts, replicas_text
from tfpipe.cli.display.tables import table
from tfpipe.cli.terminal import Line, Span, Style
from tfpipe.drawing.labels import Json, kind_text, short_name, tensors_text
from tfpipe.errors import listing
from tfpipe.graph.partition import UNREACHED
from tfpipe.graph.variables import covering_scopes
from tfpipe.wording import abridged, byte_size, counted


def overview_lines(overview: Json) -> Iterator[Line]:
    total = counted(overview["parameters"], "parameter")
    yield [Span(overview["name"], "bold"), Span(f": {total}")]
    yield []
    yield from _tree(overview["nodes"])
    for stage in overview["stages"]:
        yield []
        yield [Span(stage["name"], "bold"), Span(f" ({stage['type']})", "dim")]
        for label, text in _facts(stage, overview):
            if text:
                style: Style = "yellow" if label.strip() == "frozen" else "dim"
                yield [Span(f"  {label:<16}", style), Span(text)]


def _tree(nodes: list[Json]) -> list[Line]:
    depths = {"": -1}
    rows = []
    for node in nodes:
        depth = depths[node["name"]] = depths[node["scope"]] + 1
        name, kind = "  " * depth + short_name(node), abridged(kind_text(node), 40)
        count = f"{node['parameters']:,}" if node["parameters"] else ""
        style: Style = "bold" if node["kind"] == "scope" else ""
        rows.append([Span(t, style) for t in (name, kind, tensors_text(node["results"]), count)])
    return table(["node", "type", "result", "parameters"], rows, left=3)


def _facts(stage: Json, overview: Json) -> Iterator[tuple[str, str]]:
    if stage["data"]:
        yield "data", f"{stage['data']}, {counted(stage['rows'], 'row')}"
    if stage["type"] == "train":
        yield from _training(stage, overview["variables"])
    if stage["type"] == "load":
        yield "from", stage["from"]
        yield from load_facts(stage)
    if stage["type"] == "export":
        results = {node["name"]: tensors_text(node["results"]) for node in overview["nodes"]}
        yield "inputs", ", ".join(f"{name} ({results[name]})" for name in stage["inputs"])
    measures = stage["type"] in ("train", "evaluate")
    yield "metrics" if measures else "outputs", ", ".join(stage["outputs"])
    constants = stage["constants"].items()
    yield "constants", ", ".join(f"{k} = {abridged(json.dumps(v), 40)}" for k, v in constants)
    yield "formats", ", ".join(stage.get("formats", ()))
    for number, entry in enumerate(stage["updates"], 1):
        yield f"update {number}", ", ".join(f"{u['variable']} = {u['value']}" for u in entry)
    # Only the layers that differ from the rule for the stage's type are worth a line.
    mode = "inference" if stage["type"] == "train" else "training"
    layers = [node["name"] for node in overview["nodes"] if node["kind"] == "layer"]
    yield f"{mode} mode", listing(covering_scopes(stage[f"{mode}_mode"], layers))


def _training(stage: Json, variables: Json) -> Iterator[tuple[str, str]]:
    batches = f", in batches of {stage['batch_size']:,}" if stage["batch_size"] else ""
    yield "validation", stage["validation"] or ""
    length = counted(stage["steps"], "step") + batches
    if stage.get("converges"):
        length = f"until it converges, within {counted(stage['steps'], 'evaluation')}"
    yield "optimizer", f"{stage['optimizer']}, {length}"
    if "replicas" in stage:
        yield "replicas", replicas_text(stage["replicas"])
    if xla := stage.get("xla"):
        yield "compiled", f"{'with' if xla['xla'] else 'without'} XLA: {xla['why']}"
    if cache := stage.get("cache"):
        yield "cached", _cached(cache)
    if not stage["turns"]:
        yield from _variable_facts(stage, variables)
    for turn in stage["turns"]:
        name = turn["name"].removeprefix(f"{stage['name']}/")
        name += f" on {turn['data']}" if "data" in turn else ""
        yield "turn", name + f", every {turn['every']:,} steps" * (turn["every"] > 1)
        yield from ((f"  {label}", text) for label, text in _variable_facts(turn, variables))


def _cached(cache: Json) -> str:
    if not cache["nodes"]:
        return f"nothing: {cache['why_not']}"
    place = "on disk" if cache["on_disk"] else "in memory"
    return f"{listing(cache['nodes'])} ({byte_size(cache['bytes'])}, {place})"


def _variable_facts(stage: Json, variables: Json) -> Iterator[tuple[str, str]]:
    """The trained, updated and frozen variables of a stage, or of one of its turns."""
    yield "trained", _group(stage["trained"])
    updated = stage["updated"]["variables"]
    state = {name for name, variable in variables.items() if variable["kind"] == "state"}
    if scopes := covering_scopes(state.intersection(updated), state):
        yield "also updated", f"running statistics in {listing(scopes)}"
    yield "also updated", listing(name for name in updated if name not in state)
    for group in stage["frozen"]:
        # The spec does not say that these are frozen, so none is hidden behind its scope.
        in_full = group["reason"] == UNREACHED.text
        yield "frozen", f"{_group(group, in_full)}: {group['reason']}"


def _group(group: Json, in_full: bool = False) -> str:
    scopes = listing([*group["scopes"], *group.get("slices", ())])
    names = ", ".join(group["variables"]) if in_full else scopes
    return f"{names} ({counted(group['parameters'], 'parameter')})"
