"""Imports a spec's plugins: the only place where a user's Python is run."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import MappingProxyType, ModuleType
from typing import Any

from tfpipe.backend.runtime.failures import errors_at
from tfpipe.errors import Diagnostic, listing
from tfpipe.spec.plugins import known
from tfpipe.spec.plugins.modules import import_root, is_users_own
from tfpipe.spec.types import Plugin

_OFFERED: ContextVar[Mapping[str, Any]] = ContextVar("offered", default=MappingProxyType({}))


def offered() -> Mapping[str, Any]:
    """The classes and functions of the plugins that are imported now, by name."""
    return _OFFERED.get()


@contextmanager
def imported(plugins: Sequence[Plugin]) -> Iterator[list[Diagnostic]]:
    """After the block, the user's modules are forgotten, so the next run reads them anew.

    Yields warnings of those that no stage's key covers.
    """
    with ExitStack() as undo:
        covered = {source.resolve() for plugin in plugins for source in plugin.sources}
        covered |= {folder / "__init__.py" for source in covered for folder in source.parents}
        own = {file for file in covered if is_users_own(file)}
        own.update(file.resolve() for p in plugins if not p.installed_as for file in p.sources)
        undo.callback(_forget, set(sys.modules), own)
        warnings = []
        found: dict[str, Any] = {}
        for plugin in plugins:
            before = set(sys.modules)
            with errors_at(plugin.at, "the plugin cannot be imported"):
                module = _import(plugin, undo)
                found |= {symbol.name: getattr(module, symbol.name) for symbol in plugin.symbols}
            files = _files_since(before).values()
            if missed := {file for file in files if is_users_own(file)} - covered:
                own |= missed
                warnings.append(_not_covered(plugin, missed))
        undo.callback(_OFFERED.reset, _OFFERED.set(found))
        undo.enter_context(known(plugins))
        yield warnings


def _not_covered(plugin: Plugin, files: set[Path]) -> Diagnostic:
    return Diagnostic(
        plugin.at,
        f"the plugin imports {listing(sorted(file.name for file in files))} in a way that its "
        "source does not show, so stages are reused even after an edit there",
        "Use an `import` statement, or run with `--fresh` after an edit.",
        "warning",
    )


def _import(plugin: Plugin, undo: ExitStack) -> ModuleType:
    # Cached bytecode is judged by size and whole seconds, so it can miss a quick edit.
    undo.callback(setattr, sys, "dont_write_bytecode", sys.dont_write_bytecode)
    sys.dont_write_bytecode = True
    importlib.invalidate_caches()
    if plugin.installed_as:
        return importlib.import_module(plugin.installed_as)
    assert plugin.path is not None
    root = import_root(plugin.path)
    sys.path.append(str(root))  # last, so that a file called random.py hides nothing
    undo.callback(sys.path.remove, str(root))
    if root != plugin.path.parent:
        name = ".".join(plugin.path.relative_to(root).with_suffix("").parts)
        return importlib.import_module(name.removesuffix(".__init__"))
    return _import_file(plugin.path)


def _import_file(path: Path) -> ModuleType:
    name = path.stem if path.stem not in sys.modules else f"tfpipe_plugin_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    if not (spec and spec.loader):
        raise ImportError(f"{path.name} is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _files_since(before: set[str]) -> dict[str, Path]:
    """The Python files of the modules that were imported since, by name."""
    modules = ((name, sys.modules[name]) for name in sys.modules.keys() - before)
    files = {name: str(getattr(module, "__dict__", {}).get("__file__")) for name, module in modules}
    return {name: Path(file).resolve() for name, file in files.items() if file.endswith(".py")}


def _forget(before: set[str], files: set[Path]) -> None:
    if not files:
        return
    imported = _files_since(before)
    for name in [name for name, file in imported.items() if file in files]:
        del sys.modules[name]
        # A folder with no `__init__.py` has no file, but holds on to its modules.
        while (name := name.rpartition(".")[0]) and name not in before and name not in imported:
            sys.modules.pop(name, None)
