"""Opens each `Import` node, so that the rest of tfpipe sees an ordinary scope of layers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from glob import escape
from pathlib import Path

from tfpipe.backend.compat import keras_layers
from tfpipe.backend.pretrained.imports.graphs import import_graph
from tfpipe.backend.pretrained.imports.keras_models import build_model, load_application, load_file
from tfpipe.backend.pretrained.imports.unfolding import Unfolder
from tfpipe.backend.pretrained.presets import load_preset, with_main_output
from tfpipe.backend.runtime.memory import check_files_fit
from tfpipe.backend.runtime.rng import seed_globals
from tfpipe.errors import Problems
from tfpipe.graph import Plan
from tfpipe.graph.nodes import ImportedNodes, ImportNode
from tfpipe.graph.plan import with_imports
from tfpipe.spec.model_files import is_keras
from tfpipe.spec.paths import files_in


@contextmanager
def expanded(plan: Plan) -> Iterator[Plan]:
    """The plan with its imports open. Plugins must be imported already."""
    problems, opened = Problems(), {}
    for node in plan.graph.nodes.values():
        if isinstance(node, ImportNode) and not node.copy_of:
            with problems.catching():
                opened[node.name] = _open(node, plan, problems)
    problems.raise_errors()
    whole = with_imports(plan, opened) if opened else plan
    yield replace(whole, warnings=(*whole.warnings, *problems.diagnostics))


def _open(node: ImportNode, plan: Plan, problems: Problems) -> ImportedNodes:
    decl = node.decl
    if decl.path:
        check_files_fit(decl.path.value.name, _files_of(decl.path.value), decl.path.at)
    if decl.application:
        model, initializers = load_application(decl.application, decl.arguments)
    elif decl.function:
        # Through the global generators, so that weights which the function sets itself are kept.
        seed_globals(plan.graph.seed_of(node.name, plan.spec.seed.value), "model", node.name)
        model, initializers = build_model(decl.function, decl.arguments), {}
    elif decl.preset:
        model, initializers = load_preset(decl.preset), {}
    elif decl.path and is_keras(decl.path.value):
        model, initializers = load_file(decl.path), {}
    else:
        return import_graph(node, problems)
    nodes = Unfolder(node.at, initializers).keras_model(model, node.name)
    if decl.preset:
        nodes = with_main_output(nodes, model, node.name)
    if decl.trainable is not False:
        return nodes
    for layer in keras_layers.all_layers(model):
        layer.trainable = False
    return replace(
        nodes,
        others=tuple(replace(each, training=False) for each in nodes.others),
        entry=replace(nodes.entry, training=False),
    )


def _files_of(path: Path) -> list[Path]:
    """Of a folder, a file, or the prefix of a checkpoint."""
    if path.is_dir():
        return [file for file in files_in(path) if file.is_file()]
    return [path] if path.is_file() else [*path.parent.glob(f"{escape(path.name)}.data-*")]
