"""Resolves the tensor names that a user gives, and suggests outputs when none is given."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass

from tfpipe.backend.graphdef.graphs import GraphDef, NodeDef, node_name, operands, reachable
from tfpipe.backend.pretrained.sources.files import OpenedGraph
from tfpipe.backend.pretrained.sources.modes import find_modes
from tfpipe.backend.pretrained.sources.subgraph import PLACEHOLDERS, READERS
from tfpipe.errors import InputError, input_error, listing, nearest

# Ops that train, save or log. Neither they nor what reads them is a model's output.
_AUXILIARY_OP = re.compile(
    r"Apply|Save|Restore|Summary|Grad$|GradV|BackpropFilter|Enqueue|QueueClose|QueueSize|Checkpoints"
    r"|ShardedFilename|MakeIterator|InitializeTable"
)
_GRADIENT_SCOPE = re.compile(r"(^|/)gradients(_\d+)?/")
_PLUMBING = re.compile(r"Placeholder|Switch|Exit|Shape|Size|Assign|Assert|NoOp|Random|ZerosLike")
_MOST_CANDIDATES = 30


def last_tensors(graph: GraphDef) -> list[str]:
    """What at most a plot reads, and what is read together with further inputs, such as labels.

    A prediction needs the fewest inputs and the most ops, so those come first.
    """
    consumers: dict[str, list[str]] = defaultdict(list)
    for node in graph.node:
        for reference in operands(node):
            consumers[node_name(reference)].append(node.name)
    auxiliary = [
        n.name for n in graph.node if _AUXILIARY_OP.search(n.op) or _GRADIENT_SCOPE.search(n.name)
    ]
    aside = reachable(auxiliary, consumers.__getitem__)
    modes = find_modes(graph)
    fed: dict[str, set[str]] = defaultdict(set)
    for node in graph.node:
        if node.name not in modes and (node.op in PLACEHOLDERS or node.op.startswith(READERS)):
            for name in reachable([node.name], consumers.__getitem__) - aside:
                fed[name].add(node.name)
    plumbing = {node.name for node in graph.node if _PLUMBING.search(node.op)}
    plotted = {node.name for node in graph.node if node.op in ("HistogramSummary", "ImageSummary")}

    def is_last(name: str) -> bool:
        after = [reader for reader in consumers[name] if reader in fed and reader not in plumbing]
        return plotted.issuperset(consumers[name]) or any(
            fed[reader] != fed[name] for reader in after
        )

    last = [name for name in fed if name not in plumbing and is_last(name)]
    sizes = _sizes(graph, last, fed)
    # What needs under half of the model is a part of it, or a statistic on the side.
    whole = [name for name in last if 2 * sizes[name] >= max(sizes.values())]
    return sorted(whole, key=lambda name: (len(fed[name]), -sizes[name], name))


def _sizes(graph: GraphDef, names: list[str], counted: Container[str]) -> dict[str, int]:
    inputs = {n.name: [i for i in map(node_name, n.input) if i in counted] for n in graph.node}
    return {name: len(reachable([name], inputs.__getitem__)) for name in names}


@dataclass(frozen=True)
class Endpoint:
    name: str  # what the export calls it
    tensor: str
    signature: str | None = None  # set if it was named by a signature's key


def plain(tensor: str) -> str:
    return tensor.removesuffix(":0")


def find_output(opened: OpenedGraph, name: str) -> Endpoint:
    return _find(opened, name, "outputs", _signature_order(opened), opened.graph.node)


def find_constant(opened: OpenedGraph, name: str, signature: str | None) -> Endpoint:
    placeholders = [node for node in opened.graph.node if node.op in PLACEHOLDERS]
    return _find(opened, name, "inputs", _signature_order(opened, signature), placeholders)


def find_input(opened: OpenedGraph, name: str, signature: str | None) -> Endpoint:
    """Any tensor will do, as the graph is cut there."""
    order = _signature_order(opened, signature)
    return _find(opened, name, "inputs", order, opened.graph.node, "tensor")


def signature_inputs(opened: OpenedGraph, signature: str | None) -> list[Endpoint]:
    return list(_keyed(opened, "inputs", [signature] if signature else []))


def input_keys(opened: OpenedGraph, signature: str | None) -> dict[str, str]:
    """The key that a signature has for each node, this signature's if it has one."""
    order = reversed(_signature_order(opened, signature))
    return {node_name(end.tensor): end.name for end in _keyed(opened, "inputs", order)}


def no_outputs(candidates: Sequence[str]) -> InputError:
    shown = "".join(f"\n--output {name}" for name in candidates[:_MOST_CANDIDATES])
    if (rest := len(candidates) - _MOST_CANDIDATES) > 0:
        shown += f"\nand {rest} more"
    return input_error(
        None,
        "no --output was given" + (f"; the candidates are{shown}" if shown else ""),
        "Any other tensor will do too; `tfpipe inspect` lists them all.",
    )


def unknown(name: str, noun: str, known: Iterable[str], usual: Sequence[str]) -> InputError:
    """The nearest names; the last part of a scoped name counts as near."""
    names, word = sorted(known), plain(name)
    tails = [each for each in names if each.lower().endswith(f"/{word.lower()}")]
    if close := list(dict.fromkeys([*tails[:3], *nearest(word, names, 3)])):
        hint = f"Did you mean {' or '.join(map(repr, close[:3]))}?"
    else:
        hint = f"It has {listing(usual)}." if usual else "`tfpipe inspect` lists what it has."
    return input_error(None, f"the model has no {noun} {name!r}", hint)


def candidates(opened: OpenedGraph) -> list[str]:
    """The outputs of the signatures, or else the last tensors of the forward pass."""
    found: dict[str, Endpoint] = {}
    for end in _keyed(opened, "outputs", _signature_order(opened)):
        found[f"{end.signature}:{end.name}" if end.name in found else end.name] = end
    return list(found) or last_tensors(opened.graph)


def _find(
    opened: OpenedGraph,
    name: str,
    side: str,
    order: list[str],
    likely: Iterable[NodeDef],
    noun: str = "placeholder",
) -> Endpoint:
    keyed = list(_keyed(opened, side, order))
    for end in keyed:
        if name in (end.name, f"{end.signature}:{end.name}"):
            return end
    node, colon, index = name.partition(":")
    nodes = {each.name for each in opened.graph.node}
    if node in nodes and (not colon or re.fullmatch(r"\d{1,9}", index)):
        tensor = f"{node}:{int(index or 0)}"
        return Endpoint(plain(tensor), tensor)
    if found := next((end for end in keyed if end.name == plain(name)), None):
        return found
    known = [*(end.name for end in keyed), *(each.name for each in likely)]
    if side == "inputs":
        fed = [each.name for each in opened.graph.node if each.op in PLACEHOLDERS]
        raise unknown(name, noun, known, list(dict.fromkeys(end.name for end in keyed)) or fed)
    raise unknown(name, "tensor", known, candidates(opened))


def _signature_order(opened: OpenedGraph, first: str | None = None) -> list[str]:
    return sorted(opened.signatures, key=lambda s: (s != first, s != "serving_default", s))


def _keyed(opened: OpenedGraph, side: str, order: Iterable[str]) -> Iterator[Endpoint]:
    for signature in order:
        for key, info in sorted(getattr(opened.signatures[signature], side).items()):
            if info.name:  # a sparse or ragged tensor has none
                yield Endpoint(key, info.name if ":" in info.name else f"{info.name}:0", signature)
