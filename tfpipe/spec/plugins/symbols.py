"""A plugin's public classes and functions, with their signatures, read from its source."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import get_args

from tfpipe.spec.keras import catalog
from tfpipe.spec.keras.catalog import Kind, PluginSymbol, Signature
from tfpipe.spec.plugins.modules import Module

_ANYTHING = Signature((), None, (), open=True)
_ROOTS: dict[str, Kind] = {
    "Layer": "layer",
    "Model": "layer",
    "Sequential": "layer",
    "Wrapper": "layer",
    "Metric": "metric",
    "MeanMetricWrapper": "metric",
    "Optimizer": "optimizer",
    "LearningRateSchedule": "schedule",
    "Initializer": "initializer",
    "Regularizer": "regularizer",
    "Constraint": "constraint",
}
_LOSS = "Loss"
_LOSS_CALL = Signature(("y_true", "y_pred"), 1, ("y_true",), open=False)
_DEEPEST_BASE = 10


def symbols_of(module: Module) -> Iterator[PluginSymbol]:
    for name in module.public:
        home, definition = module.lookup(name) or (module, None)
        if not isinstance(definition, ast.ClassDef):
            signature = _signature(definition.args) if definition else _ANYTHING
            yield PluginSymbol(name, "function", signature)
        elif ancestry := _ancestry(home, definition, _DEEPEST_BASE):
            yield _class_symbol(name, *ancestry)


def _class_symbol(name: str, kind: Kind, base: str, classes: list[ast.ClassDef]) -> PluginSymbol:
    """`classes` runs from the class itself to its last base before Keras's `base`."""
    is_loss = base == _LOSS
    of_root = ("name", "dtype", "reduction") if is_loss else ("name", "dtype")
    inherited = catalog.classes(kind).get(base) or Signature(of_root, 0, (), open=False)
    for arguments in reversed(list(_methods(classes, "__init__"))):
        own = _signature(arguments, skip=("self",))
        passed_on = (p for p in inherited.parameters if own.open and p not in inherited.required)
        parameters = tuple(dict.fromkeys([*own.parameters, *passed_on]))
        inherited = Signature(parameters, own.positional, own.required, open=False)
    if is_loss:
        return PluginSymbol(name, kind, inherited, _LOSS_CALL, is_loss=True)
    call = next(_methods(classes, "call"), None)
    return PluginSymbol(
        name, kind, inherited, _signature(call, ("self", "training")) if call else _ANYTHING
    )


def _ancestry(
    module: Module, definition: ast.ClassDef, depth: int
) -> tuple[Kind, str, list[ast.ClassDef]] | None:
    for base in map(ast.unparse, definition.bases if depth else ()):
        home, parent = module.lookup(base) or (module, None)
        if not isinstance(parent, ast.ClassDef):
            *path, name = module.spelled_out(base).split(".")
            if name == _LOSS or ("losses" in path and catalog.loss_of_class(name)):
                return "layer", _LOSS, [definition]
            # `Identity` is both a layer and an initializer, so its module has the first say.
            kinds = sorted(get_args(Kind), key=lambda kind: f"{kind}s" not in path)
            if kind := next((k for k in kinds if name in catalog.classes(k)), _ROOTS.get(name)):
                return kind, name, [definition]
        elif found := _ancestry(home, parent, depth - 1):
            return found[0], found[1], [definition, *found[2]]
    return None


def _methods(classes: list[ast.ClassDef], name: str) -> Iterator[ast.arguments]:
    members = (member for definition in classes for member in definition.body)
    return (m.args for m in members if isinstance(m, ast.FunctionDef) and m.name == name)


def _signature(arguments: ast.arguments, skip: tuple[str, ...] = ()) -> Signature:
    positional = [argument.arg for argument in (*arguments.posonlyargs, *arguments.args)]
    keywords = dict(zip((a.arg for a in arguments.kwonlyargs), arguments.kw_defaults, strict=True))
    required = positional[: len(positional) - len(arguments.defaults)]
    required += [name for name, default in keywords.items() if default is None]
    return Signature(
        tuple(name for name in (*positional, *keywords) if name not in skip),
        None if arguments.vararg else sum(name not in skip for name in positional),
        tuple(name for name in required if name not in skip),
        open=arguments.kwarg is not None,
    )
