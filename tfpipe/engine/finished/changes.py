"""Compares the files that a finished run still reads with the hashes in its record."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

from tfpipe.errors import Diagnostic, InputError, input_error
from tfpipe.graph import Plan
from tfpipe.graph.nodes import ImportNode
from tfpipe.runs.cache.input_hashes import InputHashes
from tfpipe.runs.provenance import import_hashes, plugin_hashes
from tfpipe.runs.reader import StoredRun
from tfpipe.spec.hub import Preset


def check_models(run: StoredRun, plan: Plan) -> None:
    """The run holds their weights, but not their layers, constants or preprocessing."""
    recorded = run.record.get("inputs", {}).get("imports", {})
    for name, content in import_hashes(plan, InputHashes()):
        if recorded.get(name, content) != content:
            raise _changed(f"the model that {name!r} imports")
    imports = (node for node in plan.graph.named.values() if isinstance(node, ImportNode))
    check_presets(run, (node.decl.preset for node in imports))


def check_presets(run: StoredRun, presets: Iterable[Preset | None]) -> None:
    recorded = run.record.get("inputs", {}).get("presets", ())
    for preset in dict.fromkeys(filter(None, presets)):
        if isinstance(preset.source, Path) and preset.source.parent.resolve() == run.path.resolve():
            continue  # an export's own tokenizer
        known = [
            e["files"] for e in recorded if (e["name"], e["part"]) == (str(preset), preset.part)
        ]
        if known and InputHashes().of_preset(preset)["files"] not in known:
            raise _changed(f"the {preset.part} {preset}")


def plugin_warnings(run: StoredRun, plan: Plan) -> Iterator[Diagnostic]:
    """Code is edited for many reasons, so a change is no error."""
    recorded = run.record.get("inputs", {}).get("plugins", {})
    plugins = (plugin for plugin in plan.spec.plugins if plugin.symbols)
    in_graph = {plugin.installed_as or plugin.path.name for plugin in plugins if plugin.path}
    for name, content in plugin_hashes(plan, InputHashes()).items():
        if name in in_graph and recorded.get(name, content) != content:
            message = f"the plugin {name}, or a file that it reads, has changed since the run"
            hint = "The results come from it as it is now, and may not be the run's."
            yield Diagnostic(None, message, hint, "warning")


def _changed(what: str) -> InputError:
    hint = "Put it back as it was, or run the spec again."
    return input_error(None, f"{what} has changed since the run", hint)
