"""Computes the loop-invariant nodes of a train stage once for each example, and keeps them.

They are fed beside the inputs, so the step does not compute them or their ancestors.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.backend.core.built_model import BuiltModel
from tfpipe.backend.training.batches import Batches
from tfpipe.backend.training.cache import cost_model
from tfpipe.backend.training.cache.invariance import Invariance, Use
from tfpipe.backend.training.step import Step
from tfpipe.data import storage
from tfpipe.data.rows import Rows
from tfpipe.graph.graph import ForwardMode, depth_first
from tfpipe.graph.nodes import InputNode
from tfpipe.graph.stages import StagePlan
from tfpipe.spec.types import TrainStage

VALUES_AT_ONCE = 2**20  # in the widest tensor, while the cache is filled
FEWEST_AT_ONCE, MOST_AT_ONCE = 32, 4096  # rows


@dataclass
class InputSource:
    """What the steps are fed, or the validation: cached nodes, and the inputs still needed."""

    source: Rows | None
    inputs: Sequence[str]
    cached: Mapping[str, tf.TensorSpec] = field(default_factory=dict)
    kept: dict[str, storage.Store] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [*self.inputs, *self.cached]

    @property
    def rows(self) -> Rows | None:
        return self.source and self.source.narrowed(self.inputs, self.kept)

    @property
    def bytes(self) -> int:
        sizes = (spec.shape[1:].num_elements() * spec.dtype.size for spec in self.cached.values())
        return sum(sizes) * self.source.count if self.source else 0


def validation_mode(model: BuiltModel, plan: StagePlan[TrainStage]) -> ForwardMode:
    return replace(plan.mode, training=model.graph.in_training_mode(False))


class FeatureCache:
    """Planned with the stage, but empty until `fill`, as earlier stages change the weights."""

    def __init__(
        self,
        plan: StagePlan[TrainStage],
        turns: Sequence[Step],
        batches: Batches,
        rows: Rows | None,
        held_out: Rows | None,
    ) -> None:
        self._model = model = turns[0].model
        self._batch_size = batches.size
        self._compute: Any = None  # from `_inputs` to the cached nodes, if there are any
        self._inputs: list[str] = []
        self._widest = 1  # the most values that a node on that way has for one example
        self.training = InputSource(rows, plan.inputs)
        self.validation = InputSource(held_out, list(held_out.inputs) if held_out else [])
        shared = [turn for turn in turns if not turn.own_batches]
        self._uses = [(self.training, [Use(t.plan.roots, t.partition.mode) for t in shared])]
        if held_out:
            measuring = Use(list(plan.validated.values()), validation_mode(model, plan))
            self._uses.append((self.validation, [measuring]))
        if not model.runtime.cache:
            self._why_not = "`cache: false`"
        elif not rows:
            self._why_not = "the stage has no data"
        elif turns[0].steps < 2 * batches.per_epoch:
            self._why_not = "the stage is shorter than two epochs"
        else:
            self._why_not = self._choose(self._invariance(turns))

    @property
    def nodes(self) -> list[str]:
        return sorted({*self.training.cached, *self.validation.cached})

    @property
    def bytes(self) -> int:
        return self.training.bytes + self.validation.bytes

    @property
    def on_disk(self) -> bool:
        return self.bytes > storage.MOST_BYTES_IN_MEMORY

    @property
    def description(self) -> dict[str, Any]:
        why = self._why_not
        return {"nodes": self.nodes, "bytes": self.bytes, "on_disk": self.on_disk, "why_not": why}

    def fill(self, on_progress: Callable[[int, int], None]) -> None:
        """`on_progress` is called with the rows done and the total."""
        waiting = [(each, each.source) for each, _ in self._uses if each.source and each.cached]
        done, total = 0, sum(source.count for _, source in waiting)
        for input_source, source in waiting:
            for examples in self._batches(source.count):
                on_progress(done, total)
                taken = source.take(examples, self._inputs)
                results = self._compute({name: tf.constant(taken[name]) for name in self._inputs})
                for name in input_source.cached:
                    self._keep(input_source, name, results[name].numpy())
                done += len(examples)

    def release(self) -> None:
        self.training.kept, self.validation.kept = {}, {}

    def _keep(self, input_source: InputSource, name: str, indices: Any) -> None:
        if name not in input_source.kept:
            input_source.kept[name] = storage.Store(indices)
            if self.on_disk:
                input_source.kept[name].move_to_disk()
        input_source.kept[name].append(indices)

    def _batches(self, count: int) -> Iterator[Any]:
        """Always the same ones, so that a resumed stage gets the same bits."""
        most_rows = min(MOST_AT_ONCE, VALUES_AT_ONCE // self._widest)
        size = max(most_rows, min(FEWEST_AT_ONCE, self._batch_size))
        return (np.arange(start, min(start + size, count)) for start in range(0, count, size))

    def _invariance(self, turns: Sequence[Step]) -> Invariance:
        moving = {name for t in turns for name in (*t.partition.trained, *t.partition.updated)}
        scheduled = {name for turn in turns for name in turn.plan.stage.scheduled}
        # One function fills both input sources, so it can take only the inputs that both have.
        bound = [
            set(input_source.source.inputs) for input_source, _ in self._uses if input_source.source
        ]
        one_sided = set.union(*bound) - set.intersection(*bound)
        uses = [use for _, uses in self._uses for use in uses]
        return Invariance(self._model, uses, moving, scheduled | one_sided)

    def _choose(self, invariant: Invariance) -> str:
        """Decides what to cache, within the one trace of that part. If nothing, it says why."""
        model = self._model

        def has_work() -> bool:
            return any(cost_model.work_of(model, name) for name in invariant.nodes)

        if has_work():
            self._inputs = [name for name in invariant.nodes if self._is_input(name)]
            self._widest = max(1, *(cost_model.values_of(model, name) for name in invariant.nodes))
            function = tf.function(
                lambda inputs: self._frontier(invariant, inputs), autograph=False
            )
            self._compute = function.get_concrete_function(model.signature(self._inputs))
        if self.nodes:
            return ""
        if has_work():  # asked again, since the trace rules out more nodes
            return "what does not change is too large, masked, or of no fixed shape"
        blocked = (
            why for name, why in invariant.obstacles.items() if cost_model.work_of(model, name)
        )
        return next(blocked, "what does not change is too little work")

    def _frontier(
        self, invariant: Invariance, inputs: dict[str, tf.Tensor]
    ) -> dict[str, tf.Tensor]:
        """Walks back from what the stage needs, and stops at the first nodes worth keeping."""
        model, values = self._model, invariant.confirm(inputs).values
        chosen: set[str] = set()

        def behind(name: str, use: Use) -> list[str]:
            storable = name not in invariant.causes and cost_model.can_be_stored(values[name])
            if storable and cost_model.is_worth_caching(
                model, name, depth_first([name], invariant.reads)
            ):
                chosen.add(name)
                return []
            return model.graph.reads(name, use.mode)

        for input_source, uses in self._uses:
            reached = {
                name for use in uses for name in depth_first(use.roots, partial(behind, use=use))
            }
            if cached := sorted(reached & chosen):
                input_source.cached = {
                    n: tf.TensorSpec(values[n].shape, values[n].dtype) for n in cached
                }
                input_source.inputs = sorted(filter(self._is_input, reached))
        return {name: values[name] for name in chosen}

    def _is_input(self, name: str) -> bool:
        return isinstance(self._model.graph.nodes[name], InputNode)
