"""A source's `python`, with its `arguments` and `depends_on`."""

from __future__ import annotations

from dataclasses import replace

from tfpipe.errors import suggest
from tfpipe.spec.dependencies import dependencies
from tfpipe.spec.keras import catalog
from tfpipe.spec.parser.values import Fields
from tfpipe.spec.schema.keys import Keys
from tfpipe.spec.types import PythonCall
from tfpipe.spec.yaml.tree import Map, plain


def parse_python(source: Fields) -> PythonCall | None:
    problems, function = source.problems, source.located("python")
    if function is None:
        for key in ("arguments", "depends_on") if "python" not in source else ():
            if key in source:
                problems.error(source.tree.key_at[key], f"`{key}` goes with `python`", "Remove it.")
        return None
    name, offered = function.value, catalog.plugin_functions()
    given = source.raw("arguments")
    arguments = given if isinstance(given, Map) else replace(source.tree, entries={})
    if name in offered and not source.is_broken("arguments"):
        signature = offered[name]
        known = (*signature.parameters, *(arguments.entries if signature.open else ()))
        needed = [[key] for key in signature.required]
        keys = Keys(owner=name, known=dict.fromkeys(known), needed=needed, noun="argument")
        arguments = keys.repair(arguments, function.at, problems)
    elif name not in offered and catalog.is_complete():
        hint = suggest(name, offered, "functions") or "List the file that defines it in `plugins`."
        file, colon, bare = name.rpartition(":")
        if colon and file.endswith(".py"):
            hint = f"List {file!r} in `plugins`, and write python: {bare}."
        problems.error(function.at, f"no plugin has a function {name!r}", hint)
    return PythonCall(
        function=name,
        arguments=plain(arguments),
        depends_on=dependencies(source.raw("depends_on"), problems)
        if "depends_on" in source
        else None,
        at=function.at,
    )
