"""The `blocks` section, the arguments that a use gives to a block, and those of `repeat`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from tfpipe.errors import InputError, Problems, input_error, suggest
from tfpipe.spec import schema
from tfpipe.spec.schema.keys import Keys
from tfpipe.spec.yaml.limits import Budget, measure
from tfpipe.spec.yaml.tree import Broken, Leaf, Map, Seq, Tree, is_null, parts

INPUT = "input"  # what a block's entries call the value that the block is given
INDEX = "index"  # the param that numbers the copies of a `repeat`
REQUIRED = "required"  # stands for the default of a param that has none
USE_KEYS = ("block", "repeat", "when", "in", "name", "training", "seed")

_REPEAT_HINT = "Write `repeat: 3`, or a value for each copy: `repeat: {units: [64, 32]}`."
_READS_INPUT = re.compile(rf"(?<![\w.$]){INPUT}\b")


@dataclass(frozen=True)
class Block:
    name: str
    defaults: Map
    layers: Tree

    @cached_property
    def size(self) -> int:
        return measure(self.layers).values + measure(self.defaults).values

    @cached_property
    def reads_input(self) -> bool:
        texts = (str(part.value) for part in parts(self.layers) if isinstance(part, Leaf))
        return any(map(_READS_INPUT.search, texts))

    @cached_property
    def keys(self) -> Keys:
        params = self.defaults.entries
        required = [key for key in params if params[key] == Leaf(REQUIRED, self.defaults.at)]
        return Keys(
            owner=f"the block {self.name!r}",
            known=[*params, *USE_KEYS],
            needed=[[key] for key in required],
            noun="argument",
            hints={key: f"Add `{key}: VALUE` beside `block`." for key in required},
        )


class BlockLibrary:
    """The blocks of a spec. One that is wrong in itself is reported once, and never at a use."""

    def __init__(self, declared: Tree | None, problems: Problems) -> None:
        self._problems = problems
        self._valid = declared is None or isinstance(declared, Map) or is_null(declared)
        self._blocks: Mapping[str, Block | None] = {}
        if isinstance(declared, Map):
            self._blocks = {name: self._read(name, declared) for name in declared.entries}
        elif declared and not self._valid:
            rule = schema.rule().properties["blocks"]
            schema.check(declared, rule, "`blocks`", declared.at, problems)

    def find(self, name: Tree) -> Block | None:
        if isinstance(name, Leaf) and name.value in self._blocks:
            return self._blocks[str(name.value)]
        if self._valid and not isinstance(name, Broken) and self._problems.is_first_at(name.at):
            self._report(name)
        return None

    def _report(self, name: Tree) -> None:
        if not (isinstance(name, Leaf) and isinstance(name.value, str)):
            self._problems.error(name.at, "`block` must be the name of a block")
            return
        known = self._blocks if self._problems.may_suggest() else {}
        hint = suggest(name.value, known, "blocks")
        fallback = "Declare it under `blocks`, or extend a file that does."
        self._problems.error(name.at, f"unknown block {name.value!r}", hint or fallback)

    def _read(self, name: str, declared: Map) -> Block | None:
        tree, at, problems = declared.entries[name], declared.key_at[name], self._problems
        layers = tree.entries.get("layers") if isinstance(tree, Map) else None
        if isinstance(tree, Map) and layers:  # checked at each use, once the params are known
            tree = replace(tree, entries={**tree.entries, "layers": Broken(at)})
        tree = schema.check(tree, schema.rule("block"), f"the block {name!r}", at, problems)
        label = schema.check(Leaf(name, at), schema.rule("nodeName"), "a name", at, problems)
        if not (isinstance(tree, Map) and layers and isinstance(label, Leaf)):
            return None
        defaults = tree.entries.get("params", Map({}, {}, at))
        if not isinstance(defaults, Map) or tree.entries.keys() - {"params", "layers"}:
            return None
        for key in (taken := [key for key in USE_KEYS if key in defaults.entries]):
            message = f"a block's param cannot be named {key!r}: every use has a key of that name"
            problems.error(defaults.key_at[key], message, "Choose another name.")
        return None if taken else Block(name, defaults, layers)


def repeat_params(repeat: Tree, size: int, budget: Budget) -> list[dict[str, Tree]]:
    """The params of each copy. With the `size` of one, too many are refused before any is made."""
    columns = _columns(repeat) if isinstance(repeat, Map) and repeat.entries else {}
    count = len(next(iter(columns.values()))) if columns else _count(repeat)
    budget.spend(count * size, repeat.at)
    return [
        {INDEX: Leaf(index, repeat.at), **{name: column[index] for name, column in columns.items()}}
        for index in range(count)
    ]


def _count(repeat: Tree) -> int:
    match repeat:
        case Broken():
            raise InputError
        case Leaf(int(n) | float(n)) if not isinstance(n, bool) and n >= 0 and n % 1 == 0:
            return int(n)
    message = "`repeat` must be a whole number from 0 up, or a mapping of lists"
    raise input_error(repeat.at, message, _REPEAT_HINT)


def _columns(repeat: Map) -> dict[str, tuple[Tree, ...]]:
    columns: dict[str, tuple[Tree, ...]] = {}
    for name, values in repeat.entries.items():
        if isinstance(values, Broken):
            raise InputError
        if not isinstance(values, Seq):
            raise input_error(values.at, f"in `repeat`, {name!r} must be a list", _REPEAT_HINT)
        columns[name] = values.items
        if len(values.items) != len(columns[first := next(iter(columns))]):
            counts = f"{len(columns[first])} for {first!r}, {len(values.items)} for {name!r}"
            message = f"the lists in `repeat` differ in length: {counts}"
            raise input_error(values.at, message, "Give each list one value for every copy.")
    return columns
