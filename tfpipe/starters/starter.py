"""A new spec and its files, written whole or not at all, and never over anything."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

from tfpipe.errors import Position, Problems, Source, input_error
from tfpipe.files import write_atomically
from tfpipe.spec import schema
from tfpipe.spec.editor import editor_schema_text
from tfpipe.spec.yaml.tree import Leaf, Map, Seq
from tfpipe.spec.yaml.writer import write_yaml

# Beside the spec, so that it is found offline and in every clone.
SCHEMA_FILE = "tfpipe.schema.json"
EDITOR_LINE = f"# yaml-language-server: $schema=./{SCHEMA_FILE}\n"

# `found`: the same bytes were there already. `kept`: others were, and they will do.
Outcome: TypeAlias = Literal["wrote", "found", "kept"]

NOWHERE = Position(Source("", ""), 0, 0)  # the place of what no file holds yet


@dataclass(frozen=True)
class Starter:
    path: Path
    text: str
    needs: Mapping[Path, bytes] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # what was decided for the user

    @property
    def schema_path(self) -> Path:
        return self.path.with_name(SCHEMA_FILE)

    def write(self) -> dict[Path, Outcome]:
        self._check_room()
        files = {
            self.path: (EDITOR_LINE + self.text).encode(),
            **self.needs,
            self.schema_path: editor_schema_text().encode(),
        }
        outcomes = {path: _outcome(path, content) for path, content in files.items()}
        with ExitStack() as undo:
            for path in reversed(files):  # the spec last, so that it is never without its files
                if outcomes[path] == "wrote":
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.touch(exist_ok=False)  # claims the name, should another process want it
                    undo.callback(path.unlink)
                    write_atomically(path, files[path])
            undo.pop_all()
        return outcomes

    def _check_room(self) -> None:
        problems = Problems()
        if os.path.lexists(self.path):
            problems.error(None, f"{self.path} already exists", "Choose another name.")
        if self.path in self.needs:
            message = f"the new spec needs a file that is also called {self.path}"
            problems.error(None, message, "Choose another name.")
        hint = "Move it, or start in another folder."
        for path, content in self.needs.items():
            if _outcome(path, content) == "kept":
                problems.error(None, f"{path} exists, and differs from the one needed", hint)
        for path in (self.path, *self.needs):
            for folder in path.parents:
                if os.path.lexists(folder) and not folder.is_dir():
                    problems.error(None, f"{folder} is not a folder", hint)
        problems.raise_errors()


def name_line(path: Path) -> str:
    """The `name:` of a spec that is saved as `path`."""
    if path.suffix.lower() not in (".yaml", ".yml"):
        hint = f"Try {str(path / 'pipeline.yaml' if path.is_dir() else f'{path}.yaml')!r}."
        raise input_error(None, f"{str(path)!r} does not end in .yaml or .yml", hint)
    name = schema.rule("folderName")
    if not name.fits(Leaf(path.stem, NOWHERE)):
        raise input_error(None, f"{path.stem!r} cannot name a folder of runs", name.advice)
    return entry_line("name", path.stem)


def entry_line(key: str, text: str) -> str:
    """`key: text`, quoted and escaped so that it reads back as that text."""
    return write_yaml(Map({key: Leaf(text, NOWHERE)}, {}, NOWHERE)).rstrip("\n")


def flow(value: str | int) -> str:
    """The value as an item between brackets or braces."""
    row = Seq((Leaf(value, NOWHERE),), NOWHERE)
    return write_yaml(Map({"row": row}, {}, NOWHERE)).removeprefix("row: [").removesuffix("]\n")


def _outcome(path: Path, content: bytes) -> Outcome:
    if not os.path.lexists(path):
        return "wrote"
    same_size = path.is_file() and path.stat().st_size == len(content)
    return "found" if same_size and path.read_bytes() == content else "kept"
