"""Recognises a run's files by their content, where the first release stored no hash of them."""

from __future__ import annotations

import base64
import hashlib
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from tfpipe.errors import InputError, Problems
from tfpipe.graph import load_plan
from tfpipe.runs.cache.digest import run_id
from tfpipe.runs.cache.input_hashes import InputHashes
from tfpipe.runs.cache.stage_keys import StageKeys, presets_of
from tfpipe.runs.folder import BUILD, DRAFTS, RECORD, REPORT, SPEC, read_json
from tfpipe.runs.manifest import read_manifest
from tfpipe.runs.provenance import input_hashes
from tfpipe.runs.reader import open_run
from tfpipe.runs.record import is_text_of
from tfpipe.spec.hub import is_at_hand
from tfpipe.spec.templates.expansion import apply_templates
from tfpipe.spec.yaml.reader import read_file
from tfpipe.spec.yaml.tree import Map
from tfpipe.spec.yaml.writer import write_yaml

_RECORD_FIELDS = {
    *("format", "name", "status", "error", "id", "results_revision", "seed", "started", "git"),
    *("inputs", "environment", "stages"),
}
_NOT_IN_THE_SPEC = {"revision", "versions", "device", "weights"}
_PAGE = re.compile(
    r'<!doctype html>\n<html lang="en"><head>.*?sha256-(?P<hash>[\w+/=]+).*? · tfpipe</title>'
    r"<style>(?P<style>.*?)</style></head><body><main>.*</main></body></html>\n",
    re.DOTALL,
)
_DRAFTED = re.compile(
    r"(?P<stage>[^/]+)/(\.stage\.json|\..+\.[0-9a-f]{8}\.tmp|\.unproven-.+|saved_model/.+"
    r"|weights\.npz|graph\.pb|nodes\.json|model\.(pb|tflite|onnx)|predictions\.npz"
    r"|(history|confusion|classes|predictions)\.csv)"
)


def is_recognised(run: Path, name: str) -> bool:
    """`name` is that of the record, the spec or the report."""
    with suppress(OSError, ValueError, LookupError, RecursionError, InputError):
        text = (run / name).read_text(encoding="utf-8")
        if name == REPORT:
            return _is_report(text)
        record = open_run(run).record
        if name == RECORD:
            return record.keys() <= _RECORD_FIELDS and is_text_of(record, text)
        return _is_spec(run, text, record)
    return False


def is_draft(run: Path, name: str) -> bool:
    """Whether `.drafts/NAME` was left by a killed run: its own, or a link to a user's file."""
    if read_json(run / RECORD).get("status") != "running":
        return False
    draft, original = run / DRAFTS / name, run / name
    with suppress(OSError):
        if draft.lstat().st_ino == original.lstat().st_ino:
            return True
    return bool(_DRAFTED.fullmatch(name))


def _is_report(text: str) -> bool:
    if not (page := _PAGE.fullmatch(text)):
        return False
    style = hashlib.sha256(page["style"].encode()).digest()
    return page["hash"] == base64.b64encode(style).decode()


def _is_spec(run: Path, text: str, record: dict[str, Any]) -> bool:
    """It has no comment and tfpipe's own layout, and it means what the record says was run."""
    problems = Problems()
    tree = read_file(run / SPEC, problems)
    if not isinstance(tree, Map) or write_yaml(apply_templates(tree, problems)) != text:
        return False
    return _may_have_run(run, record)


def _may_have_run(run: Path, record: dict[str, Any]) -> bool:
    """True also where that cannot be told, as the inputs have moved or changed."""
    inputs, threads = record.get("inputs"), record.get("seed", {}).get("threads")
    try:
        plan, hashes = load_plan(run / SPEC, download=False), InputHashes()
    except InputError:
        return True
    if plan.spec.name != record["name"]:
        return False
    if not isinstance(inputs, dict) or not isinstance(data := inputs.get("data"), dict):
        return True
    if not all(map(is_at_hand, presets_of(plan))):
        return True
    if plan.spec.runtime.distribute or input_hashes(plan, data, hashes) != inputs:
        return True
    if plan.spec.seed.threads and plan.spec.seed.threads.value != threads:
        return False
    if run_id(plan, threads, data, hashes) == record.get("id"):
        return True
    names = [stage.name for stage in plan.spec.all_stages]
    has_stages = names == [entry["name"] for entry in record["stages"]]
    return has_stages and _has_keys(run, StageKeys(plan, threads, data, hashes))


def _has_keys(run: Path, keys: StageKeys) -> bool:
    """Whether every stage was run as the spec has it, for a run whose ID was made another way."""
    own = {BUILD: keys.build()} | {b.stage.name: keys.stage(b, "") for b in keys.plan.stages}
    for name, key in own.items():
        stored = read_manifest(run / name).get("key")
        if not stored or any(stored[p] != key.get(p) for p in stored.keys() - _NOT_IN_THE_SPEC):
            return False
    return True
