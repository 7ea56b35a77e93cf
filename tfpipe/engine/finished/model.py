"""A run's graph with its stored weights, planned for one stage."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from tfpipe import events
from tfpipe.backend.runtime.startup import import_tensorflow, start
from tfpipe.data.load import PlanData
from tfpipe.data.new_rows import Batch, NewRows
from tfpipe.engine.finished.bindings import StoredBindings
from tfpipe.engine.finished.changes import check_models, check_presets, plugin_warnings
from tfpipe.errors import InputError, input_error
from tfpipe.graph import Plan
from tfpipe.graph.adapt import unguarded_inputs
from tfpipe.graph.class_order import stored_orders
from tfpipe.graph.nodes import InputNode
from tfpipe.graph.plan import plan_of
from tfpipe.graph.stages import StagePlan
from tfpipe.runs.artifacts.npz import read_arrays
from tfpipe.runs.reader import StoredRun
from tfpipe.spec import LoadedSpec
from tfpipe.spec.types import DataRef, DataSource, LoadStage, Located, Stage

if TYPE_CHECKING:
    from tfpipe.stages.context import Context

_NEW = "new data"  # no spec can give a source or a stage this name


@dataclass(frozen=True)
class RestoredModel:
    run: StoredRun
    plan: Plan
    stage: Stage
    weights: Path
    bindings: StoredBindings
    listener: events.Listener

    @classmethod
    def of(
        cls,
        run: StoredRun,
        loaded: LoadedSpec,
        stage: Stage,
        weights: Path,
        bindings: StoredBindings,
        listener: events.Listener,
    ) -> Self:
        """A load stage takes the place of training, and gives the layers their adapted state."""
        spec, at = loaded.spec, stage.at
        load = LoadStage(name=_NEW, file=Located(weights, at=at), at=at)
        reading = stage if stage.data else replace(stage, data=DataRef(source=_NEW, at=at))
        spec = replace(
            spec,
            stages=(load, reading),
            data={**spec.data, _NEW: DataSource(name=_NEW, at=at)},
            runtime=replace(spec.runtime, distribute=None, replicas=None),
        )
        try:
            plan = plan_of(replace(loaded, spec=spec))
        except InputError as error:
            if not error.diagnostics[-1].message.endswith("reads no input"):
                raise
            message = "these outputs read no input, so they are the same for any data"
            raise input_error(None, message, "Name other outputs.") from None
        check_models(run, plan)
        for warning in plugin_warnings(run, plan):
            listener(events.Noted(warning))
        return cls(run, plan, stage, weights, bindings, listener)

    @property
    def bound(self) -> StagePlan[Any]:
        return self.plan.stages[-1]

    def read(
        self, data: Any, keep: Sequence[str] = (), inputs: Sequence[str] | None = None
    ) -> Iterator[Batch]:
        """`data` is a path, a mapping of columns or a data frame. Warnings follow the last row."""
        graph, names = self.plan.graph, self.bound.inputs if inputs is None else inputs
        source = self.bindings.source_for(self.stage, names) or self.plan.spec.data[_NEW]
        resolved = self.bindings.resolved(source, names)
        check_presets(self.run, (binding.tokenizer for binding in resolved.inputs.values()))
        for warning in self.bindings.unread_globs(source, names):
            self.listener(events.Noted(warning))
        return NewRows(
            resolved,
            {n: node.decl for n in names if isinstance(node := graph.nodes[n], InputNode)},
            set(names) - unguarded_inputs(self.bound, graph),
            self.bindings.summaries(),
            lambda note: self.listener(events.Noted(note)),
            keep,
            self.bindings.other_columns(source, names),
            self.bindings.sample_rates(),
        ).batches(data)

    @contextmanager
    def built(self) -> Iterator[tuple[StagePlan[Any], Context]]:
        spec = self.plan.spec
        classes = {name: order.classes for name, order in stored_orders(self.weights).items()}
        classes |= self.bindings.classes(self.bindings.source_for(self.stage, self.bound.inputs))
        if unknown := sorted(self.plan.graph.inputs_named_by_classes - classes.keys()):
            raise self.bindings.lack(f"the classes of {unknown[0]!r}")
        data = PlanData(classes=classes, source_classes=dict.fromkeys(spec.data, classes))
        self.listener(events.Working("starting TensorFlow"))
        if "tensorflow" in sys.modules:  # a program's own count of threads is no reason to refuse
            import_tensorflow(spec.plugins)
        else:
            start(spec)
        from tfpipe.backend.build.builder import building
        from tfpipe.backend.runtime.failures import running
        from tfpipe.stages.context import Context

        self.listener(events.Working("building the graph"))
        with building(self.plan, data) as (plan, model):
            stored = read_arrays(self.weights)
            for name, variable in model.variables.items():
                if name not in stored or stored[name].shape != tuple(variable.shape):
                    message = f"the weights in {self.weights} do not fit the variable {name!r}"
                    hint = "A plugin that the spec names has changed since the run."
                    raise input_error(None, message, hint)
                variable.assign(stored[name])
            model.class_orders = stored_orders(self.weights)
            with running(plan.graph, self.stage.at):
                yield plan.stages[-1], Context(plan, model, data, self.listener)
