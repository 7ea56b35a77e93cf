"""Opens each `Import` node, so that the rest of tfpipe sees an ordinary scope of layers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tfpipe.backend.pretrained.imports.keras_models import load_application, load_file
from tfpipe.backend.pretrained.imports.saved_models import load_signature
from tfpipe.backend.pretrained.imports.unfolding import Unfolder
from tfpipe.errors import Problems
from tfpipe.graph import Plan
from tfpipe.graph.nodes import ImportedNodes, ImportNode
from tfpipe.graph.plan import with_imports


@contextmanager
def expanded(plan: Plan) -> Iterator[Plan]:
    """The plan with its imports open. Plugins must be imported already."""
    problems, opened = Problems(), {}
    for node in plan.graph.nodes.values():
        if isinstance(node, ImportNode) and not node.copy_of:
            with problems.catching():
                opened[node.name] = _open(node)
    problems.raise_errors()
    yield with_imports(plan, opened) if opened else plan


def _open(node: ImportNode) -> ImportedNodes:
    decl = node.decl
    if decl.application:
        model, initializers = load_application(decl.application, decl.arguments)
        return Unfolder(node.at, initializers).keras_model(model, node.name)
    assert decl.path is not None
    unfolder = Unfolder(node.at, {})
    if decl.path.value.is_dir():
        return unfolder.signature(load_signature(decl.path, decl.signature), node.name)
    return unfolder.keras_model(load_file(decl.path), node.name)
