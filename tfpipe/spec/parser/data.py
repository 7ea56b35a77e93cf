"""The `data` section."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tfpipe.errors import Position, Problems, suggest
from tfpipe.spec.parser.paths import absolute, report_absent
from tfpipe.spec.parser.presets import parse_preset
from tfpipe.spec.parser.python_source import parse_python
from tfpipe.spec.parser.values import Fields, check_tensor, constant, entries, is_valid, texts
from tfpipe.spec.paths import matches
from tfpipe.spec.types import (
    Binding,
    Constant,
    DataSource,
    Fold,
    Located,
    ReadOptions,
    Split,
    Window,
)
from tfpipe.spec.yaml.tree import Leaf, Map, Seq, Tree

_SUM_TOLERANCE = 1e-6
_READ_OPTIONS = tuple(ReadOptions.__dataclass_fields__)


def parse_data(spec: Fields) -> dict[str, DataSource]:
    return {
        name: _source(name, at, Fields(tree, spec.problems))
        if isinstance(tree, Map)
        else DataSource(name=name, valid=False, at=at)
        for name, at, tree in spec.entries("data")
    }


def _source(name: str, at: Position, fields: Fields) -> DataSource:
    path, split = fields.located("path"), _split(fields)
    source = DataSource(
        name=name,
        at=at,
        path=_path(path, fields.problems) if path else None,
        files=_paths(fields, "files") if "files" in fields else None,
        paired=_paths(fields, "path") or None,
        values=_values(fields) if "values" in fields else None,
        python=parse_python(fields),
        inputs={
            input: _binding(key_at, tree, fields.problems)
            for input, key_at, tree in fields.entries("inputs")
        },
        split=split,
        fold=_fold(fields, split),
        stratify=fields.located("stratify"),
        group=fields.located("group"),
        where=fields.expression("where"),
        window=_window(fields),
        stream=fields.located("stream"),
        read_as=fields.located("read_as"),
        sample_rate=fields.located("sample_rate"),
        skip_broken=fields.located("skip_broken"),
        reading=ReadOptions(**{key: fields.located(key) for key in _READ_OPTIONS}),
        valid=is_valid(fields.tree) and (split is not None or "split" not in fields),
    )
    if source.valid:
        for key, message, hint in _clashes(source):
            fields.problems.error(fields.tree.key_at[key], message, hint)
        _check_bindings(source, fields.problems)
    return source


def _clashes(source: DataSource) -> Iterator[tuple[str, str, str]]:
    """Keys that make no sense together: the key to point to, the cause, and what to do."""
    split, reading = source.split, source.reading
    is_random = split is not None and not split.consecutive
    as_mapping = "Write `split` as a mapping, such as {train: 0.8, test: 0.2}."
    if split and source.files:
        yield "split", "`files` gives the parts already", "Remove `split`, or use `path`."
    if source.fold and not (split and len(split.fractions) > 1):
        yield "fold", "`fold` needs a `split` of two parts or more", as_mapping
    if source.stratify and not is_random:
        yield "stratify", "`stratify` needs a random `split`", as_mapping
    if source.group and not (split or source.window):
        yield "group", "`group` does nothing without `split` or `window`", "Remove it."
    if source.window and is_random and not source.group:
        hint = "Write it as a list, [{train: 0.8}, {test: 0.2}], or name the series with `group`."
        yield "split", "a random split of rows leaves no runs of them for `window`", hint
    if "name" in (source.paired or ()):
        yield "path", "the column `name` holds the files' stem", "Call these files otherwise."
    if source.paired and source.read_as and source.read_as.value == "table":
        yield "read_as", "paired files are each one row, and no tables", "Remove it."
    if source.values is not None or source.python:
        usable = ("columns", "missing") if source.values is None else ()
        for key in _READ_OPTIONS:
            if getattr(reading, key) and key not in usable:
                yield key, f"`{key}` says how to read a file, but the source has none", "Remove it."
    if reading.delimiter and reading.decimal and reading.delimiter.value == reading.decimal.value:
        yield "decimal", "`decimal` and `delimiter` are the same character", "Change one."


def _check_bindings(source: DataSource, problems: Problems) -> None:
    for name, binding in source.inputs.items():
        if binding.ahead is not None and not source.window:
            hint = "Give the source window: {length: N}."
            problems.error(binding.at, f"{name!r} has `ahead`, but there is no `window`", hint)
        if binding.tokenizer and binding.classes is not None:
            message = f"{name!r} has both `tokenizer` and `classes`"
            problems.error(binding.at, message, "Keep the first for text, the second for labels.")
        if binding.tokenizer and binding.pad:
            message = f"{name!r} has both `tokenizer` and `pad`"
            problems.error(binding.pad.at, message, "Remove `pad`: a tokenizer pads by itself.")
        for key in ("classes", "spellings", "tokenizer", "pad") if binding.pixels else ():
            if getattr(binding, key) not in (None, {}):
                message = f"{name!r} has both `pixels` and `{key}`"
                problems.error(binding.at, message, f"Remove `{key}`: the pixels are class ids.")
        if binding.tokenizer and len(binding.columns) > 2:
            message = f"a tokenizer takes one column or a pair, not {len(binding.columns)}"
            problems.error(binding.columns[2].at, message, "Name one column of text, or two.")
        for spelling, label in binding.spellings.items():
            if binding.classes and str(label.value) not in map(str, binding.classes):
                hint = suggest(str(label.value), map(str, binding.classes), "classes")
                problems.error(label.at, f"{label.value!r} is not one of the classes", hint)
            elif label.value != spelling and label.value in binding.spellings:
                hint = "Map each spelling straight to its label."
                problems.error(label.at, f"{label.value!r} is itself another spelling", hint)


def _paths(fields: Fields, key: str) -> dict[str, Located[Path]]:
    return {
        part: _path(written, fields.problems)
        for part, _, tree in fields.entries(key)
        for written in texts(tree)
    }


def _fold(fields: Fields, split: Split | None) -> Fold | None:
    section = fields.section("fold")
    if section is None:
        return None
    part, count, index = map(section.located, ("part", "count", "index"))
    if not (part and count and index):
        return None
    if split and part.value not in split.fractions:
        hint = suggest(part.value, split.fractions, "parts")
        fields.problems.error(part.at, f"`split` has no part {part.value!r}", hint)
    if index.value >= count.value:
        hint = f"The {count.value} folds are numbered from 0 to {count.value - 1}."
        fields.problems.error(index.at, f"there is no fold {index.value}", hint)
    at = fields.tree.key_at["fold"]
    return Fold(part=part.value, count=int(count.value), index=int(index.value), at=at)


def _window(fields: Fields) -> Window | None:
    window = fields.section("window")
    if window is None or window.get("length") is None:
        return None
    return Window(at=fields.tree.key_at["window"], **window.given("length", "stride"))


def _path(written: Located[str], problems: Problems) -> Located[Path]:
    path = Located(absolute(written), at=written.at)
    with suppress(OSError, ValueError, RuntimeError):
        if matches(path.value):
            return path
    report_absent(written, problems)
    return path


def _values(fields: Fields) -> dict[str, Located[Constant]]:
    return {
        name: Located(constant(tree), at=at)
        for name, at, tree in fields.entries("values")
        if check_tensor(tree, name, fields.problems)
    }


def _binding(at: Position, tree: Tree, problems: Problems) -> Binding:
    if not isinstance(tree, Map):
        return Binding(columns=texts(tree), at=at)
    fields = Fields(tree, problems)
    classes, tokenizer = fields.get("classes"), fields.located("tokenizer")
    return Binding(
        at=at,
        columns=texts(fields.raw("column")),
        classes=() if classes == "auto" else classes,
        spellings={
            spelling: Located(constant(label), at=label.at)
            for spelling, _, label in fields.entries("spellings")
            if is_valid(label)
        },
        ahead=fields.get("ahead"),
        pad=fields.located("pad"),
        pixels=fields.located("pixels"),
        tokenizer=parse_preset(tokenizer, None, problems, "tokenizer") if tokenizer else None,
    )


def _split(fields: Fields) -> Split | None:
    tree = fields.raw("split")
    if tree is None or not is_valid(tree):
        return None
    fractions: dict[str, float] = {}
    for group in tree.items if isinstance(tree, Seq) else [tree]:
        for part, at, fraction in entries(group):
            assert isinstance(fraction, Leaf) and fraction.value is not None
            if part in fractions:
                fields.problems.error(at, f"the part {part!r} is named twice", "Rename one.")
                return None
            fractions[part] = float(fraction.value)

    at, total = fields.tree.key_at["split"], math.fsum(fractions.values())
    if not math.isclose(total, 1, abs_tol=_SUM_TOLERANCE):
        hint = "Every row belongs to one part. To leave rows out, add a part that no stage reads."
        fields.problems.error(at, f"the fractions of `split` sum to {total:.7g}, not 1", hint)
    return Split(fractions=fractions, consecutive=isinstance(tree, Seq), at=at)
