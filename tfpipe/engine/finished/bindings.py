"""A run's bindings as its training data resolved them: each glob's columns, and the classes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_
from typing import Any, Self

from tfpipe.data.fingerprint import fingerprints
from tfpipe.data.load import read_data
from tfpipe.data.summary import Summary
from tfpipe.engine.data_facts import build_facts, stage_facts
from tfpipe.errors import Diagnostic, InputError, input_error
from tfpipe.graph import load_plan
from tfpipe.graph.class_order import Labels, merged
from tfpipe.runs.cache.input_hashes import InputHashes
from tfpipe.runs.folder import BUILD, SPEC
from tfpipe.runs.reader import StoredRun
from tfpipe.spec.paths import is_glob
from tfpipe.spec.types import Binding, DataSource, Located, Spec, Stage, TrainStage


@dataclass(frozen=True)
class StoredBindings:
    spec: Spec
    facts: Mapping[str, Mapping[str, Any]]  # by stage, as `data_facts` gives them
    gap: str = ""  # why there are none

    @classmethod
    def of(cls, run: StoredRun, spec: Spec) -> Self:
        names = [BUILD, *(entry["name"] for entry in run.kept_stages)]
        facts = {name: run.manifest(name).get("data") for name in names}
        if all(each is not None for each in facts.values()):
            return cls(spec, {name: each or {} for name, each in facts.items()})
        try:
            return cls(spec, _from_training_data(run))
        except InputError as error:
            return cls(spec, {}, error.diagnostics[0].message)

    def classes(self, of: DataSource | None) -> dict[str, Labels]:
        """By input. Where sources differ, the order that was trained with."""
        trained = [stage.name for stage in self.spec.stages if isinstance(stage, TrainStage)]
        orders = [*self._own_orders(of, trained)] if of else []
        for stage in dict.fromkeys([*trained, *(each.name for each in self.spec.stages), BUILD]):
            facts = self.facts.get(stage, {})
            orders += facts.get("classes", {}).items()
            for inputs in facts.get("sources", {}).values():
                orders += ((n, each["classes"]) for n, each in inputs.items() if "classes" in each)
        for source in self.spec.data.values():
            orders += ((n, each.classes) for n, each in source.inputs.items() if each.classes)
        found: dict[str, Labels] = {}
        for name, order in orders:
            known = found.setdefault(name, tuple(order))
            found[name] = merged(known, tuple(order)) or known
        return found

    def summaries(self) -> dict[str, Summary]:
        """By input, over the rows of every train stage."""
        found: dict[str, list[Summary]] = {}
        for _, name, facts in self._inputs():
            if "summary" in facts:
                found.setdefault(name, []).append(Summary.from_json(facts["summary"]))
        return {
            name: reduce(or_, (each for each in every if each.low.shape == every[-1].low.shape))
            for name, every in found.items()
        }

    def sample_rates(self) -> dict[str, int]:
        """By input. Where sources differ, the rate that was last trained with."""
        stages = sorted(self.spec.stages, key=lambda stage: isinstance(stage, TrainStage))
        return {
            name: facts["sample_rate"]
            for stage in stages
            for inputs in self.facts.get(stage.name, {}).get("sources", {}).values()
            for name, facts in inputs.items()
            if "sample_rate" in facts
        }

    def source_for(self, stage: Stage, inputs: Sequence[str]) -> DataSource | None:
        """The stage's own; or else the last to give all these inputs, in training if possible."""
        if stage.data:
            return self.spec.data.get(stage.data.source)
        latest_first = reversed(self.spec.stages)
        others = sorted(latest_first, key=lambda s: not isinstance(s, TrainStage))
        names = [*(ref.source for each in others for ref in each.reads), *self.spec.data]
        read = {(source, name) for source, name, _ in self._inputs()}
        best = max(names, key=lambda s: sum((s, name) in read for name in inputs), default=None)
        return self.spec.data[best] if best else None

    def resolved(self, source: DataSource, inputs: Sequence[str]) -> DataSource:
        """The source for just these inputs, and for every row."""
        read = {name: facts for own, name, facts in self._inputs() if own == source.name}
        classes, bindings = self.classes(source), {}
        for name in inputs:
            binding = source.inputs.get(name) or Binding(columns=(), at=source.at)
            columns = read.get(name, {}).get("columns") or source.columns_for(name)
            if name not in read and (globs := [*filter(is_glob, columns)]) and self.gap:
                raise self.lack(f"the columns that {globs[0]!r} matched")
            labels = binding.classes
            is_found = labels == () or (labels is None and "classes" in read.get(name, {}))
            if is_found and not (labels := classes.get(name)):
                raise self.lack(f"the classes of {name!r}")
            located = tuple(Located(column, at=binding.at) for column in columns)
            bindings[name] = replace(binding, columns=located, classes=labels)
        unused: dict[str, Any] = dict.fromkeys(("where", "split", "stratify", "fold", "stream"))
        group = source.group if source.window else None
        return replace(source, inputs=bindings, group=group, by=(), **unused)

    def unread_globs(self, source: DataSource, inputs: Sequence[str]) -> Iterator[Diagnostic]:
        read = {name for own, name, _ in self._inputs() if own == source.name}
        for name in inputs:
            if name not in read and (globs := [*filter(is_glob, source.columns_for(name))]):
                message = f"{name!r} takes the columns that match {globs[0]!r} in this data's order"
                hint = (
                    "No stage of the run read them, so their order is unknown. List them by name."
                )
                yield Diagnostic(None, message, hint, "warning")

    def other_columns(self, source: DataSource, inputs: Sequence[str]) -> set[str]:
        """Those that fill the graph's other inputs, such as the labels."""
        read = {n: facts["columns"] for own, n, facts in self._inputs() if own == source.name}
        columns = {n: read.get(n) or source.columns_for(n) for n in self.spec.graph.inputs}
        every = {column for own in columns.values() for column in own}
        return every - {column for name in inputs for column in columns.get(name, ())}

    def lack(self, what: str) -> InputError:
        if not self.gap:
            hint = "No finished stage of it read them. Run its spec to the end."
            return input_error(None, f"the run has not stored {what}", hint)
        return input_error(
            None,
            f"an earlier tfpipe made this run, so only its training data tells {what}, "
            f"but {self.gap}",
            "Put the data back as it was. Run the spec again, and the new run needs it no more.",
        )

    def _own_orders(
        self, source: DataSource, trained: Sequence[str]
    ) -> Iterator[tuple[str, Sequence[Any]]]:
        """Those that it lists or shares with a train stage: each head may have had its own."""
        yield from ((name, each.classes) for name, each in source.inputs.items() if each.classes)
        own = {n: each.get("classes") for s, n, each in self._inputs() if s == source.name}
        for stage in reversed(trained):
            for inputs in self.facts.get(stage, {}).get("sources", {}).values():
                for name, each in inputs.items():
                    order, its = each.get("classes"), own.get(name)
                    if order and its and merged(tuple(its), tuple(order)):
                        yield name, order

    def _inputs(self) -> Iterator[tuple[str, str, Mapping[str, Any]]]:
        for facts in self.facts.values():
            for source, inputs in facts.get("sources", {}).items():
                yield from ((source, name, each) for name, each in inputs.items())


def _from_training_data(run: StoredRun) -> dict[str, dict[str, Any]]:
    plan = load_plan(run.path / SPEC)
    if any(source.python for source in plan.spec.data.values()):
        raise input_error(None, "its rows came from a function")
    recorded = run.record.get("inputs", {}).get("data", {})
    for name, content in fingerprints(plan, InputHashes()).items():
        if recorded.get(name, content) != content:
            raise input_error(None, f"the source {name!r} has changed since")
    data = read_data(plan)
    facts = {bound.stage.name: stage_facts(bound, plan, data) for bound in plan.stages}
    return {BUILD: build_facts(plan, data), **facts}
