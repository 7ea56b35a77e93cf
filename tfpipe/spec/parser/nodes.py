"""The forms that a node can take."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfpipe.errors import Position, Problems, nearest
from tfpipe.spec import schema
from tfpipe.spec import types as spec
from tfpipe.spec.expressions import Dictionary, Expression, Invalid
from tfpipe.spec.keras import catalog
from tfpipe.spec.parser.imports import parse_import
from tfpipe.spec.parser.lora import parse_lora
from tfpipe.spec.parser.objects import (
    as_mapping,
    find_class,
    make_config,
    parse_config,
    repair_arguments,
)
from tfpipe.spec.parser.paths import absolute, report_absent
from tfpipe.spec.parser.values import Fields, constant, expression
from tfpipe.spec.schema.keys import Keys
from tfpipe.spec.types.imports import IMPORT, OWN_TYPES, ImportDecl
from tfpipe.spec.yaml.tree import Broken, Leaf, Map, Tree

# The key that tells each form without a `type`, and the stem of its automatic names.
_STEMS = {"layers": "chain", "nodes": "scope", "reuse": "reuse", "expression": "expression"}


class NodeParser:
    def __init__(self, dtype: str, problems: Problems) -> None:
        self.valid = True  # False once a name is lost, so that no use of it is reported too
        self._dtype = dtype
        self._problems = problems

    def named(self, fields: Fields, key: str) -> Iterator[tuple[str, Position, Tree]]:
        """The entries of a section, without those whose names the schema refused."""
        for name, at, tree in fields.entries(key):
            if isinstance(tree, Broken) and not schema.rule("nodeName").fits(Leaf(name, at)):
                self.valid = False
            else:
                yield name, at, tree

    def nodes(self, fields: Fields) -> dict[str, spec.Decl]:
        return {name: self._node(name, at, tree) for name, at, tree in self.named(fields, "nodes")}

    def _node(self, name: str, at: Position, tree: Tree) -> spec.Decl:
        if isinstance(tree, Broken):
            return spec.InvalidDecl(at=at)
        if not isinstance(tree, Map):
            return spec.ExpressionDecl(expression=expression(tree, self._problems), at=at)
        decl, fields = self._declaration(at, tree)
        if "name" in tree.entries and not fields.is_broken("name"):
            message = (
                f"only an entry of a chain takes `name`: this node's name is its key, {name!r}"
            )
            self._problems.error(tree.key_at["name"], message, "Remove `name`.")
        # An unknown key may have been meant for `in`.
        unknown_keys = tree.entries.keys() - schema.rule("layer").properties.keys()
        if _waits_for_input(decl) and not any(map(fields.is_broken, unknown_keys)):
            self._problems.error(
                at, f"{name!r} needs `in`", "Say what it is called on: `in: NODE`."
            )
        return decl

    def _declaration(self, at: Position, tree: Map) -> tuple[spec.Decl, Fields]:
        """Also gives the fields, in which a layer's misspelt keys are corrected only now."""
        fields = Fields(tree, self._problems)
        if fields.get("type") == "Variable":
            return self._variable(at, fields), fields
        if fields.get("type") == IMPORT:
            common = {**_common(at, fields), "lora": parse_lora(fields)}
            return parse_import(fields, **common, wiring=_wiring(fields)), fields
        if "type" in fields:
            return self._call(at, fields)
        common, wiring = _common(at, fields), _wiring(fields)
        if fields.items("layers"):
            return self._chain(fields, common, wiring), fields
        if fields.section("nodes"):
            # An unknown key may have been meant for `output`.
            unknown = any(map(fields.is_broken, tree.entries))
            output = fields.expression("output") or (Invalid(at=at) if unknown else None)
            nodes, lora = self.nodes(fields), parse_lora(fields)
            return spec.ScopeDecl(**common, nodes=nodes, output=output, lora=lora), fields
        if target := fields.located("reuse"):
            return spec.ReuseDecl(**common, target=target, wiring=wiring), fields
        if value := fields.expression("expression"):
            return spec.ExpressionDecl(**common, expression=value), fields
        return spec.InvalidDecl(at=at), fields

    def _call(self, at: Position, fields: Fields) -> tuple[spec.Decl, Fields]:
        problems, rule = self._problems, schema.rule("layer")
        if signature := catalog.plugin_function(fields.get("type")):
            return self._plugin_model(at, fields, signature)
        found = find_class(fields.tree, ("layer", "metric"), problems, others=OWN_TYPES)
        if found is None:
            _wiring(fields)  # for the mistakes in it
            return spec.InvalidDecl(at=at), fields
        kind, name = found
        own_keys = [*rule.properties, *(["vectors"] if name == "Embedding" else [])]
        tree = repair_arguments(fields.tree, kind, name, own_keys, problems)
        if tree.entries.keys() != fields.tree.entries.keys():
            rechecked = schema.check(tree, rule, name, at, problems)
            tree = rechecked if isinstance(rechecked, Map) else tree
        fields = Fields(tree, problems)
        config = make_config(tree, name, own_keys, problems)
        given = {**_common(at, fields), "config": config, "wiring": _wiring(fields)}
        if kind != "layer":
            return spec.MetricDecl(**given), fields
        vectors = _vectors(fields) if name == "Embedding" else None
        return spec.LayerDecl(**given, vectors=vectors), fields

    def _plugin_model(
        self, at: Position, fields: Fields, signature: catalog.Signature
    ) -> tuple[spec.Decl, Fields]:
        """A plugin's function, whose model is opened as an import is."""
        written, own_keys = fields.tree.entries["type"], schema.rule("layer").properties
        name = fields.get("type")
        known = [*signature.parameters, *own_keys, *(fields.tree.entries if signature.open else ())]
        needed = [[key] for key in signature.required]
        keys = Keys(owner=name, known=dict.fromkeys(known), needed=needed, noun="argument")
        fields = Fields(keys.repair(fields.tree, written.at, self._problems), self._problems)
        given = {k: constant(v) for k, v in fields.tree.entries.items() if k not in own_keys}
        function = spec.Located(name, at=written.at)
        common = _common(at, fields)
        decl = ImportDecl(**common, wiring=_wiring(fields), function=function, arguments=given)
        return decl, fields

    def _variable(self, at: Position, fields: Fields) -> spec.Decl:
        written = fields.raw("initializer")
        initializer = parse_config(written, ("initializer",), self._problems) if written else None
        value, bounds = fields.expression("value"), _bounds(fields)
        if not (value or initializer) or fields.is_broken("dtype"):
            return spec.InvalidDecl(at=at)
        dtype, trainable = fields.get("dtype", self._dtype), fields.located("trainable")
        if trainable and trainable.value and "float" not in dtype:
            message = f"a variable of {dtype} has no gradient, so it cannot be trained"
            hint = "Give it a float `dtype`, or remove `trainable` and set it with `updates`."
            self._problems.error(trainable.at, message, hint)
        return spec.VariableDecl(
            **_common(at, fields),
            **fields.given("trainable"),
            value=value,
            initializer=initializer,
            shape=fields.get("shape"),
            dtype=dtype,
            bounds=bounds,
        )

    def _chain(self, fields: Fields, common: dict[str, Any], wiring: spec.Wiring) -> spec.Decl:
        layers: dict[str, spec.Decl] = {}
        counts: Counter[str] = Counter()
        for index, item in enumerate(fields.items("layers")):
            name, decl = self._entry(item, counts)
            if name in layers:
                message = f"the chain already has an entry named {name!r}"
                self._problems.error(decl.at, message, "Give one of the two another `name`.")
            # No expression can spell the stand-in for a name that is lost or taken.
            layers[name if name and name not in layers else f"#{index + 1}"] = decl

        first = next(iter(layers.values()))
        if wiring and not isinstance(first, spec.InvalidDecl) and not _waits_for_input(first):
            message = "the chain's first entry does not read this `in`"
            self._problems.warn(fields.tree.key_at["in"], message, "Remove it.")
        return spec.ChainDecl(**common, wiring=wiring, layers=layers, lora=parse_lora(fields))

    def _entry(self, item: Tree, counts: Counter[str]) -> tuple[str | None, spec.Decl]:
        if isinstance(item, Leaf):
            item = schema.check(as_mapping(item), schema.rule("node"), "", item.at, self._problems)
        if not isinstance(item, Map):
            self.valid = False
            return None, spec.InvalidDecl(at=item.at)
        decl, fields = self._declaration(item.at, item)
        # Named entries count too, so that naming one renames no other.
        counts[stem := _stem(decl, fields)] += 1
        if name := fields.located("name"):
            return name.value, replace(decl, at=name.at)
        if "name" in fields or not stem:
            self.valid = False
            return None, decl
        return f"{stem}_{counts[stem]}", decl


def _stem(decl: spec.Decl, fields: Fields) -> str:
    if isinstance(decl, spec.LayerDecl | spec.MetricDecl):
        return decl.config.type.lower()
    if isinstance(decl, ImportDecl) and decl.function:
        return decl.function.value.lower()
    if written := fields.get("type"):
        return "".join(nearest(written, [*catalog.classes("layer"), *OWN_TYPES])).lower()
    return next((stem for key, stem in _STEMS.items() if key in fields), "")


def _common(at: Position, fields: Fields) -> dict[str, Any]:
    return {"at": at, **fields.given("training", "seed")}


def _wiring(fields: Fields) -> spec.Wiring:
    if fields.section("in"):
        return {key: _argument(tree, fields.problems) for key, _, tree in fields.entries("in")}
    return fields.expression("in")


def _argument(tree: Tree, problems: Problems) -> Expression:
    if not isinstance(tree, Map):
        return expression(tree, problems)
    keys = tuple(sorted(tree.entries))
    return Dictionary(tuple(_argument(tree.entries[k], problems) for k in keys), keys, at=tree.at)


def _vectors(fields: Fields) -> spec.Located[Path] | None:
    if (tree := fields.raw("vectors")) is None or (isinstance(tree, Leaf) and tree.value is None):
        return None
    rule = schema.rule("embedding").properties["vectors"]
    checked = schema.check(tree, rule, "`vectors`", tree.at, fields.problems)
    if not isinstance(checked, Leaf):
        return None
    written = spec.Located(str(checked.value), at=tree.at)
    with suppress(OSError, ValueError):
        if (path := absolute(written)).is_file():
            return spec.Located(path, at=tree.at)
    report_absent(written, fields.problems)
    return None


def _waits_for_input(decl: spec.Decl) -> bool:
    if isinstance(decl, spec.ChainDecl):
        return decl.wiring is None and _waits_for_input(next(iter(decl.layers.values())))
    called = spec.LayerDecl | spec.MetricDecl | spec.ReuseDecl | ImportDecl
    return isinstance(decl, called) and decl.wiring is None


def _bounds(fields: Fields) -> spec.Located[tuple[float, float]] | None:
    if (written := fields.located("bounds")) is None:
        return None
    low, high = written.value
    low, high = -math.inf if low is None else float(low), math.inf if high is None else float(high)
    if not low < high:
        message = f"the low bound, {low:g}, must be below the high one, {high:g}"
        fields.problems.error(written.at, message, "Write [low, high], with null for an open end.")
        return None
    return spec.Located((low, high), at=written.at)
