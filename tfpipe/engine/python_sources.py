"""Calls the functions of the sources that say `python`, each once for a plan."""

from __future__ import annotations

from contextlib import chdir
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from tfpipe.backend.runtime.startup import start
from tfpipe.data.fingerprint import sources_read
from tfpipe.errors import input_error
from tfpipe.graph import Plan
from tfpipe.spec.types import DataSource, InputDecl

if TYPE_CHECKING:
    from tfpipe.data.readers.python import SavedRows

# The trials of a sweep mostly get the same rows, and then share one file.
_SAVED: WeakValueDictionary[tuple[str, Path], SavedRows] = WeakValueDictionary()


def call_sources(plan: Plan, *, for_hashing: bool = False) -> None:
    """With `for_hashing`, only those whose rows decide what is reused."""
    for source in (plan.spec.data[name] for name in sorted(sources_read(plan))):
        call = source.python
        if call and not call.result.rows and not (for_hashing and call.depends_on is not None):
            start(plan.spec)
            rows = _call(source, plan)
            call.result.rows = _SAVED.setdefault((rows.sha256, rows.folder), rows)


def _call(source: DataSource, plan: Plan) -> SavedRows:
    import tensorflow as tf  # which `start` has to import first

    from tfpipe.backend.distribute.strategy import strategy_of
    from tfpipe.backend.runtime.failures import errors_at
    from tfpipe.backend.runtime.plugins import imported, offered
    from tfpipe.backend.runtime.rng import seed_source
    from tfpipe.backend.runtime.session import session
    from tfpipe.data.readers.python import save_rows
    from tfpipe.data.readers.python.batches import to_batches

    spec, call = plan.spec, source.python
    assert call
    plugin = spec.plugin_of(call.function)
    folder = plugin.path.parent if plugin.path and not plugin.installed_as else Path.cwd()
    strategy_of(spec.runtime)  # the devices are fixed by the first computation
    with (
        session(spec),
        chdir(folder),
        imported(spec.plugins),
        errors_at(call.at, f"{call} failed"),
    ):
        # Another `seed.value` must not move rows from one part to another.
        seed_source(spec.seed.split if source.split else spec.seed.value, source.name)
        result = offered()[call.function](**call.keywords())
        if isinstance(result, tf.data.Dataset):
            if result.cardinality() == tf.data.INFINITE_CARDINALITY:
                hint = "Remove `repeat()`: a train stage repeats the rows by itself."
                raise input_error(call.at, f"{call} returns a dataset that never ends", hint)
            options = tf.data.Options()
            options.deterministic = spec.seed.deterministic or None
            result = result.with_options(options)
        inputs = {n: decl for n, decl in spec.graph.inputs.items() if isinstance(decl, InputDecl)}
        return save_rows(to_batches(result, source, inputs), source, folder)
