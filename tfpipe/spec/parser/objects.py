"""Keras classes and their arguments, checked against the catalog."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from difflib import SequenceMatcher
from typing import get_args

from tfpipe.errors import Problems, listing, nearest, suggest
from tfpipe.spec import schema
from tfpipe.spec.keras import catalog, hints, releases
from tfpipe.spec.keras.catalog import Kind
from tfpipe.spec.parser.ranges import check_range
from tfpipe.spec.parser.scipy_fit import METHODS
from tfpipe.spec.parser.values import entries
from tfpipe.spec.schema.keys import Keys, either
from tfpipe.spec.schema.messages import describe
from tfpipe.spec.templates.merge import single
from tfpipe.spec.types import Argument, ObjectConfig
from tfpipe.spec.yaml.tree import Broken, Leaf, Map, Seq, Tree, without

_EVERY_KIND: tuple[Kind, ...] = get_args(Kind)

# What an argument holds, by the last word of its name.
_KIND_OF_ARGUMENT: dict[str, Kind] = {
    "initializer": "initializer",
    "regularizer": "regularizer",
    "constraint": "constraint",
    "layer": "layer",
    "cell": "layer",
    "cells": "layer",
}

_IGNORED_WITHOUT = {
    "ema_momentum": "use_ema",
    "ema_overwrite_frequency": "use_ema",
    "warmup_steps": "warmup_target",
}

# A guess this close to what was written is trusted to check the arguments too.
_SURE_GUESS = 0.85


def parse_config(tree: Tree, kinds: tuple[Kind, ...], problems: Problems) -> ObjectConfig | None:
    """The config for a bare class name or a `type:` mapping; None if the class is unknown."""
    tree = as_mapping(tree)
    if not isinstance(tree, Map) or not (found := find_class(tree, kinds, problems)):
        return None
    return make_config(repair_arguments(tree, *found, ("type",), problems), found[1], (), problems)


def as_mapping(tree: Tree) -> Tree:
    """`Adam` is short for `{type: Adam}`."""
    return single("type", tree, tree.at) if isinstance(tree, Leaf) else tree


def find_class(
    tree: Map, kinds: tuple[Kind, ...], problems: Problems, others: Iterable[str] = ()
) -> tuple[Kind, str] | None:
    """The kind and the class that `type` names. `others` are further names to suggest."""
    written = tree.entries["type"]
    if not isinstance(written, Leaf):
        return None
    text = str(written.value)
    for kind in kinds:
        if (name := catalog.short_names(kind).get(text, text)) in catalog.classes(kind):
            return kind, name

    if not catalog.is_complete():
        return None
    if kinds == ("optimizer",) and text in METHODS:
        message = f"{text} cannot be used in `per_scope` or in a turn: it runs a whole stage"
        problems.error(written.at, message, "Give it a stage of its own, with `only: [...]`.")
        return None
    known = {name: kind for kind in reversed(kinds) for name in catalog.classes(kind)}
    noun = either(kinds) if len(kinds) < len(_EVERY_KIND) else "class"
    if "layer" in kinds and (advice := hints.for_class(text)):
        problems.error(written.at, f"unknown {noun} {text!r}", advice)
        return None
    if actual := next((kind for kind in _EVERY_KIND if text in catalog.classes(kind)), None):
        problems.error(written.at, f"{text} is {_a(actual)}, not {_a(noun)}", _choices(kinds))
        return None
    guess = next(iter(nearest(text, [*known, *others])), None)
    hint = f"Did you mean {guess!r}?" if guess else _choices(kinds)
    problems.error(written.at, f"unknown {noun} {text!r}", hint)
    if guess in known and SequenceMatcher(None, text.lower(), guess.lower()).ratio() > _SURE_GUESS:
        return known[guess], guess
    return None


def repair_arguments(
    tree: Map, kind: Kind, name: str, own_keys: Collection[str], problems: Problems
) -> Map:
    """Checks the keys, which are the class's arguments and `own_keys`."""
    signature = catalog.classes(kind)[name]
    if kind == "layer" and "trainable" in tree.entries:
        problems.error(
            tree.key_at["trainable"],
            "a layer takes no `trainable`: each train stage says what it leaves out",
            "Name the layer in the stage's `freeze: [...]`.",
        )
        tree = without(tree, "trainable")
    offered = (key for key in (*signature.parameters, *own_keys) if key != "trainable")
    keys = Keys(
        owner=name,
        known=dict.fromkeys(offered),
        needed=[[key] for key in signature.required],
        noun="argument",
        advice=hints.for_argument,
    )
    return keys.repair(tree, tree.entries["type"].at, problems)


def make_config(
    tree: Map, name: str, own_keys: Collection[str], problems: Problems
) -> ObjectConfig:
    given = {
        key: check_range(name, key, value, problems)
        for key, value in tree.entries.items()
        if key != "type" and key not in own_keys
    }
    _check_companions(name, given, problems)
    at, key_at = tree.entries["type"].at, {key: tree.key_at[key] for key in given}
    releases.check(name, at, key_at, problems)
    arguments = {key: _argument(key, value, problems) for key, value in given.items()}
    return ObjectConfig(name, arguments, key_at, at=at)


def _check_companions(name: str, given: Mapping[str, Tree], problems: Problems) -> None:
    signature = catalog.keras_class(name)
    for key, needed in _IGNORED_WITHOUT.items():
        if signature and needed in signature.parameters and key in given and needed not in given:
            problems.error(
                given[key].at, f"`{key}` does nothing without `{needed}`", "Add it, or remove this."
            )


def _argument(name: str, tree: Tree, problems: Problems) -> Argument:
    last_word = name.rpartition("_")[2]
    match tree:
        case Broken() | Leaf(None):
            return None
        case Seq(items) if name == "cells":
            return tuple(_argument("cell", item, problems) for item in items)
        case _ if last_word in _KIND_OF_ARGUMENT:
            return _nested(name, tree, (_KIND_OF_ARGUMENT[last_word],), problems)
        case _ if last_word == "activation":
            return _activation(name, tree, problems)
        case _ if name == "learning_rate":
            return _learning_rate(tree, problems)
        case Map(given) if "type" in given:
            return _nested(name, tree, _EVERY_KIND, problems)
        case Seq(items):
            return tuple(_argument(name, item, problems) for item in items)
        case Leaf(value):
            return value
    return {key: _argument("", value, problems) for key, _, value in entries(tree)}


def _nested(
    name: str, tree: Tree, kinds: tuple[Kind, ...], problems: Problems
) -> ObjectConfig | None:
    checked = schema.check(tree, schema.rule("objectConfig"), f"`{name}`", tree.at, problems)
    return parse_config(checked, kinds, problems)


def _learning_rate(tree: Tree, problems: Problems) -> Argument:
    checked = schema.check(tree, schema.rule("learningRate"), "`learning_rate`", tree.at, problems)
    if isinstance(checked, Leaf):  # Keras refuses a whole number
        return float(checked.value) if isinstance(checked.value, int) else checked.value
    return _nested("learning_rate", checked, ("schedule",), problems)


def _activation(name: str, tree: Tree, problems: Problems) -> Argument:
    """A function by its name, or a layer such as `{type: LeakyReLU, negative_slope: 0.1}`."""
    if not isinstance(tree, Leaf) or tree.value in catalog.classes("layer"):
        return _nested(name, tree, ("layer",), problems)
    if tree.value not in catalog.activations():
        hint = suggest(str(tree.value), catalog.activations(), "activations")
        problems.error(tree.at, f"unknown activation {describe(tree)}", hint)
    releases.check(str(tree.value), tree.at, {}, problems)
    return tree.value


def _choices(kinds: tuple[Kind, ...]) -> str:
    if len(kinds) > 1 or kinds == ("layer",):
        return "Name a class of Keras, such as Dense."
    return f"The {kinds[0]}s are {listing(catalog.classes(kinds[0]), 20)}."


def _a(noun: str) -> str:
    return f"an {noun}" if noun[0] in "aeiou" else f"a {noun}"
