"""The JSON Schema for editors, derived from the engine's and from the catalog.

The engine validates a spec once its templates are applied, whereas an editor sees the file as it is
written. So any value may be a `$param` here, and each definition has a `partial` variant for a spec
that needs other files: keys may be missing or `null`, and a class may be a plugin's.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias, get_args

from tfpipe.spec import schema
from tfpipe.spec.keras import catalog
from tfpipe.spec.keras.catalog import Kind

Schema: TypeAlias = dict[str, Any]

_PARTIAL = "partial."
_NEEDS_OTHER_FILES = ("extends", "plugins")
_KINDS: tuple[Kind, ...] = get_args(Kind)
_KIND_OF_KEY = {kind: kind for kind in _KINDS} | {"cell": "layer", "learning_rate": "schedule"}


def editor_schema() -> Schema:
    engine = dict(schema.document())
    header = {key: engine.pop(key) for key in ("$schema", "description")}
    definitions = {"spec": engine, **engine.pop("$defs")}
    whole, partial = _with_classes(definitions, closed=True), _with_classes(definitions, False)
    return {
        **header,
        "title": "tfpipe spec",
        "if": _has_any(_NEEDS_OTHER_FILES),
        "then": _ref(f"{_PARTIAL}spec"),
        "else": _ref("spec"),
        "$defs": {
            **{name: _widen(rule, "") for name, rule in whole.items()},
            **{_PARTIAL + name: _widen(rule, _PARTIAL) for name, rule in partial.items()},
            f"{_PARTIAL}node": _partial_node(partial["node"]),
            f"{_PARTIAL}stage": _partial_stage(partial["stage"]),
            **_catalog_definitions(definitions["layer"]["properties"]),
            "template": {"type": "string", "pattern": r"\$"},
            f"{_PARTIAL}template": {"type": ["string", "null"], "pattern": r"\$"},
        },
    }


def editor_schema_text() -> str:
    """One definition a line, which keeps a committed copy small and its diffs readable."""
    document = editor_schema()
    definitions = _lines(document.pop("$defs"))
    return f'{{\n{_lines(document)},\n"$defs": {{\n{definitions}\n}}\n}}\n'


def _lines(entries: Schema) -> str:
    return ",\n".join(
        f"{json.dumps(key)}: {json.dumps(value, separators=(',', ':'))}"
        for key, value in entries.items()
    )


def _ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def _has_any(keys: Iterable[str]) -> Schema:
    return {"anyOf": [{"required": [key]} for key in keys]}


# Templates


def _widen(rule: Schema, prefix: str) -> Schema:
    wide: Schema = {}
    for keyword, inner in rule.items():
        match keyword:
            case "$ref" if "/keras." not in inner:
                wide[keyword] = inner.replace("$defs/", f"$defs/{prefix}")
            case "properties":
                wide[keyword] = {key: _value(key, each, prefix) for key, each in inner.items()}
            case "items" | "additionalProperties" if isinstance(inner, dict):
                wide[keyword] = _value("", inner, prefix)
            case "then" | "else":
                wide[keyword] = _widen(inner, prefix)
            case "allOf":
                wide[keyword] = [_widen(each, prefix) for each in inner]
            case "required" | "anyOf" | "oneOf" if prefix:
                pass  # the engine's `anyOf` and `oneOf` only choose among required keys
            case _ if not keyword.startswith(("x-", "$comment")):
                wide[keyword] = inner
    return wide


def _value(key: str, rule: Schema, prefix: str) -> Schema:
    wide = _widen(rule, prefix)
    if key in _KIND_OF_KEY and rule.get("$ref") == "#/$defs/objectConfig":
        wide["$ref"] = _ref(f"keras.{_KIND_OF_KEY[key]}")["$ref"]
    notes: Schema = {note: wide.pop(note) for note in ("description", "default") if note in wide}
    return {**notes, "anyOf": [wide, _ref(f"{prefix}template")]}


def _partial_node(node: Schema) -> Schema:
    """With no key that tells its form, a mapping amends an inherited node of any form."""
    return {"type": "object", "if": {"anyOf": node["anyOf"]}, "then": _widen(node, _PARTIAL)}


def _partial_stage(stage: Schema) -> Schema:
    """With no `type`, a stage amends an inherited one, and so has the keys of some type."""
    wide = _widen(stage, _PARTIAL)
    types = [branch["then"] for branch in wide["allOf"] if "then" in branch]
    return {**wide, "if": {"not": {"required": ["type"]}}, "then": {"anyOf": types}}


# Keras's classes


def _with_classes(definitions: Mapping[str, Schema], closed: bool) -> dict[str, Schema]:
    layer = definitions["layer"]
    types = {"enum": [*_spellings("layer", "metric"), "Variable"]}
    named = {"allOf": [types]} if closed else {"examples": types["enum"]}
    properties = {**layer["properties"], "type": layer["properties"]["type"] | named}
    arguments = [_ref("keras.layer.arguments"), _ref("keras.metric.arguments")]
    return {**definitions, "layer": {**layer, "properties": properties, "allOf": arguments}}


def _spellings(*kinds: Kind) -> list[str]:
    names = (
        name for kind in kinds for name in (*catalog.classes(kind), *catalog.short_names(kind))
    )
    return list(dict.fromkeys(names))


def _catalog_definitions(node_keys: Schema) -> dict[str, Schema]:
    definitions: dict[str, Schema] = {"keras.activation": _config("layer", catalog.activations())}
    for kind in _KINDS:
        own_keys = list(node_keys) if kind in ("layer", "metric") else ["type"]
        names = catalog.classes(kind)
        definitions[f"keras.{kind}"] = _config(kind, names)
        definitions[f"keras.{kind}.arguments"] = {"allOf": [_when(kind, name) for name in names]}
        definitions |= {f"keras.{kind}.{name}": _class(kind, name, own_keys) for name in names}
    return definitions


def _config(kind: Kind, bare_names: Iterable[str]) -> Schema:
    """Names are offered and not enforced, since a plugin can add to them."""
    type = {"description": f"The {kind}'s class.", "examples": list(catalog.classes(kind))}
    return {
        "examples": list(bare_names),
        "properties": {"type": type},
        "allOf": [_ref(f"keras.{kind}.arguments")],
    }


def _when(kind: Kind, name: str) -> Schema:
    short = [short for short, full in catalog.short_names(kind).items() if full == name]
    spellings = [name, *(each for each in short if each != name)]
    is_named = {"type": "object", "required": ["type"], "properties": {"type": {"enum": spellings}}}
    return {"if": is_named, "then": _ref(f"keras.{kind}.{name}")}


def _class(kind: Kind, name: str, own_keys: list[str]) -> Schema:
    signature = catalog.classes(kind)[name]
    arguments = {
        key: _argument(key, f"{'Required by' if key in signature.required else 'For'} {name}.")
        for key in signature.parameters
        if (kind, key) != ("layer", "trainable")
    }
    # As a pattern, so that these keys keep the descriptions that they have on every node.
    return {
        "properties": {key: rule for key, rule in arguments.items() if key not in own_keys},
        "patternProperties": {f"^({'|'.join(own_keys)})$": {}},
        "additionalProperties": False,
    }


def _argument(key: str, description: str) -> Schema:
    last_word = key.rpartition("_")[2]
    kind = last_word if last_word == "activation" else _KIND_OF_KEY.get(key)
    kind = kind or _KIND_OF_KEY.get(last_word)
    return {"description": description, **(_ref(f"keras.{kind}") if kind else {})}
