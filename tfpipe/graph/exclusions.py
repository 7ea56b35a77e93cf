"""Applies a stage's `hold`, `freeze`, `only` and `stop_gradient` to its variables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace

from tfpipe.errors import Problems, listing
from tfpipe.graph.flatten.calls import RANDOM_FUNCTIONS
from tfpipe.graph.graph import ForwardMode, live_parts
from tfpipe.graph.lora import lora_scopes
from tfpipe.graph.nodes import LayerNode, lineage
from tfpipe.graph.partition import (
    NOT_TRAINABLE,
    UNREACHED,
    Partition,
    Reason,
    nothing_to_train,
)
from tfpipe.graph.stages import StagePlan
from tfpipe.graph.variables import Selection, Slice, Variables, covering_scopes
from tfpipe.spec.expressions import Call
from tfpipe.spec.types import Selector, TrainStage


def partition(
    plan: StagePlan[TrainStage], variables: Variables, *, moves_state: bool = True
) -> Partition:
    """Raises `InputError` for all that is certainly wrong, so it also serves before the build.

    Without `moves_state` no running statistic moves, even in a layer that is in training mode.
    """
    return _Partitioner(plan, variables).decide(moves_state)


class _Partitioner:
    def __init__(self, plan: StagePlan[TrainStage], variables: Variables) -> None:
        self.plan = plan
        self.variables = variables
        self.graph = variables.graph
        self.problems = Problems()
        self.frozen: dict[str, Reason] = {}
        self.slices: dict[str, dict[Slice, Reason]] = {}
        self.frozen_nodes: set[str] = set()
        self.beneath_lora: set[str] = set()
        readable = not any(selector.mistakes for selector in plan.stage.selectors)
        self.certain = readable and plan.stage.valid and self.graph.is_valid(plan.roots)

    def decide(self, moves_state: bool) -> Partition:
        keys = self.plan.stage.exclusions
        for selector, selection in self._select(keys.hold, beneath=False):
            self._hold(selector, selection)
        for selector, selection in self._select(keys.freeze):
            self._freeze(selection.variables, Reason(f"freeze: {selector}", selector.at))
            self.frozen_nodes.update(self.graph.nodes[name].origin for name in selection.nodes)
        for indexed, _, slices in self._select_slices(keys.freeze):
            self._freeze_slices(slices, Reason(f"freeze: {indexed}", indexed.at))
        self._freeze_beneath_lora()
        if keys.only is not None:
            self._only(keys.only)
        self._freeze_layers()

        stopped = self._stop_gradients(keys.stop_gradient)
        self._check_updates()
        reached = self._reached()
        self._freeze(self.variables.info.keys() - reached, UNREACHED)
        self._freeze_layers()

        result = self._assign_variables(replace(self._mode(), stopped=stopped), moves_state)
        self._check_self_writing(result)
        if self.certain and not result.trained and not self.problems.failed:
            self.problems.add(nothing_to_train(self.plan, result).diagnostics[0])
        self.problems.raise_errors()
        return result

    def _select(
        self, selectors: Iterable[Selector], beneath: bool = True
    ) -> list[tuple[Selector, Selection]]:
        """The selections of the selectors that have no index."""
        selections = []
        for selector in (each for each in selectors if not each.index):
            with self.problems.catching():
                selections.append((selector, self.variables.select(selector, beneath=beneath)))
        return selections

    def _select_slices(
        self, selectors: Iterable[Selector]
    ) -> list[tuple[Selector, Selection, list[Slice]]]:
        selections = []
        for selector in (each for each in selectors if each.index):
            with self.problems.catching():
                selections.append((selector, *self.variables.select_slices(selector)))
        return selections

    def _freeze_slices(self, slices: Iterable[Slice], reason: Reason) -> None:
        for part in slices:
            parts = self.slices.setdefault(part.variable, {})
            parts.setdefault(part, reason)
            if not Slice.whole(part.variable, part.shape).without(parts):
                self._freeze([part.variable], reason)

    def _freeze(self, names: Iterable[str], reason: Reason) -> None:
        for name in names:
            self.frozen.setdefault(name, reason)

    def _freeze_beneath_lora(self) -> None:
        for name, scope in lora_scopes(self.graph).items():
            self.frozen_nodes.add(name)
            # Until a layer is built, one name stands for its adapters and its own variables.
            if self.variables.built or not isinstance(self.graph.nodes[name], LayerNode):
                own = [
                    v for v in self.variables.owned[name] if not self.variables.info[v].is_adapter
                ]
                self._freeze(own, Reason(f"lora: {scope.name}", (scope.lora or scope).at))
                self.beneath_lora.update(own)

    def _warn_of_no_adapter(self, selector: Selector, selection: Selection) -> None:
        if selection.variables and selection.variables <= self.beneath_lora:
            self.problems.warn(
                selector.at,
                f"{selector.value!r} will not train: under `lora`, only adapters do",
                "Name it in the `layers` of `lora`, or move it out of that scope.",
            )

    def _mode(self) -> ForwardMode:
        training = self.plan.mode.training
        unfrozen = frozenset(
            n for n in training if self.graph.nodes[n].origin not in self.frozen_nodes
        )
        return replace(self.plan.mode, training=unfrozen)

    def _reached(self, cut: Collection[str] = ()) -> set[str]:
        mode = self._mode()
        nodes = self.graph.ancestors([self.plan.loss], mode, cut)
        return self.variables.read_by((name for name in nodes if name not in cut), mode)

    def _hold(self, selector: Selector, selection: Selection) -> None:
        tensors = self.graph.tensors_of(selection.nodes)
        ancestors = self.graph.ancestors(tensors)
        held = self.variables.read_by(ancestors)
        own = selection.variables.union(filter(selector.covers, held))
        self._freeze(own, Reason(f"hold: {selector}", selector.at))
        self._freeze(held, Reason(f"ancestor of {selector}", selector.at))
        self.frozen_nodes.update(self.graph.nodes[name].origin for name in ancestors)

        inference = replace(self.plan.mode, training=frozenset())
        for name in self.graph.ancestors(tensors, inference):
            for part in live_parts(self.graph.nodes[name], inference):
                if isinstance(part, Call) and part.function.text in RANDOM_FUNCTIONS:
                    self.problems.error(
                        selector.at,
                        f"{selector.value!r} cannot be held: it depends on a random op, "
                        f"{part.function.text} in {name!r}",
                        "Hold what comes before that op, or use `freeze`.",
                    )
                    return

    def _only(self, selectors: tuple[Selector, ...]) -> None:
        plain, indexed = self._select(selectors), self._select_slices(selectors)
        for selector, selection in (*plain, *(each[:2] for each in indexed)):
            self._warn_of_no_adapter(selector, selection)
        whole = [selection for _, selection in plain]
        selections = [*whole, *(selection for _, selection, _ in indexed)]
        if len(selections) < len(selectors) or not all(s.certain for s in selections):
            self.certain = False
            return
        kept = {name for selection in selections for name in selection.variables}
        reason = Reason(
            f"outside only: {listing(map(str, selectors))}",
            selectors[0].at if selectors else self.plan.stage.at,
        )
        self._freeze(self.variables.info.keys() - kept, reason)
        free = [part for _, _, slices in indexed for part in slices]
        for variable, shape in {part.variable: part.shape for part in free}.items():
            if not any(variable in selection.variables for selection in whole):
                self._freeze_slices(Slice.whole(variable, shape).without(free), reason)
        self._freeze_weightless_nodes()

    def _freeze_weightless_nodes(self) -> None:
        """Freezes a node with no variables if its scope has some and none of them trains."""
        training: dict[str, bool] = defaultdict(bool)  # by scope that has variables
        for name, node in self.graph.named.items():
            for variable in self.variables.owned[node.origin]:
                trains = self._is_trainable(variable) and variable not in self.frozen
                for scope in lineage(name):
                    training[scope] |= trains
        for name, node in self.graph.named.items():
            weightless = not self.variables.owned[node.origin]
            if weightless and not node.copy_of and training.get(node.scope) is False:
                self.frozen_nodes.add(name)

    def _is_trainable(self, variable: str) -> bool:
        return self.variables.info[variable].kind == "trainable"

    def _freeze_layers(self) -> None:
        """A layer is frozen if none of it trains, or if it has running state and a frozen variable.

        In training mode such a layer writes its variables itself, whatever the optimizer does.
        """
        for name, owned in list(self.variables.owned.items()):
            reasons = [self.frozen[variable] for variable in owned if variable in self.frozen]
            if not reasons or not isinstance(self.graph.nodes[name], LayerNode):
                continue
            state = [v for v in owned if self.variables.info[v].kind == "state"]
            if state or all(v in self.frozen for v in owned if self._is_trainable(v)):
                self.frozen_nodes.add(name)
                self._freeze(state, reasons[0])

    def _stop_gradients(self, selectors: Iterable[Selector]) -> frozenset[str]:
        selections = self._select(selectors, beneath=False)
        if not selections:
            return frozenset()
        stopped = frozenset(
            n for _, selection in selections for n in self.graph.tensors_of(selection.nodes)
        )
        mode = self._mode()
        feeding_loss = set(self.graph.ancestors([self.plan.loss], mode))
        flowing = self._reached(cut=stopped)
        for selector, selection in selections:
            tensors = [
                name for name in self.graph.tensors_of(selection.nodes) if name in feeding_loss
            ]
            behind = self.variables.read_by(self.graph.ancestors(tensors, mode), mode)
            reason = Reason(f"behind stop_gradient: {selector}", selector.at)
            self._freeze(selection.variables, Reason(f"stop_gradient: {selector}", selector.at))
            self._freeze(behind - flowing, reason)
            shared = [n for n in behind - self.frozen.keys() if self._is_trainable(n)]
            if shared and self.variables.built:
                self.problems.warn(
                    selector.at,
                    f"{selector.value!r} can still move: it depends on "
                    f"{listing(covering_scopes(shared, self.variables.info))}, "
                    "which the loss also reaches along another path",
                    f"To keep it the same function, write `hold: [{selector}]`.",
                )
            elif self.certain and selection.certain and not (tensors or selection.variables):
                self.problems.warn(
                    selector.at,
                    f"the loss does not depend on {selector.value!r}, so no gradient is stopped",
                    "Name a tensor that the loss is computed from.",
                )
        return stopped

    def _check_updates(self) -> None:
        for entry in self.plan.updates:
            for update in entry:
                if reason := self.frozen.get(update.variable):
                    self.problems.error(
                        update.at,
                        f"{update.variable!r} is updated, but it is frozen ({reason.text})",
                        "Remove the update or the exclusion. A variable that only `updates` should "
                        "move has `trainable: false`, and is listed in `only` if there is one.",
                    )
                elif parts := self.slices.get(update.variable):
                    self.problems.error(
                        update.at,
                        f"{update.variable!r} is updated, but part of it is frozen "
                        f"({next(iter(parts.values())).text})",
                        "An update writes the whole variable. Remove it, or the exclusion.",
                    )

    def _check_self_writing(self, result: Partition) -> None:
        """In training mode, a layer with running state may write any variable of its own."""
        info = self.variables.info
        writing = {info[name].node for name in result.updated if info[name].kind == "state"}
        for name, parts in self.slices.items():
            if (layer := info[name].node) in writing and name not in result.frozen:
                self.problems.error(
                    next(iter(parts.values())).at or self.plan.stage.at,
                    f"{name!r} cannot be frozen in part: {layer!r} writes its own variables "
                    "in training mode",
                    f"Freeze the whole variable, or give {layer!r} `training: false`.",
                )

    def _assign_variables(self, mode: ForwardMode, moves_state: bool) -> Partition:
        trained, updated, frozen = [], [], {}
        running = {self.graph.nodes[name].origin for name in mode.training if moves_state}
        for name, info in sorted(self.variables.info.items()):
            reason = self.frozen.get(name)
            if reason is None and info.kind == "trainable":
                trained.append(name)
            elif name in self.plan.targets or (
                reason is None and info.kind == "state" and info.node in running
            ):
                updated.append(name)
            else:
                frozen[name] = reason or NOT_TRAINABLE
        warnings = tuple(self.problems.diagnostics)
        slices = {name: self.slices[name] for name in trained if name in self.slices}
        nodes = frozenset(self.frozen_nodes)
        return Partition(tuple(trained), tuple(updated), frozen, mode, warnings, slices, nodes)
