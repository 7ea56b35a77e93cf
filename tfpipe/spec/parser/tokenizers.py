"""A tokenizer comes from the same revision as the model of its name."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tfpipe.errors import Problems
from tfpipe.spec.hub import Preset
from tfpipe.spec.types import Binding, ChainDecl, DataSource, Decl, GraphSpec, ScopeDecl
from tfpipe.spec.types.imports import ImportDecl


def with_revisions(
    data: Mapping[str, DataSource], graph: GraphSpec, problems: Problems
) -> dict[str, DataSource]:
    models = list(_presets(graph.nodes))

    def pinned(binding: Binding) -> Binding:
        if not (tokenizer := binding.tokenizer):
            return binding
        revisions = {model.revision for model in models if model.source == tokenizer.source}
        if len(revisions) > 1:
            message = f"{tokenizer} is imported at several revisions, and its tokenizer needs one"
            problems.error(tokenizer.at, message, "Name a folder that holds its tokenizer.json.")
        return replace(binding, tokenizer=replace(tokenizer, revision=next(iter(revisions), None)))

    return {
        name: replace(source, inputs={key: pinned(each) for key, each in source.inputs.items()})
        for name, source in data.items()
    }


def _presets(decls: Mapping[str, Decl]) -> Iterator[Preset]:
    for decl in decls.values():
        if isinstance(decl, ImportDecl) and decl.preset:
            yield decl.preset
        elif isinstance(decl, ScopeDecl):
            yield from _presets(decl.nodes)
        elif isinstance(decl, ChainDecl):
            yield from _presets(decl.layers)
