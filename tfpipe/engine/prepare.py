"""The side of a run that needs TensorFlow, which is started only when there is work for it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from tfpipe import events
from tfpipe.backend.runtime.startup import import_tensorflow, start
from tfpipe.engine.python_sources import call_sources
from tfpipe.graph import Plan
from tfpipe.importing import hiding
from tfpipe.spec.types import Located

if TYPE_CHECKING:
    from tfpipe.data.load import PlanData
    from tfpipe.stages import Pipeline


def started(plan: Plan, listener: events.Listener) -> PlanData:
    """Reads the data, and starts TensorFlow on the plan's devices."""
    listener(events.Working("reading the data"))
    from tfpipe.data.load import read_data  # pyarrow, which a reused run does without

    call_sources(plan)
    # pyarrow imports pandas, only to test for its types.
    with hiding(() if plan.spec.plugins else ["pandas"]):
        data = read_data(plan)
    for note in data.notes:
        listener(events.Noted(note))
    listener(events.Working("starting TensorFlow"))
    start(plan.spec)
    # TensorFlow, which `start` has to import first.
    from tfpipe.backend.distribute.strategy import strategy_of
    from tfpipe.backend.runtime.devices import unused_gpu

    strategy_of(plan.spec.runtime)  # the devices are fixed by the first computation
    if unused := unused_gpu():
        listener(events.Noted(unused))
    return data


@contextmanager
def built(plan: Plan, listener: events.Listener) -> Iterator[Pipeline]:
    """Reads the data, starts TensorFlow, builds the graph and prepares every stage."""
    data = started(plan, listener)
    from tfpipe.stages import prepared

    listener(events.Working("building the graph"))
    with prepared(plan, data, listener) as pipeline:
        yield pipeline


def with_local_replicas(plan: Plan) -> Plan:
    """Counts this machine's devices, if the spec leaves that open. Only then is TensorFlow used."""
    runtime = plan.spec.runtime
    if runtime.replicas or not (runtime.distribute and runtime.distribute.value == "mirrored"):
        return plan
    import_tensorflow(plan.spec.plugins)
    from tfpipe.backend.distribute import strategy

    return with_replicas(plan, strategy.device_count())


def with_replicas(plan: Plan, count: int) -> Plan:
    """The count changes a result, so it is put into the plan, and thus into every key."""
    runtime = plan.spec.runtime
    assert runtime.distribute
    counted = replace(runtime, replicas=Located(count, at=runtime.distribute.at))
    spec = replace(plan.spec, runtime=counted)
    return replace(plan, loaded=replace(plan.loaded, spec=spec))
