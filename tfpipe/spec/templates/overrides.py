"""Changes to a spec from outside it: `--set PATH=VALUE`, and `overrides` in Python."""

from __future__ import annotations

import re
import reprlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tfpipe.errors import Position, Problems, Source, input_error, suggest
from tfpipe.spec.templates.merge import long_form, merge, single, stage_name
from tfpipe.spec.templates.params import unknown_param
from tfpipe.spec.types import Located
from tfpipe.spec.yaml.limits import Budget, check_nesting, measure
from tfpipe.spec.yaml.reader import read_tree
from tfpipe.spec.yaml.scalars import from_python
from tfpipe.spec.yaml.tree import Broken, Map, Seq, Tree, is_null, text_at

_KEY = r'"[^"]+"|[^."\s](?:[^."]*[^."\s])?'
_EXAMPLE = "Write PATH=VALUE, such as params.width=32 or stages.tune.steps=50."


@dataclass(frozen=True)
class Override:
    keys: tuple[Located[str], ...]
    value: Tree

    @classmethod
    def parse(cls, text: str, flag: str = "--set") -> Override:
        """`PATH=VALUE`, where the value is YAML."""
        path, _, written = text.partition("=")
        source = Source(f"{flag} {path.strip()}", text, Path.cwd())
        if not written.strip():
            raise input_error(Position(source, 0, len(text)), "this sets no value", _EXAMPLE)
        problems = Problems()
        value = read_tree(source, problems, len(path) + 1)
        problems.raise_errors()
        return cls._checked(path, value)

    @classmethod
    def of(cls, path: str, value: object) -> Override:
        if not isinstance(path, str):
            raise input_error(None, f"the path of an override must be text, not {path!r}")
        text = f"{path}={value if isinstance(value, str) else reprlib.repr(value)}"
        source = Source(f"overrides[{path!r}]", text, Path.cwd())
        return cls._checked(path, from_python(value, Position(source, len(path) + 1, len(text))))

    @classmethod
    def _checked(cls, path: str, value: Tree) -> Override:
        source = value.at.source
        found = list(re.finditer(_KEY, path))
        if not found or ".".join(key[0] for key in found) != path.strip():
            raise input_error(Position(source, 0, len(path)), f"{path!r} is not a path", _EXAMPLE)
        if found[0][0].strip('"') == "extends":
            message = "`extends` cannot be set: the bases are read before any override"
            raise input_error(Position(source, 0, len(path)), message, "Write it in the spec.")
        extent = measure(value)
        check_nesting(len(found) + extent.depth, value.at)
        Budget().spend(extent.values, value.at)
        keys = (Located(key[0].strip('"'), at=Position(source, *key.span())) for key in found)
        return cls(tuple(keys), value)

    @property
    def path(self) -> str:
        return ".".join(key.value for key in self.keys)

    def apply(self, tree: Map) -> Map:
        changed = self._set(tree, (), self.keys)
        assert isinstance(changed, Map)
        before, after = _params(tree), _params(changed)
        for name, at in after.key_at.items():
            if name not in before.entries:
                raise unknown_param(name, at, before.entries)
        return changed

    def _set(self, tree: Tree, path: tuple[str, ...], keys: tuple[Located[str], ...]) -> Tree:
        tree = Map({}, {}, keys[0].at) if is_null(tree) else long_form(tree, path)
        match tree:
            case Map():
                return self._set_key(tree, path, keys)
            case Seq():
                return self._set_item(tree, path, keys)
            case Broken():
                return tree
        message = f"{'.'.join(path)} is a single value, so it has no key {keys[0].value!r}"
        raise input_error(keys[0].at, message, f"Set all of it: {'.'.join(path)}=VALUE.")

    def _set_key(self, tree: Map, path: tuple[str, ...], keys: tuple[Located[str], ...]) -> Map:
        key, at, rest = keys[0].value, keys[0].at, keys[1:]
        if (dotted := ".".join(part.value for part in keys)) in tree.entries:
            key, rest = dotted, ()
        if rest:
            value = self._set(tree.entries.get(key, Map({}, {}, at)), (*path, key), rest)
            return Map({**tree.entries, key: value}, {key: at, **tree.key_at}, tree.at)
        if key == "type" and not is_null(self.value):  # one key is set, so its neighbours stay
            return Map({**tree.entries, key: self.value}, {**tree.key_at, key: at}, tree.at)
        merged = merge(tree, single(key, self.value, at), path)
        assert isinstance(merged, Map)
        return merged

    def _set_item(self, tree: Seq, path: tuple[str, ...], keys: tuple[Located[str], ...]) -> Seq:
        items, index = list(tree.items), _find(tree, path, keys[0])
        path = (*path, keys[0].value)
        if keys[1:]:
            items[index] = self._set(items[index], path, keys[1:])
        elif is_null(self.value) and (isinstance(items[index], Map) or path[-2] == "layers"):
            del items[index]
        else:
            items[index] = merge(items[index], self.value, path)
        return Seq(tuple(items), tree.at)


def _params(tree: Map) -> Map:
    params = tree.entries.get("params")
    return params if isinstance(params, Map) else Map({}, {}, tree.at)


def _find(tree: Seq, path: tuple[str, ...], key: Located[str]) -> int:
    """An item by its name, or by its index from 0."""
    is_stages = path == ("stages",)
    names = list(map(stage_name, tree.items) if is_stages else layer_names(tree))
    for labels in (names, [str(index) for index in range(len(names))]):
        if key.value in labels:
            return labels.index(key.value)
    hint = suggest(key.value, filter(None, names), "stages" if is_stages else "names")
    message = "there is no stage" if is_stages else f"{'.'.join(path)} has no item"
    counted = f"It has {len(names)} items, counted from 0."
    raise input_error(key.at, f"{message} {key.value!r}", hint or counted)


def layer_names(layers: Seq) -> Iterator[str | None]:
    counts = Counter[str]()
    for layer in layers.items:
        layer = long_form(layer, ("graph", "layers", ""))
        kind = (text_at(layer, "type") or "").lower() or text_at(layer, "block") or ""
        counts[kind] += 1
        yield text_at(layer, "name") or (f"{kind}_{counts[kind]}" if kind else None)
