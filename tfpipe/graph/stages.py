"""Binds each stage to the graph: the nodes it computes, its inputs and its checked constants."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Self, TypeVar

from tfpipe.errors import Problems, input_error, suggest
from tfpipe.graph.flatten.names import Namespace
from tfpipe.graph.graph import ForwardMode, Graph
from tfpipe.graph.nodes import (
    IS_TRAINING,
    ExpressionNode,
    InputNode,
    InvalidNode,
    Node,
    PlaceholderNode,
    Ref,
    VariableNode,
    Weight,
)
from tfpipe.spec import types as spec
from tfpipe.spec.dtypes import can_hold, values_of
from tfpipe.spec.expressions import Expression, Invalid, Name
from tfpipe.spec.schema.messages import describe, written_shape
from tfpipe.spec.types import Constant, Located, Scalar, Shape, shape_of
from tfpipe.spec.yaml.tree import Leaf

S = TypeVar("S", bound=spec.Stage, covariant=True)


@dataclass(frozen=True)
class Assignment(spec.Positioned):
    variable: str
    node: str


@dataclass(frozen=True)
class StagePlan(Generic[S]):
    stage: S
    loss: str = ""  # a node, in a train stage
    outputs: Mapping[str, str] = field(default_factory=dict)  # metrics too: label to node
    updates: tuple[tuple[Assignment, ...], ...] = ()
    mode: ForwardMode = field(default_factory=ForwardMode)  # before any exclusion
    inputs: tuple[str, ...] = ()  # those that it reads from its own `data`
    extras: Mapping[str, str] = field(default_factory=dict)  # other keys' nodes, by their role
    turns: tuple[StagePlan[spec.TrainStage], ...] = ()

    @property
    def roots(self) -> list[str]:
        updated = (update.node for entry in self.updates for update in entry)
        own = [*filter(None, [self.loss]), *self.outputs.values(), *updated, *self.extras.values()]
        return own + [root for turn in self.turns for root in turn.roots]

    @property
    def on_stage_data(self) -> Self:
        """Without the turns that have their own `data`."""
        shared = tuple(turn for turn in self.turns if not turn.stage.has_own_data)
        return replace(self, loss=shared[0].loss, turns=shared) if shared else self

    @property
    def by_data(self) -> list[StagePlan[Any]]:
        """What is computed on the stage's rows, and then each turn that has its own."""
        return [self.on_stage_data, *(turn for turn in self.turns if turn.stage.has_own_data)]

    @property
    def reads(self) -> list[tuple[StagePlan[Any], spec.DataRef]]:
        """Each of the stage's `reads`, with the part of `by_data` that is computed on it."""
        shared, *own = self.by_data
        reader = {id(turn.stage.data): turn for turn in own}
        return [(reader.get(id(ref), shared), ref) for ref in self.stage.reads]

    @property
    def reported(self) -> dict[str, str]:
        """The nodes that each training step reports, by label."""
        if self.turns:
            return {label: node for turn in self.turns for label, node in turn.reported.items()}
        assert isinstance(self.stage, spec.TrainStage)
        return {self.stage.loss_label: self.loss, **self.outputs}

    @property
    def validated(self) -> dict[str, str]:
        """What the validation computes: `reported`, and the sample weights of each loss."""
        extras = (turn.extras for turn in self.turns or [self])
        weights = filter(None, (each.get("sample_weight") for each in extras))
        return self.reported | {f"{node}:weights": node for node in weights}

    @property
    def targets(self) -> set[str]:
        return {update.variable for entry in self.updates for update in entry}


class StageBinder:
    """Gives each expression written in a stage a node of its own, in `nodes`."""

    def __init__(self, graph: Graph, problems: Problems) -> None:
        self.nodes: dict[str, Node] = dict(graph.nodes)
        self._names = Namespace(graph.nodes, problems, graph.valid)
        self._problems = problems

    def bind(self, stage: spec.Stage) -> StagePlan[Any]:
        name, stated = stage.name, stage.expressions
        if turns := tuple(map(self.bind, stated.turns)):
            return StagePlan(stage, turns[0].loss, turns=turns)
        return StagePlan(
            stage,
            self._node(f"{name}:loss", stated.loss) if stated.loss else "",
            {label: self._node(f"{name}/{label}", e) for label, e in stated.outputs.items()},
            self._updates(name, stated.updates),
            extras={
                role: self._node(f"{name}:{role}", e) for role, e in stated.extras.items() if e
            },
        )

    def _node(self, name: str, expression: Expression) -> str:
        resolved = self._names.resolve(expression)
        if isinstance(resolved, Ref) and resolved.node != IS_TRAINING:
            return resolved.node
        self.nodes[name] = ExpressionNode(
            name=name, at=resolved.at, expression=resolved, inline=True
        )
        return name

    def _updates(
        self, stage: str, entries: tuple[tuple[spec.Update, ...], ...]
    ) -> tuple[tuple[Assignment, ...], ...]:
        bound = []
        for index, entry in enumerate(entries, 1):
            assignments: dict[str, Assignment] = {}
            for update in entry:
                node = self._node(f"{stage}:update_{index}/{update.variable}", update.value)
                if (variable := self._variable(update)) in assignments:
                    self._problems.error(
                        update.at,
                        f"this entry sets {variable!r} twice, as a reuse shares its variables",
                        "Remove one of the two.",
                    )
                elif variable:
                    assignments[variable] = Assignment(variable, node, at=update.at)
            bound.append(tuple(assignments[name] for name in sorted(assignments)))
        return tuple(bound)

    def _variable(self, update: spec.Update) -> str | None:
        found = self._names.find(Name(update.variable, at=update.at))
        if isinstance(found, Weight):
            return found.variable
        node = self.nodes[self.nodes[found.node].origin] if isinstance(found, Ref) else None
        if isinstance(node, VariableNode):
            return node.name
        if not (isinstance(found, Invalid) or isinstance(node, InvalidNode)):
            self._problems.error(
                update.at,
                f"{update.variable!r} is not a variable, so it cannot be updated",
                "Name a Variable node, or one variable of a layer, such as fc.kernel.",
            )
        return None


def with_mode_and_inputs(
    plan: StagePlan[spec.Stage], graph: Graph, problems: Problems
) -> StagePlan[spec.Stage]:
    """The plan with its constants, its nodes' training modes and the inputs that it needs."""
    stage = plan.stage
    trains = isinstance(stage, spec.TrainStage)
    exports = isinstance(stage, spec.ExportStage)
    constants = {
        name: node.default
        for name, node in graph.nodes.items()
        if isinstance(node, PlaceholderNode) and not exports
    }
    constants |= _given_constants(stage, graph, problems)
    constants.pop(IS_TRAINING, None)
    fed = stage.feed.get(IS_TRAINING)
    mode = ForwardMode(graph.in_training_mode(bool(fed.value) if fed else trains), constants)

    def inputs_of(part: StagePlan[Any]) -> tuple[str, ...]:
        # Exclusions can still change a train stage's modes, so it counts every branch.
        found = graph.inputs_of(part.roots, None if trains else mode)
        return tuple(name for name in found if name not in constants)

    shared = inputs_of(plan.on_stage_data)
    turns = tuple(
        replace(turn, mode=mode, inputs=inputs_of(turn) if turn.stage.has_own_data else shared)
        for turn in plan.turns
    )
    return replace(plan, mode=mode, inputs=shared, turns=turns)


def _given_constants(
    stage: spec.Stage, graph: Graph, problems: Problems
) -> dict[str, spec.Constant]:
    exports = isinstance(stage, spec.ExportStage)
    kinds = (PlaceholderNode, InputNode) if exports else (PlaceholderNode,)
    noun = "a placeholder or an input" if exports else "a placeholder"
    constants = {}
    for name, given in stage.feed.items():
        node = graph.named.get(name)
        if isinstance(node, kinds):
            constants[name] = given.value
            with problems.catching():
                check_constant(given, node)
        elif graph.valid and not isinstance(node, InvalidNode):
            searched = graph.nodes if problems.may_suggest() else {}
            known = [other for other, n in searched.items() if isinstance(n, kinds)]
            problems.error(given.at, f"{name!r} is not {noun}", suggest(name, known, "choices"))
    return constants


def check_constant(given: Located[Constant], node: InputNode | PlaceholderNode) -> None:
    is_input = isinstance(node, InputNode)
    dtype = node.decl.dtype if isinstance(node, InputNode) else node.dtype
    for value in _scalars(given.value):
        if not can_hold(dtype, value):
            message = f"{node.name!r} is {dtype}, but got {describe(Leaf(value, given.at))}"
            raise input_error(given.at, message, f"Give {values_of(dtype)}.")

    shape = shape_of(given.value)
    wanted = node.decl.shape if isinstance(node, InputNode) else shape_of(node.default) or ()
    fills_the_input = is_input and shape == () and None not in wanted
    if not (fills_the_input or _has_shape(shape, wanted)):
        got = "rows of different lengths" if shape is None else f"the shape {list(shape)}"
        raise input_error(
            given.at,
            f"{node.name!r} has the shape {written_shape(wanted)}, but got {got}",
            "Give the value of one example." if is_input else "Give the shape of its default.",
        )


def _has_shape(shape: tuple[int, ...] | None, wanted: Shape) -> bool:
    if shape is None or len(shape) != len(wanted):
        return False
    return all(want in (None, size) for want, size in zip(wanted, shape, strict=True))


def _scalars(value: Constant) -> Iterator[Scalar]:
    if isinstance(value, tuple):
        for item in value:
            yield from _scalars(item)
    else:
        yield value
