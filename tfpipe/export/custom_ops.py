"""Finds the ops that plain TensorFlow lacks, which the proof runs only because they are loaded."""

from __future__ import annotations

import sys
from collections import defaultdict
from dataclasses import dataclass
from importlib.metadata import packages_distributions
from types import ModuleType

import tensorflow as tf

from tfpipe.backend.compat import graph_defs
from tfpipe.backend.graphdef import graphs
from tfpipe.backend.graphdef.model import Model
from tfpipe.errors import listing


@dataclass(frozen=True)
class OpLibrary:
    module: str | None  # whose import registers the ops; None if no module holds their library
    package: str | None  # as pip names it
    ops: list[str]

    def requirement(self) -> str:
        needs = f"plain TensorFlow cannot load the model, which holds {listing(self.ops, 5)}"
        if not self.module:
            return f"{needs}: call tf.load_op_library on the library that defines them first"
        install = f"install {self.package} and " if self.package else ""
        return f"{needs}: {install}import {self.module} first"


def libraries_of(model: Model) -> list[OpLibrary]:
    used = {node.op for node in graphs.all_nodes(model.graph)}
    unknown = used - graphs.functions(model.graph).keys() - set(dir(tf.raw_ops))
    modules = {n: m for n, m in sorted(sys.modules.items()) if isinstance(m, ModuleType)}
    generated = [module for module in modules.values() if graph_defs.is_op_wrapper(vars(module))]
    by_module = defaultdict(list)
    for op in sorted(unknown):
        function = op.replace(">", "_")  # as in TFText>FastWordpieceTokenizeWithOffsets
        wrappers = [module for module in generated if function in vars(module)]
        if wrappers:  # an op with none is one of TensorFlow's own that it does not publish
            by_module[_importer(wrappers, modules)].append(op)
    return [OpLibrary(module, _package(module), ops) for module, ops in by_module.items()]


def _importer(wrappers: list[ModuleType], modules: dict[str, ModuleType]) -> str | None:
    """`tf.load_op_library` makes a module with no file, so look for one that holds it."""
    loaded = [wrapper for wrapper in wrappers if "__file__" not in vars(wrapper)]
    wanted = set(map(id, loaded or wrappers))
    for name, module in modules.items():
        held = (module, *vars(module).values())
        if "__file__" in vars(module) and not wanted.isdisjoint(map(id, held)):
            root = name.partition(".")[0]
            return name if root == "tensorflow" else root
    return None


def _package(module: str | None) -> str | None:
    return min(packages_distributions().get(module, ()), default=None) if module else None
