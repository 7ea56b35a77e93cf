"""Finds the command that was asked for, runs it, and turns its outcome into an exit status."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from tfpipe.cli.diagnostics import report
from tfpipe.cli.terminal import Terminal
from tfpipe.errors import Diagnostic, RunError, TfpipeError, input_error, suggest, system_error

# A command is the module of its name in `commands`, with `add_arguments(parser)` and
# `execute(arguments, terminal)`. Only the one that is called is imported.
COMMANDS = {
    "run": "Run the stages of a spec.",
    "validate": "Report every mistake in specs, without starting TensorFlow.",
    "resolve": "Print a spec with its templates applied.",
    "plan": "Build the graph, and show its shapes and what each stage trains.",
    "check": "Compare a spec's fast paths with the plain one, on a sample of its rows.",
    "init": "Start an experiment.",
    "predict": "Score new rows with a finished run.",
    "inspect": "List the ops and tensors of a spec or a saved model.",
    "export": "Bake constants into a model made elsewhere, and prove the result.",
    "evaluate": "Measure a finished run on new labelled rows.",
    "publish": "Put a run's SavedModel where TensorFlow Serving finds it.",
    "crossval": "Run a spec once for each fold of its data, and give mean and spread.",
    "sweep": "Run a spec over a grid or a search, and rank the results.",
    "verify": "Run a finished run again, and say whether the result is identical.",
    "runs": "List the runs under the working folder, or prune them.",
    "compare": "Show what differs between runs, beside their metrics.",
    "report": "Write one offline page about a run, or about several.",
    "schema": "Print the JSON Schema of specs, for editors.",
}

INTERRUPTED = 130
_RESUMABLE = {"run", "crossval", "sweep"}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    # Known before parsing, so that a mistake in the call is answered in JSON too.
    terminal = Terminal(as_json="--json" in words)
    try:
        _dispatch(words, terminal)
    except _HelpPrinted:
        pass
    except TfpipeError as error:
        return _fail(terminal, error.exit_code, *error.diagnostics)
    except KeyboardInterrupt:
        return _fail(terminal, INTERRUPTED, _interruption(words))
    except OSError as error:
        return _fail(terminal, RunError.exit_code, *system_error(error).diagnostics)
    return 0


class _HelpPrinted(Exception):
    """The parser has printed the help, and there is nothing left to do."""


class _Parser(argparse.ArgumentParser):
    """Raises where argparse would end the process."""

    def __init__(self, prog: str, description: str, terminal: Terminal, epilog: str = "") -> None:
        super().__init__(
            prog=prog,
            description=description,
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,  # or a new flag could break a script that shortens an old one
        )
        self._terminal = terminal

    def print_help(self, file: object = None) -> NoReturn:
        self._terminal.results.write(self.format_help())
        raise _HelpPrinted

    def error(self, message: str) -> NoReturn:
        raise input_error(None, message, f"See `{self.prog} --help`.")


def _dispatch(words: list[str], terminal: Terminal) -> None:
    if not words or words[0].startswith("-"):
        _without_command(words, terminal)
        return
    name, *rest = words
    if name not in COMMANDS:
        raise input_error(None, f"unknown command {name!r}", suggest(name, COMMANDS, "commands"))
    command = import_module(f"{__package__}.commands.{name}")
    parser = _Parser(f"tfpipe {name}", COMMANDS[name], terminal)
    command.add_arguments(parser)
    command.execute(parser.parse_intermixed_args(rest), terminal)


def _without_command(words: list[str], terminal: Terminal) -> None:
    width = max(map(len, COMMANDS))
    table = "".join(f"\n  {name:{width}}  {summary}" for name, summary in COMMANDS.items())
    epilog = f"commands:{table}\n\n`tfpipe COMMAND --help` describes one command."
    parser = _Parser("tfpipe", "Declarative TensorFlow pipelines.", terminal, epilog)
    parser.usage = "tfpipe [-h] [--version] COMMAND ..."
    parser.add_argument("--version", action="store_true", help="print the version and exit")
    if not parser.parse_args(words).version:
        raise input_error(None, "no command was given", f"commands:{table}")
    # Importing the module alone costs a tenth of what `validate` takes.
    version = import_module("importlib.metadata").version("tfpipe")
    terminal.results.write(f"tfpipe {version}\n")


def _interruption(words: Sequence[str]) -> Diagnostic:
    if not _RESUMABLE.intersection(words[:1]):
        return Diagnostic(None, "interrupted")
    but = ", without --fresh," if "--fresh" in words else ""
    hint = f"The same command{but} keeps the finished stages, and goes on from the last checkpoint."
    return Diagnostic(None, "interrupted", hint)


def _fail(terminal: Terminal, status: int, *diagnostics: Diagnostic) -> int:
    with suppress(OSError):  # with nowhere to write, the status is all that can be said
        report(terminal, diagnostics)
    return status
