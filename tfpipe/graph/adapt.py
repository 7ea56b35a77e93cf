"""Layers that need `adapt`: which they are, their checks, and the inputs that `Impute` guards."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from tfpipe.errors import Problems
from tfpipe.graph.graph import Graph, depth_first, live_parts
from tfpipe.graph.nodes import (
    LOOKUPS,
    ExpressionNode,
    ImportedConfig,
    InputNode,
    LayerNode,
    Node,
    Ref,
    Vocabulary,
)
from tfpipe.graph.stages import StagePlan
from tfpipe.spec.expressions import Call, Expression
from tfpipe.spec.types import Argument, LoadStage, ObjectConfig, Stage

# Each class, and the argument that gives it its state.
_STATE = {
    "Normalization": "mean",
    "Impute": "value",
    "Discretization": "bin_boundaries",
    "StringLookup": "vocabulary",
    "IntegerLookup": "vocabulary",
    "TextVectorization": "vocabulary",
}
_GIVE_INDICES = {*_STATE, "Hashing", "HashedCrossing"} - {"Normalization", "Impute"}
COUNTS_INDICES = {"Embedding": "input_dim", "CategoryEncoding": "num_tokens"}


def needs_adapt(config: ObjectConfig) -> bool:
    if isinstance(config, ImportedConfig):  # an imported layer brings its state
        return False
    return config.type in _STATE and config.arguments.get(_STATE[config.type]) is None


def uses_in(plan: StagePlan[Stage], layer: str, graph: Graph) -> list[LayerNode]:
    """The layer and its reuses, as far as the stage computes them."""
    used = (graph.nodes[name] for name in graph.ancestors(plan.roots))
    return [node for node in used if isinstance(node, LayerNode) and node.origin == layer]


def layers_needed(plan: StagePlan[Stage], graph: Graph) -> set[str]:
    """The nodes that the stage computes, and the layers whose vocabulary it reads."""
    used = [graph.nodes[name] for name in graph.ancestors(plan.roots)]
    parts = (part for node in used for part in live_parts(node))
    return {node.origin for node in used} | {p.layer for p in parts if isinstance(p, Vocabulary)}


def vocabularies_behind(node: LayerNode, graph: Graph) -> list[str]:
    """The nearest layers upstream that turn values into indices."""

    def gives_indices(name: str) -> bool:
        other = graph.nodes[name]
        return isinstance(other, LayerNode) and other.config.type in _GIVE_INDICES

    behind = depth_first(
        graph.reads(node.name), lambda n: () if gives_indices(n) else graph.reads(n)
    )
    return [graph.nodes[name].origin for name in behind if gives_indices(name)]


def unguarded_inputs(plan: StagePlan[Stage], graph: Graph) -> set[str]:
    """The inputs whose missing numbers would reach the stage's results without an `Impute`."""
    return {n for n in _exposed(plan, graph) if isinstance(graph.nodes[n], InputNode)}


def why_unguarded(input: str, stages: Sequence[StagePlan[Stage]], graph: Graph) -> str:
    """Advice on an input that one of these stages cannot take with missing numbers."""
    imputes = [name for name, node in graph.nodes.items() if _is(node, "Impute")]
    if input not in graph.ancestors(imputes):
        return f"To have medians fill the gaps, pass {input!r} through an `Impute` layer."
    plan = next(plan for plan in stages if input in unguarded_inputs(plan, graph))
    readers = (n for n in _exposed(plan, graph) if input in _raw_reads(graph.nodes[n]))
    reader = input if input in plan.roots else next(readers)
    return (
        f"{input!r} has an `Impute`, but in the stage {plan.stage.name!r}, "
        f"{_as_written(reader, plan, graph)} reads it directly: have it read the imputed value."
    )


def _as_written(name: str, plan: StagePlan[Stage], graph: Graph) -> str:
    node = graph.nodes[name]
    if not (isinstance(node, InputNode) or (isinstance(node, ExpressionNode) and node.inline)):
        return f"the node {name!r}"
    for each in (plan, *plan.turns):
        if name == each.loss:
            return "the loss"
        for label, output in each.outputs.items():
            if output == name:
                return f"the output {label!r}"
    return f"the expression on line {node.at.line}"


def _exposed(plan: StagePlan[Stage], graph: Graph) -> list[str]:
    return depth_first(plan.roots, lambda name: _raw_reads(graph.nodes[name]))


def _raw_reads(node: Node) -> Iterator[str]:
    if not _is(node, "Impute"):
        for expression in node.expressions:
            yield from _outside_isnan(expression)


def _outside_isnan(part: Expression) -> Iterator[str]:
    if isinstance(part, Ref):
        yield part.node
    elif not (isinstance(part, Call) and part.function.text in ("isnan", "nan_to_num", "shape")):
        for child in part.children():
            yield from _outside_isnan(child)


def _is(node: Node, type: str) -> bool:
    return isinstance(node, LayerNode) and node.config.type == type


def check_adapted(graph: Graph, stages: Sequence[StagePlan[Stage]], problems: Problems) -> None:
    layers = [n for n in graph.nodes.values() if isinstance(n, LayerNode) and not n.copy_of]
    for node in (node for node in layers if not isinstance(node.config, ImportedConfig)):
        _check_arguments(node, graph, problems)
        _check_padding(node, graph, problems)
        _check_vectors(node, graph, problems)
    adapted = [node for node in layers if needs_adapt(node.config)]
    adapting = [plan.stage for plan in stages if plan.stage.adapts_layers]
    # A loaded file may hold the state of any layer, which only the build can check.
    if not adapted or problems.failed or any(isinstance(each, LoadStage) for each in adapting):
        return
    needed = {name for plan in stages for name in layers_needed(plan, graph)}
    roots = (root for plan in stages if plan.stage.adapts_layers for root in plan.roots)
    in_training = {graph.nodes[name].origin for name in graph.ancestors(roots)}
    for node in adapted:
        if node.name in needed and node.name not in in_training:
            problems.error(node.at, *not_adapted_error(node))


def not_adapted_error(node: LayerNode) -> tuple[str, str]:
    """The message and the hint."""
    return (
        f"{node.config.type} {node.name!r} learns from training rows, but no train stage uses it",
        f"Use it in one, give it `{_STATE[node.config.type]}`, or load its state from a run.",
    )


def _check_arguments(node: LayerNode, graph: Graph, problems: Problems) -> None:
    config = node.config
    size = COUNTS_INDICES.get(config.type)
    lacks_size = size and size not in config.arguments and graph.is_valid([node.name])
    if lacks_size and not vocabularies_behind(node, graph):
        hint = "Give it, or put a lookup layer in front, whose vocabulary then sets it."
        problems.error(config.at, f"{config.type} needs `{size}`", hint)
    if config.type == "Discretization" and not {"num_bins", "bin_boundaries"} & set(
        config.arguments
    ):
        problems.error(config.at, "Discretization needs `num_bins` or `bin_boundaries`", "Add one.")
    if config.type in _STATE and isinstance(config.arguments.get("vocabulary"), str):
        hint = "List the words in the spec, or in a file that it extends, or leave it to `adapt`."
        problems.error(config.argument_at["vocabulary"], "`vocabulary` must be a list", hint)
    for inner in filter(needs_adapt, _configs_in(config.arguments)):
        message = f"{inner.type} would not be adapted inside {config.type}"
        problems.error(inner.at, message, "Declare it as a node, or as an entry of a chain.")


def _check_vectors(node: LayerNode, graph: Graph, problems: Problems) -> None:
    if not (node.vectors and graph.is_valid([node.name])):
        return
    behind = [graph.nodes[name] for name in set(vocabularies_behind(node, graph))]
    if len(behind) != 1 or not any(_is(behind[0], type) for type in LOOKUPS):
        problems.error(
            node.vectors.at,
            "`vectors` are matched to a vocabulary, so the Embedding must read one lookup layer",
            "Put a TextVectorization, a StringLookup or an IntegerLookup in front.",
        )


def _check_padding(node: LayerNode, graph: Graph, problems: Problems) -> None:
    unmasked = node.config.type == "Embedding" and not node.config.arguments.get("mask_zero")
    if not (unmasked and graph.is_valid([node.name])):
        return
    for name in vocabularies_behind(node, graph):
        if _pads_to_the_batch(graph.nodes[name]):
            problems.warn(
                node.config.at,
                f"TextVectorization {name!r} pads each batch to its longest text, and this "
                "Embedding does not mask the padding, so a row's result depends on its batch",
                "Give the TextVectorization an `output_sequence_length`, or the Embedding "
                "`mask_zero: true`. With the mask, the average over an empty text is NaN.",
            )


def _pads_to_the_batch(node: Node) -> bool:
    if not isinstance(node, LayerNode) or isinstance(node.config, ImportedConfig):
        return False
    given = node.config.arguments
    pads = not (given.get("output_sequence_length") or given.get("ragged"))
    return _is(node, "TextVectorization") and given.get("output_mode", "int") == "int" and pads


def _configs_in(argument: Argument) -> Iterator[ObjectConfig]:
    if isinstance(argument, ObjectConfig):
        yield argument
        argument = argument.arguments
    if isinstance(argument, tuple | Mapping):
        for item in argument.values() if isinstance(argument, Mapping) else argument:
            yield from _configs_in(item)
