"""Decides which files in a run's folder are tfpipe's, and refuses to overwrite any other."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tfpipe.errors import Diagnostic, InputError
from tfpipe.files import files_under, is_plain_file, same_files
from tfpipe.runs import recognition
from tfpipe.runs.folder import (
    BUILD,
    CHECKPOINTS,
    DRAFT_NAME,
    DRAFTS,
    GRAPH,
    LOCK,
    NODES,
    RECORD,
    REPORT,
    SPEC,
    TENSORBOARD,
    WEIGHTS,
    read_json,
)
from tfpipe.runs.manifest import HASHES, MANIFEST, WrittenHashes, read_manifest
from tfpipe.spec.types import Stage

_MOVE_IT = "Move it away, or choose another folder with `--out`."


def is_ours(run: Path, name: str) -> bool:
    """Whether the record, the spec or the report is as tfpipe wrote it."""
    if WrittenHashes(run).hashes(name):
        return WrittenHashes(run).knows(name)
    return is_plain_file(run / name) and recognition.is_recognised(run, name)


def adopt(run: Path) -> None:
    """Stores the hashes of what is recognised by content, before a new record obscures it."""
    stored = WrittenHashes(run)
    for name in [n for n in (SPEC, REPORT, RECORD) if not stored.hashes(n) and is_ours(run, n)]:
        stored.add(name, (run / name).read_bytes())


def own_drafts(run: Path) -> list[Path]:
    """The files that a killed run left in `.drafts/`."""
    root = run / DRAFTS
    if root.is_symlink() or not root.is_dir():
        return []
    return [
        root / name
        for name in files_under(root)
        if re.match(f"{DRAFT_NAME}/", name) or recognition.is_draft(run, name)
    ]


def outputs_of(stage: Stage | None) -> list[str]:
    """What a stage may put in its folder. None is the build."""
    if stage is None:
        return [WEIGHTS, GRAPH, NODES]
    return [WEIGHTS, *stage.output_files] if stage.changes_weights else stage.output_files


def check_free(
    run: Path,
    spec_text: str,
    stages: Sequence[Stage],
    inputs: Iterable[Path],
    staying: Iterable[str] = (),
) -> None:
    """Refuses a folder where a run would replace a user's file or an input, or follow a link.

    `staying` names the stages, the build among them, whose folders will not be replaced.
    """
    if not run.is_dir():
        return
    names = [stage.name for stage in stages]
    folders = [BUILD, DRAFTS, CHECKPOINTS, TENSORBOARD, *names]
    folders += (f"{parent}/{name}" for parent in (CHECKPOINTS, TENSORBOARD) for name in names)
    faults = list(_wrong_file_types(run, folders, [LOCK, HASHES]))
    if not faults:
        written = {BUILD: outputs_of(None)} | {stage.name: outputs_of(stage) for stage in stages}
        for name in staying:
            del written[name]
        faults += _replaced_inputs(run, written, inputs) or _in_the_way(run, written, spec_text)
    if faults:
        raise InputError(*(Diagnostic(None, fault, _MOVE_IT) for fault in faults))


def check_report(run: Path) -> None:
    faults = list(_wrong_file_types(run, [], [HASHES]))
    if os.path.lexists(run / REPORT) and not is_ours(run, REPORT):
        faults.append(f"{run / REPORT} is not as tfpipe wrote it, and would be overwritten")
    if faults:
        hint = "Move it away, or name a file with `--out`."
        raise InputError(*(Diagnostic(None, fault, hint) for fault in faults))


def _wrong_file_types(run: Path, folders: Sequence[str], files: Sequence[str]) -> Iterator[str]:
    for name in (*folders, *files):
        if (path := run / name).is_symlink():
            yield f"{path} is a link, and tfpipe writes through none"
        elif path.exists() and path.is_dir() != (name in folders):
            yield f"{path} is in the way of a {'folder' if name in folders else 'file'} of the run"


def _replaced_inputs(run: Path, written: dict[str, list[str]], inputs: Iterable[Path]) -> list[str]:
    replaced = [run / RECORD]
    for stage, outputs in written.items():
        folder = run / stage
        replaced += (folder / name for name in read_manifest(folder).get("files", ()))
        for path in (folder / name for name in outputs):
            replaced += [path / name for name in files_under(path)] if path.is_dir() else [path]
    found = same_files(dict.fromkeys(replaced), inputs)
    return [f"{path} is an input of the run, which would overwrite it" for path in found]


def _in_the_way(run: Path, written: dict[str, list[str]], spec_text: str) -> Iterator[str]:
    has_record = is_ours(run, RECORD)
    was_run = has_record or (run / HASHES).exists()
    for name in (RECORD, SPEC):
        path = run / name
        if os.path.lexists(path) and not (has_record if name == RECORD else is_ours(run, SPEC)):
            if name == SPEC and path.is_file() and path.read_bytes() == spec_text.encode():
                continue  # it is left as it is
            how = "is not as tfpipe wrote it" if was_run else "is not part of a run"
            yield f"{path} {how}, and a run would overwrite it"
    foreign = {run / DRAFTS / name for name in files_under(run / DRAFTS)} - set(own_drafts(run))
    if foreign:
        yield f"{min(foreign)} was not written by tfpipe, and a run would delete it"
    entries = read_json(run / RECORD).get("stages", ()) if has_record else ()
    finished = {entry["name"] for entry in entries if entry["weights_sha256"]}
    for stage, outputs in written.items():
        folder = run / stage
        if manifest := read_manifest(folder):
            ours = {MANIFEST, *(name.partition("/")[0] for name in manifest["files"])}
        elif was_run and (
            os.path.lexists(folder / MANIFEST) or stage in finished or (finished and stage == BUILD)
        ):
            continue  # a stage whose manifest is lost: what differs is moved aside
        else:
            ours = set()
        for name in (*outputs, MANIFEST):
            if name not in ours and os.path.lexists(folder / name):
                yield f"{folder / name} was not written by tfpipe, and a run would overwrite it"
