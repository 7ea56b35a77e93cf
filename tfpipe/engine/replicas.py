"""The number of replicas changes a result, so it is put into the plan, and thus into every key."""

from __future__ import annotations

from dataclasses import replace

from tfpipe.backend.runtime.startup import import_tensorflow
from tfpipe.graph import Plan
from tfpipe.spec.types import Located


def with_local_replicas(plan: Plan) -> Plan:
    """Counts this machine's devices, if the spec leaves that open. Only then is TensorFlow used."""
    runtime = plan.spec.runtime
    if runtime.replicas or not (runtime.distribute and runtime.distribute.value == "mirrored"):
        return plan
    import_tensorflow()
    from tfpipe.backend.distribute import strategy

    return with_replicas(plan, strategy.device_count())


def with_replicas(plan: Plan, count: int) -> Plan:
    runtime = plan.spec.runtime
    assert runtime.distribute
    counted = replace(runtime, replicas=Located(count, at=runtime.distribute.at))
    spec = replace(plan.spec, runtime=counted)
    return replace(plan, loaded=replace(plan.loaded, spec=spec))
