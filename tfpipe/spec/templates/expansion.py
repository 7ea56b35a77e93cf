"""Writes out `block`, `repeat` and `when` as plain chains, and applies params on the way.

Every copy keeps the places of the lines that it was made from, so that a mistake in a block is
the same diagnostic at each use.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tfpipe.errors import InputError, Position, Problems, input_error, nearest
from tfpipe.spec.templates.blocks import INDEX, INPUT, USE_KEYS, Block, BlockLibrary, repeat_params
from tfpipe.spec.templates.params import Scope, apply_params
from tfpipe.spec.yaml.limits import VALUES_PER_BLOCK, LimitError, check_nesting, measure
from tfpipe.spec.yaml.tree import Broken, Leaf, Map, Seq, Tree, text_at, without


def apply_templates(spec: Map, problems: Problems) -> Map:
    library = BlockLibrary(spec.entries.get("blocks"), problems)

    def section(scope: Scope, key: str, tree: Tree) -> Tree:
        if key != "graph":
            return scope.substitute(tree, 1)
        return _Expander(library, scope, problems).graph(tree)

    return apply_params(without(spec, "blocks"), problems, section)


@dataclass(frozen=True)
class _Site:
    """Where a tree is written out. Without a scope, its params have been applied already."""

    scope: Scope | None
    depth: int
    blocks: tuple[str, ...] = ()  # those that it lies within, outermost first

    def fill(self, tree: Tree) -> Tree:
        return self.scope.substitute(tree, self.depth) if self.scope else tree

    def open(self, tree: Tree) -> tuple[Tree, _Site]:
        """A param may stand for a whole node or list, in which blocks can be used too."""
        if isinstance(tree, Leaf):
            return self.fill(tree), replace(self, scope=None)
        return tree, self

    def below(self, at: Position) -> _Site:
        check_nesting(self.depth + 1, at)
        return _Site(self.scope, self.depth + 1, self.blocks)

    def each(self, tree: Map, convert: Callable[[str, Tree, _Site], Tree]) -> Tree:
        inner = self.below(tree.at)
        if self.scope:
            return self.scope.mapping(tree, self.depth, lambda key, v: convert(key, v, inner))
        return replace(tree, entries={k: convert(k, v, inner) for k, v in tree.entries.items()})


class _Entry(NamedTuple):
    tree: Tree
    block: str | None = None  # the one that it was made from


class _Expander:
    def __init__(self, library: BlockLibrary, top: Scope, problems: Problems) -> None:
        self._library = library
        self._top = top
        self._problems = problems

    def graph(self, tree: Tree) -> Tree:
        tree, site = _Site(self._top, 1).open(tree)
        return site.each(tree, self._value) if isinstance(tree, Map) else site.fill(tree)

    def _value(self, key: str, tree: Tree, site: _Site) -> Tree:
        """The value of one key of the graph or of a node."""
        if key in ("nodes", "layers"):
            tree, site = site.open(tree)
        if key == "nodes" and isinstance(tree, Map):
            return site.each(tree, self._node)
        if key == "layers" and isinstance(tree, Seq) and tree.items:
            return self._layers(tree, site.below(tree.at))
        return site.fill(tree)

    def _node(self, key: str, tree: Tree, site: _Site) -> Tree:
        tree, site = site.open(tree)
        if not isinstance(tree, Map):
            return site.fill(tree)
        if "repeat" in tree.entries:  # a chain of the copies
            copies = Seq((without(tree, "in"),), tree.at)
            return site.each(_with(_only(tree, "in"), layers=copies), self._value)
        entries = self._entries(tree, site)
        return entries[0].tree if entries else _identity(tree.at)

    def _layers(self, layers: Seq, site: _Site) -> Seq:
        entries = [entry for item in layers.items for entry in self._entries(*site.open(item))]
        return Seq(tuple(_named(entries)) or (_identity(layers.at),), layers.at)

    def _entries(self, tree: Tree, site: _Site) -> list[_Entry]:
        """What one entry of a chain stands for: any number of plain ones."""
        if not isinstance(tree, Map):
            return [_Entry(site.fill(tree))]
        try:
            if "repeat" in tree.entries:
                return self._copies(tree, site)
            return self._single(tree, site, {})
        except LimitError:
            raise
        except InputError as error:
            self._problems.add(*error.diagnostics)
            return [_Entry(Broken(tree.at))]

    def _copies(self, tree: Map, site: _Site) -> list[_Entry]:
        repeat, entry = site.fill(tree.entries["repeat"]), without(tree, "repeat")
        every = repeat_params(repeat, measure(entry).values, self._top.budget)
        if not every:
            return _disabled(entry, site)
        passed = self._passed_to_block(repeat, entry, site)
        names_itself = not every[0].keys().isdisjoint(self._top.names_in(_only(entry, "name")))
        copies = []
        for number, values in enumerate(every, 1):
            inner = replace(site, scope=site.scope and site.scope.within(values))
            for copy in self._single(entry, inner, {key: values[key] for key in passed}):
                copies.append(copy if names_itself else _numbered(copy, number))
            entry = without(entry, "in")  # each later copy reads the one before
        return copies

    def _passed_to_block(self, repeat: Tree, entry: Map, site: _Site) -> list[str]:
        """The lists of `repeat` that are arguments as they are. Any other must be used."""
        if not isinstance(repeat, Map):
            return []
        used = set(self._top.names_in(entry))
        params: list[str] = []
        if _is_use(entry):
            if {INDEX, *repeat.entries}.intersection(self._top.names_in(entry.entries["block"])):
                return [key for key in repeat.entries if key not in used]  # the block varies
            block = self._block(entry, site)
            params = [key for key in block.defaults.entries if key not in entry.entries]
        for key in repeat.entries:
            if key not in used and key not in params:
                close = nearest(key, [*params, *used])
                hint = f"Did you mean {close[0]!r}?" if close else f"Write ${key} where it belongs."
                raise input_error(repeat.key_at[key], f"nothing uses the values of {key!r}", hint)
        return [key for key in repeat.entries if key in params]

    def _single(self, tree: Map, site: _Site, passed: Mapping[str, Tree]) -> list[_Entry]:
        if "when" in tree.entries:
            if not _truth(site.fill(tree.entries["when"])):
                return _disabled(tree, site)
            tree = without(tree, "when")
        if _is_use(tree):
            return [self._use(tree, site, passed)]
        if "type" in tree.entries:  # all else is the layer's arguments
            return [_Entry(site.fill(tree))]
        return [_Entry(site.each(tree, self._value))]

    def _block(self, use: Map, site: _Site) -> Block:
        name = site.fill(use.entries["block"])
        if (block := self._library.find(name)) is None:
            raise InputError
        if block.name in site.blocks:
            circle = sorted(site.blocks[site.blocks.index(block.name) :])
            message = f"the block {circle[0]!r} uses itself"
            through = f", through {', '.join(map(repr, circle[1:]))}" if circle[1:] else ""
            raise input_error(name.at, message + through, "To stack copies, use `repeat`.")
        return block

    def _use(self, written: Map, site: _Site, passed: Mapping[str, Tree]) -> _Entry:
        block = self._block(written, site)
        self._top.budget.spend(block.size + VALUES_PER_BLOCK, written.at)
        use = site.fill(written)
        if not isinstance(use, Map):
            raise InputError
        at = use.key_at["block"]
        use = Map({**use.entries, **passed}, {**dict.fromkeys(passed, at), **use.key_at}, use.at)
        use = block.keys.repair(use, at, self._problems)
        arguments = without(use, *USE_KEYS).entries
        if any(isinstance(value, Broken) for value in arguments.values()):
            raise InputError
        scope = self._top.within(arguments)
        scope.declare(without(block.defaults, *arguments))
        inside = _Site(scope, site.depth + 1, (*site.blocks, block.name))
        layers = self._value("layers", block.layers, inside)
        if block.reads_input and isinstance(layers, Seq):
            given = _with(_identity(layers.at), name=Leaf(INPUT, layers.at))
            layers = Seq((given, *layers.items), layers.at)
        return _Entry(
            _with(_only(use, "in", "name", "training", "seed"), layers=layers), block.name
        )


def _is_use(tree: Map) -> bool:
    return "block" in tree.entries and "type" not in tree.entries


def _truth(when: Tree) -> bool:
    if isinstance(when, Broken):
        raise InputError
    if not (isinstance(when, Leaf) and isinstance(when.value, bool)):
        hint = 'Compute it from params: `when: "${stride > 1}"`.'
        raise input_error(when.at, "`when` must be true or false", hint)
    return when.value


def _disabled(tree: Map, site: _Site) -> list[_Entry]:
    """A disabled entry becomes an Identity under its name, so that its readers still work."""
    kept = site.fill(_only(tree, "name", "in"))
    if not isinstance(kept, Map):
        return [_Entry(kept)]
    return [_Entry(_with(kept, type=Leaf("Identity", tree.at)))] if kept.entries else []


def _numbered(entry: _Entry, number: int) -> _Entry:
    if not isinstance(entry.tree, Map) or (name := text_at(entry.tree, "name")) is None:
        return entry
    numbered = Leaf(f"{name}_{number}", entry.tree.entries["name"].at)
    return _Entry(_with(entry.tree, name=numbered), entry.block)


def _named(entries: Sequence[_Entry]) -> Iterator[Tree]:
    """A use is named after its block. The parser would count it as a chain, so those are too."""
    blocks = {entry.block for entry in entries if entry.block}
    counts = Counter[str]()
    for tree, block in entries:
        if blocks and isinstance(tree, Leaf) and str(tree.value).lower() in blocks:
            tree = _with(Map({}, {}, tree.at), type=tree)
        if blocks and isinstance(tree, Map):
            plain_stem = "chain" if "layers" in tree.entries else text_at(tree, "type") or ""
            counts[stem := block or plain_stem.lower()] += 1
            if "name" not in tree.entries and (stem in blocks or stem == "chain"):
                tree = _with(tree, name=Leaf(f"{stem}_{counts[stem]}", tree.at))
        yield tree


def _identity(at: Position) -> Map:
    return _with(Map({}, {}, at), type=Leaf("Identity", at))


def _only(tree: Map, *keys: str) -> Map:
    return without(tree, *(key for key in tree.entries if key not in keys))


def _with(tree: Map, **added: Tree) -> Map:
    places = {key: value.at for key, value in added.items()}
    return Map({**tree.entries, **added}, {**places, **tree.key_at}, tree.at)
