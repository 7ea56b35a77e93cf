"""`tfpipe runs`: lists the runs under the working folder, or prunes them."""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tfpipe.cli import options
from tfpipe.cli.diagnostics import render
from tfpipe.cli.display.tables import table
from tfpipe.cli.terminal import Span, Terminal
from tfpipe.errors import InputError, input_error, listing, suggest
from tfpipe.runs.prune import all_but_latest, is_linked, prune, size_of
from tfpipe.runs.reader import StoredRun, find_runs, status_of
from tfpipe.wording import byte_size, counted, named_numbers, shown_path

_STATUSES = ("succeeded", "failed", "interrupted", "killed", "running")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="only the runs of this name")
    parser.add_argument(
        "--status", action="append", choices=_STATUSES, help="only these runs; repeatable"
    )
    parser.add_argument(
        "--keep", type=int, metavar="N", help="leave out the latest N of them, for each name"
    )
    parser.add_argument(
        "--prune", action="store_true", help="remove the runs that --status and --keep choose"
    )
    parser.add_argument("--dry-run", action="store_true", help="say what --prune would remove")
    options.add_json(parser, "the runs")


def execute(arguments: argparse.Namespace, terminal: Terminal) -> None:
    if arguments.keep is not None and arguments.keep < 0:
        raise input_error(None, f"--keep is {arguments.keep}", "Give 0 or more.")
    if arguments.dry_run and not arguments.prune:
        raise input_error(None, "--dry-run needs --prune", "Add it, or leave both out.")
    if arguments.prune and arguments.keep is None and not arguments.status:
        hint = "Add `--status failed`, or `--keep 3` for all but the latest three."
        raise input_error(None, "--prune does not say which runs to remove", hint)
    runs = _chosen(arguments, terminal)
    if arguments.prune:
        _prune(runs, arguments.dry_run, terminal)
    else:
        _list(runs, terminal)


def _chosen(arguments: argparse.Namespace, terminal: Terminal) -> list[StoredRun]:
    def warn(error: InputError) -> None:
        for found in error.diagnostics:
            terminal.messages.print(render(replace(found, severity="warning")))

    runs = find_runs(damaged=warn)
    if arguments.name is not None:
        names = {run.record["name"] for run in runs}
        if arguments.name not in names:
            message = f"no run under runs/ has the name {arguments.name!r}"
            raise input_error(None, message, suggest(arguments.name, names))
        runs = [run for run in runs if run.record["name"] == arguments.name]
    runs = [run for run in runs if not arguments.status or status_of(run) in arguments.status]
    if arguments.prune:  # before counting, or a link to a run would be kept in place of the run
        for run in [run for run in runs if is_linked(run.path)]:
            why = Span("  reached through a link, so it stays", "yellow")
            terminal.messages.print([[Span(str(run.path)), why]])
            runs.remove(run)
    return list(all_but_latest(runs, arguments.keep or 0))


def _list(runs: Sequence[StoredRun], terminal: Terminal) -> None:
    entries = [_entry(run) for run in runs]
    rows = [
        [
            shown_path(run.path),
            entry["status"],
            str(entry["started"] or "-"),
            byte_size(entry["bytes"]),
            _last_metrics(entry["metrics"]),
        ]
        for run, entry in zip(runs, entries, strict=True)
    ]
    header = ["run", "status", "started", "size", "metrics"]
    terminal.results.print(table(header, rows, left=len(header)) if rows else [[Span("No runs.")]])
    terminal.answer({"runs": entries})


def _entry(run: StoredRun) -> dict[str, Any]:
    return {
        "path": str(run.path.resolve()),
        "name": run.record["name"],
        "status": status_of(run),
        "started": run.record.get("started"),
        "bytes": size_of(run.path),
        "metrics": {s["name"]: s["metrics"] for s in run.record["stages"] if s["metrics"]},
    }


def _last_metrics(by_stage: dict[str, Mapping[str, float]]) -> str:
    return next((f"{name}: {named_numbers(by_stage[name])}" for name in reversed(by_stage)), "")


def _prune(runs: Sequence[StoredRun], dry_run: bool, terminal: Terminal) -> None:
    removed, in_use, freed = [], [], 0
    for run in runs:
        path, shown = str(run.path.resolve()), Span(shown_path(run.path))
        if not (pruned := prune(run.path, dry_run=dry_run)):
            in_use.append(path)
            terminal.results.print([[shown, Span("  in use, so it stays", "yellow")]])
            continue
        freed += pruned.freed
        removed.append({"path": path, "bytes": pruned.freed, "kept": pruned.kept})
        kept = f"  keeps your {listing(pruned.kept)}" if pruned.kept else ""
        size = Span(f"  {byte_size(pruned.freed)}")
        terminal.results.print([[shown, size, Span(kept, "yellow")]])
    total = f"{byte_size(freed)} in {counted(len(removed), 'run')}"
    terminal.results.print([[Span(f"{'Would free' if dry_run else 'Freed'} {total}.")]])
    terminal.answer({"dry_run": dry_run, "removed": removed, "in_use": in_use, "bytes": freed})
