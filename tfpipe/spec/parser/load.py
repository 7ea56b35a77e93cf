"""The keys of a load stage."""

from __future__ import annotations

from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from tfpipe.errors import Problems
from tfpipe.spec.model_files import FileKind, kind_of
from tfpipe.spec.parser.paths import absolute, report_absent
from tfpipe.spec.parser.values import Fields, selectors, texts
from tfpipe.spec.paths import find_checkpoints
from tfpipe.spec.remote import downloading
from tfpipe.spec.types import LoadStage, Located

_SUFFIXES = (".npz", ".keras", ".h5", ".hdf5", ".index")
_KINDS = "Name a stage's weights.npz, a .keras or .h5 file, or a TensorFlow checkpoint."


def parse_load(fields: Fields, common: dict[str, Any]) -> LoadStage:
    file = Located(Path(), at=fields.tree.at)
    if written := fields.located("from"):
        # A stage that is off may name a file that is yet to be made.
        with downloading(False) if common["skip"] else nullcontext():
            path = absolute(written) if common["skip"] else _find(written, fields.problems)
        file = Located(path, at=written.at)
    return LoadStage(
        **common,
        file=file,
        only=selectors(fields.raw("only")) or None,
        exclude=selectors(fields.raw("exclude")),
        rename=_renames(fields),
    )


def _find(written: Located[str], problems: Problems) -> Path:
    """The one file that stands for the weights. A checkpoint's index holds its data's checksums."""
    path = absolute(written)
    with suppress(OSError, ValueError):
        for candidate in _candidates(path):
            if _holds_weights(candidate):
                return candidate.parent.resolve() / candidate.name
        if path.exists():
            problems.error(written.at, f"{written.value!r} holds no known kind of weights", _KINDS)
            return path
    report_absent(written, problems)
    return path


def _holds_weights(path: Path) -> bool:
    """A damaged file counts if its name says so, to be reported as damaged when it is read."""
    is_named = path.suffix.lower() in _SUFFIXES and path.is_file()
    return is_named or kind_of(path) not in (FileKind.OTHER, FileKind.OTHER_HDF5)


def _candidates(path: Path) -> list[Path]:
    named = [Path(f"{prefix}.index") for prefix in (path, *find_checkpoints(path, search=False))]
    found = [path, *named, path / "weights.npz", path / "variables" / "variables.index"]
    indexes = [i for prefix in find_checkpoints(path) if (i := Path(f"{prefix}.index")).exists()]
    return found + indexes if len(indexes) == 1 else found


def _renames(fields: Fields) -> dict[str, Located[str]]:
    renames = {}
    for old, at, tree in fields.entries("rename"):
        for new in texts(tree):
            renames[old] = Located(new.value, at=at)
            for name in (Located(old, at=at), new):
                if name.value and (set(name.value) & set("*/") or "" in name.value.split(".")):
                    hint = "`rename` takes names with dots, not slashes or stars: {model.fc: head}."
                    fields.problems.error(name.at, f"{name.value!r} is not a dotted name", hint)
    return renames
