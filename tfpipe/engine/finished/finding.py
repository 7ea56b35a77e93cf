"""From a run's folder, or a spec, to the run; and from the run to its spec."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tfpipe.engine.inputs import HashedInputs
from tfpipe.errors import Position, Problems, TfpipeError, input_error, nearest
from tfpipe.graph import load_plan
from tfpipe.runs.folder import RECORD, RUNS, SPEC
from tfpipe.runs.reader import StoredRun, find_runs, open_run
from tfpipe.spec import LoadedSpec, Override, load
from tfpipe.spec.hub import TOKENIZER
from tfpipe.spec.yaml.tree import Map, Seq, Tree

# Keys that name files which only training reads.
_TRAINING_FILES = ("path", "files", "depends_on", "from", "vectors", "tokenizer")


def find_run(path: Path) -> StoredRun:
    """For a spec, the run of its present data; or else its latest that succeeded."""
    if not path.exists():
        raise input_error(None, f"{path} does not exist", _meant(path))
    if path.is_dir() and not (path / RECORD).is_file() and (inside := find_runs(path)):
        message = f"{path} is not a run, but a folder of runs"
        hint = f"Name the spec, or one of them. The latest is {inside[0].path}."
        raise input_error(None, message, hint)
    if path.name == RECORD or not path.is_file():
        return open_run(path)
    loaded = _load(path, ())
    roots = {root.resolve(): root for root in (path.parent / RUNS, RUNS)}.values()
    named = [run for root in roots for run in find_runs(root / loaded.spec.name)]
    own = [run for run in named if _is_run_of(run, loaded)]
    finished = [run for run in own if run.record["status"] == "succeeded"]
    if len(finished) > 1 or (named and not own):
        with suppress(TfpipeError):  # the data may be gone
            if not any(source.python for source in loaded.spec.data.values()):
                run_id = HashedInputs.of(load_plan(path)).run_id
                same = [run for run in named if run.record.get("id") == run_id]
                finished = [run for run in same if run.record["status"] == "succeeded"] or finished
    if finished:
        return finished[0]
    cause = f"{path} has no finished run"
    if own:
        cause += f": the status of {own[0].path} is {own[0].record['status']}"
    elif named:
        cause += f" as it is now: {named[0].path} is of an earlier version, or was run with --set"
    hint = f"Run `tfpipe run {path}`, or name a run's folder; `tfpipe runs` lists them."
    raise input_error(None, cause, hint)


def stored_spec(run: StoredRun) -> LoadedSpec:
    """With the tokenizers that the run exported, and no word vectors, which its weights hold."""
    overrides = [Override.of(path, None) for path in _vectors(run.spec.get("graph"), "graph")]
    for entry in run.kept_stages:
        manifest, folder = run.manifest(entry["name"]), (run.path / entry["name"]).absolute()
        if entry["type"] == "export" and (folder / TOKENIZER).is_file():
            overrides += (
                Override.of(f'data."{source}".inputs."{input}".tokenizer', str(folder))
                for source, keys in run.spec.get("data", {}).items()
                for input, binding in keys.get("inputs", {}).items()
                if isinstance(binding, dict) and "tokenizer" in binding
                if input in manifest.get("description", {}).get("inputs", ())
            )
    return _load(run.path / SPEC, overrides)


def _meant(absent: Path) -> str:
    specs_and_runs = (*absent.parent.glob("*.y*ml"), *absent.parent.glob(f"*/{RECORD}"))
    names = (each.parent.name if each.name == RECORD else each.name for each in specs_and_runs)
    if close := nearest(absent.name, names):
        return f"Did you mean {str(absent.with_name(close[0]))!r}?"
    return "Name a spec that has been run, or a run's folder; `tfpipe runs` lists them."


def _is_run_of(run: StoredRun, loaded: LoadedSpec) -> bool:
    return (run.path / SPEC).is_file() and run.spec_text == loaded.resolved(run.path)


def _load(path: Path, overrides: Sequence[Override]) -> LoadedSpec:
    found, problems = Problems(), Problems()
    loaded = load(path, overrides, found)
    may_be_gone = set(_places(loaded.tree))
    problems.add(*(each for each in found.diagnostics if each.at not in may_be_gone))
    problems.raise_errors()
    return loaded


def _places(tree: Tree, is_file: bool = False) -> Iterator[Position]:
    if isinstance(tree, Map):
        for key, value in tree.entries.items():
            is_model = key == "path" and "type" in tree.entries  # an Import's
            yield from _places(value, is_file or (key in _TRAINING_FILES and not is_model))
    elif isinstance(tree, Seq):
        for item in tree.items:
            yield from _places(item, is_file)
    elif is_file:
        yield tree.at


def _vectors(value: Any, path: str) -> Iterator[str]:
    if isinstance(value, dict) and value.get("type") == "Embedding" and value.get("vectors"):
        yield f"{path}.vectors"
    elif isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _vectors(item, f'{path}."{key}"')
