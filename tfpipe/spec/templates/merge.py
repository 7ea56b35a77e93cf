"""Lays one tree over another. `path` is the keys that lead to both from the top of the spec."""

from __future__ import annotations

from tfpipe.errors import Position
from tfpipe.spec.yaml.tree import Broken, Leaf, Map, Seq, Tree, is_null, text_at

_CLASS_KEYS = ("optimizer", "initializer", "regularizer", "constraint")
_NODE_FORMS = frozenset({"layers", "nodes", "reuse", "expression"})
# In these mappings the keys are the user's own names, so `type` is a name like any other.
_NAME_HOLDERS = frozenset(
    {"params", "blocks", "data", "values", "nodes", "inputs", "placeholders", "feed", "constants"}
    | {"metrics", "outputs", "expect"}
)


def merge(base: Tree | None, patch: Tree, path: tuple[str, ...]) -> Tree:
    """Mappings merge unless their types differ, stages merge by name, and the rest is replaced."""
    if path == ("stages",) and isinstance(base, Seq) and isinstance(patch, Seq):
        return _merge_stages(base, patch)
    if path == ("seed",) and isinstance(base, Map):
        patch = long_form(patch, path)
    if base is None or not isinstance(patch, Map):
        return patch
    if isinstance(base, Broken):
        return base
    base = long_form(base, path)
    if not isinstance(base, Map) or _names_another_type(base, patch, path):
        return patch
    entries, key_at = dict(base.entries), dict(base.key_at)
    for key, value in patch.entries.items():
        # A param stays declared, since every use of it would otherwise be an error.
        if key in entries and is_null(value) and not _holds_params(path):
            del entries[key], key_at[key]
        else:
            # It moves to the end, so that a conflict is reported at what was written last.
            entries[key] = merge(entries.pop(key, None), value, (*path, key))
            key_at[key] = patch.key_at[key]
    return Map(entries, key_at, base.at)


def long_form(tree: Tree, path: tuple[str, ...]) -> Tree:
    """`seed: 1` as `seed: {value: 1}`, `optimizer: Adam` as `optimizer: {type: Adam}`."""
    if isinstance(tree, Leaf) and tree.value is not None:
        match path:
            case ("seed",):
                return single("value", tree, tree.at)
            case ("graph" | "blocks", *_, "layers", _):
                return single("type", tree, tree.at)
            case ("data", _, "inputs", _):
                return single("column", tree, tree.at)
            case (*_, parent, key) if key.endswith(_CLASS_KEYS) and parent != "nodes":
                return single("type", tree, tree.at)
    return tree


def single(key: str, value: Tree, at: Position) -> Map:
    return Map({key: value}, {key: at}, at)


def stage_name(stage: Tree) -> str | None:
    return text_at(stage, "name") or text_at(stage, "type")


def _names_another_type(base: Map, patch: Map, path: tuple[str, ...]) -> bool:
    is_named = path[-2:-1] in (("nodes",), ("stages",))  # a node may be called `outputs`
    if not path or (path[-1] in _NAME_HOLDERS and not is_named):
        return False
    if path[:-1] == ("stages",) and "type" not in base.entries:  # a base may hold half a stage
        return False
    if path[-2:-1] == ("nodes",) and _NODE_FORMS & (patch.entries.keys() - base.entries.keys()):
        return True
    return any(text_at(patch, key) not in (None, text_at(base, key)) for key in ("type", "block"))


def _holds_params(path: tuple[str, ...]) -> bool:
    return path == ("params",) or (path[:1], path[2:]) == (("blocks",), ("params",))


def _merge_stages(base: Seq, patch: Seq) -> Seq:
    stages = list(base.items)
    inherited = {name: index for index, name in enumerate(map(stage_name, stages)) if name}
    for stage in patch.items:
        name = stage_name(stage) or ""
        if (index := inherited.pop(name, None)) is None:
            stages.append(stage)
        else:
            stages[index] = merge(stages[index], stage, ("stages", name))
    return Seq(tuple(stages), base.at)
