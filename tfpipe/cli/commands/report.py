"""`tfpipe report`: one offline page about a run, or about several."""

from __future__ import annotations

import argparse
from contextlib import suppress
from pathlib import Path

from tfpipe.cli import options
from tfpipe.cli.terminal import Span, Terminal
from tfpipe.errors import input_error, listing
from tfpipe.report import page
from tfpipe.runs.folder import REPORT
from tfpipe.runs.manifest import WrittenHashes
from tfpipe.runs.ownership import adopt, check_report
from tfpipe.runs.reader import StoredRun, open_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=options.path, metavar="RUN", help="a run's folder")
    parser.add_argument(
        "--out",
        type=options.path,
        metavar="FILE",
        help=f"where to write the page (default: {REPORT} in the first run's folder)",
    )


def execute(arguments: argparse.Namespace, terminal: Terminal) -> None:
    if arguments.out:
        _check_file(arguments.out)
    runs = list({run.path.resolve(): run for run in map(open_run, arguments.runs)}.values())
    file = arguments.out or runs[0].path / REPORT
    if not arguments.out:
        check_report(runs[0].path)
    text = _page(runs)
    if file.name == REPORT and file.parent.resolve() in {run.path.resolve() for run in runs}:
        with suppress(OSError):  # `save` says why the folder cannot be written
            adopt(file.parent)
            WrittenHashes(file.parent).add(REPORT, text.encode())
    options.save(file, text, "--out")
    terminal.results.print([[Span(str(file))]])


def _check_file(file: Path) -> None:
    if file.is_dir():
        raise input_error(
            None, f"--out names the folder {file}", f"Name a file, as {file / REPORT}."
        )
    # This also keeps a typo from overwriting a spec or a run's own files.
    if file.suffix.lower() not in (".html", ".htm"):
        raise input_error(None, f"--out names {file}, which is not a page", "End it in .html.")


def _page(runs: list[StoredRun]) -> str:
    try:
        return page(runs)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        folders = listing(str(run.path) for run in runs)
        message = f"a file in {folders} is not as tfpipe writes it ({error!r})"
        raise input_error(None, message, "Run its spec again, with `--fresh`.") from error
