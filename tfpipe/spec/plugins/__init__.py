"""The `plugins` key. Plugins are read here, and imported only when the graph is built."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import get_args

from tfpipe.errors import Position, Problems, input_error
from tfpipe.spec.dependencies import dependencies
from tfpipe.spec.keras import catalog
from tfpipe.spec.keras.catalog import Kind, PluginSymbol
from tfpipe.spec.plugins.modules import Module, find_module, import_root
from tfpipe.spec.plugins.symbols import symbols_of
from tfpipe.spec.types import Plugin
from tfpipe.spec.types.imports import OWN_TYPES
from tfpipe.spec.yaml.tree import Leaf, Map, Seq

MOST_SOURCES = 1000


def read_plugins(spec: Map, problems: Problems) -> tuple[Plugin, ...]:
    """One that cannot be read has no `path`, and unknown names are then not reported."""
    if (listed := spec.entries.get("plugins")) is None:
        return ()
    plugins: list[Plugin] = []
    for item in listed.items if isinstance(listed, Seq) else [listed]:
        plugin = Plugin(at=item.at)
        keys = item.entries if isinstance(item, Map) else {"path": item}
        files, path = dependencies(keys.get("depends_on"), problems), keys.get("path")
        if isinstance(path, Leaf) and isinstance(path.value, str) and isinstance(listed, Seq):
            with problems.catching():
                plugin = replace(_read(path.value, path.at), depends_on=files)
        if same := [index for index, other in enumerate(plugins) if other.path == plugin.path]:
            first = plugins[same[0]]
            plugins[same[0]] = replace(first, depends_on=(*first.depends_on, *files))
        else:
            plugins.append(
                replace(plugin, symbols=tuple(_without_clashes(plugin, plugins, problems)))
            )
    return tuple(plugins)


def known(plugins: Sequence[Plugin]) -> AbstractContextManager[None]:
    """Within the block, the catalog holds the plugins' symbols."""
    symbols = (symbol for plugin in plugins for symbol in plugin.symbols)
    return catalog.extended_by(symbols, complete=all(plugin.path for plugin in plugins))


def _local_file(written: str, folder: Path) -> Path | None:
    """The file that an entry names, unless it names an installed module."""
    if written.endswith(".py") or "/" in written:
        return folder / written
    found = find_module(written, folder)
    return found if found and import_root(found.resolve()) == folder.resolve() else None


def _read(written: str, at: Position) -> Plugin:
    try:
        local = _local_file(written, at.source.folder)
        path = local or find_module(written, at.source.folder)
        if not (path and path.is_file()):
            hint = "Give a .py file relative to this spec, or the name of an installed module."
            raise input_error(at, f"there is no plugin {written!r}", hint)
        module = Module(path.resolve())
        symbols = tuple(symbols_of(module))
        sources = _sources(module)
    except SyntaxError as error:
        message = f"the plugin has a mistake on its line {error.lineno}: {error.msg}"
        raise input_error(at, message, f"Correct {written}.") from None
    except (OSError, ValueError, RecursionError, MemoryError) as error:
        raise input_error(at, f"the plugin cannot be read: {error}") from None
    if not symbols:
        hint = "Define a function or a Keras class in it, or list imported ones in `__all__`."
        raise input_error(at, f"the plugin {written!r} offers nothing", hint)
    return Plugin(
        path=module.path,
        installed_as=None if local else written,
        sources=sources,
        symbols=symbols,
        at=at,
    )


def _sources(module: Module) -> tuple[Path, ...]:
    found, roots = [module.path], module.search_path
    for path in found:
        with suppress(SyntaxError, ValueError, OSError):  # importing it will say what is wrong
            helper = Module(path, roots)
            new = sorted(set(helper.neighbours()).difference(found))
            found += new[: MOST_SOURCES - len(found)]
            roots = helper.search_path
    return tuple(found)


def _without_clashes(
    plugin: Plugin, earlier: list[Plugin], problems: Problems
) -> Iterator[PluginSymbol]:
    builtin = {*OWN_TYPES, *catalog.functions()}
    builtin.update(name for kind in get_args(Kind) for name in catalog.classes(kind))
    owners = dict.fromkeys(builtin, "Keras or tfpipe")
    owners |= {s.name: other.path.name for other in earlier if other.path for s in other.symbols}
    for symbol in plugin.symbols:
        if symbol.name in owners and symbol.is_loss:
            continue  # the plugin's own functions may still use it
        if symbol.name in owners:
            problems.error(
                plugin.at,
                f"the plugin defines {symbol.name!r}, and so does {owners[symbol.name]}",
                "Rename it. If specs are not to use it, start its name with `_`.",
            )
        else:
            yield symbol
