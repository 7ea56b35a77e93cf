"""The flags that several commands share, and the files that they name."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tfpipe.errors import Problems, input_error, run_error
from tfpipe.files import writing
from tfpipe.spec import Override
from tfpipe.spec.paths import find_checkpoints
from tfpipe.spec.remote import downloading, is_remote, local_path


def path(text: str) -> Path:
    # `--out "$UNSET"` would otherwise mean the working folder.
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text)


def readable(text: str) -> Path:
    """A path, or the local copy of one in a bucket."""
    if not is_remote(text):
        return path(text)
    with downloading():
        copy = local_path(text, None)
    if not (copy.exists() or find_checkpoints(copy)):
        raise input_error(None, f"{text} does not exist", "Check the bucket and the key.")
    return copy


def add_set(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="PATH=VALUE",
        help="change one value of the spec, as in seed.value=3; repeatable",
    )


def add_track(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--track", choices=("mlflow",), help="log params, metrics and exports to this tracker"
    )


def add_json(parser: argparse.ArgumentParser, document: str) -> None:
    parser.add_argument("--json", action="store_true", help=f"print {document} as JSON")


def overrides(arguments: argparse.Namespace) -> list[Override]:
    """Every `--set`, or one error with every mistake in them."""
    problems = Problems()
    parsed = []
    for text in arguments.set:
        with problems.catching():
            parsed.append(Override.parse(text))
    problems.raise_errors()
    return parsed


def set_texts(arguments: argparse.Namespace) -> dict[str, str]:
    """Every `--set` as it was typed, by its path."""
    return dict(text.partition("=")[::2] for text in arguments.set)


def save(file: Path, text: str, flag: str) -> None:
    with saving(file, flag) as opened:
        opened.write(text.encode())


@contextmanager
def saving(file: Path, flag: str) -> Iterator[BinaryIO]:
    """Writes the file that `flag` names, atomically, and makes its folder."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with writing(file) as opened:
            yield opened
    except OSError as error:
        in_the_way = isinstance(error, FileExistsError)
        cause = f"{error.filename} is not a folder" if in_the_way else error.strerror or error
        hint = f"Choose another place with `{flag}`."
        raise run_error(None, f"{file} cannot be written: {cause}", hint) from error
