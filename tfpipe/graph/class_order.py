"""The order of the classes that weights were trained with, and which of it a load stage keeps."""

from __future__ import annotations

import json
import re
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TypeAlias

from tfpipe.errors import Problems, input_error, listing
from tfpipe.graph.graph import Graph
from tfpipe.graph.nodes import ImportNode, InputNode, LayerNode, VariableNode, lineage
from tfpipe.spec.types import LoadStage, Scalar, Spec

Labels: TypeAlias = tuple[Scalar, ...]

_POINTER = re.compile(rb"tfpipe class order: (\d{1,12}) bytes of JSON at (\d{1,15})")


@dataclass(frozen=True)
class ClassOrder:
    classes: Labels
    head: tuple[str, ...]  # the variables whose rows or columns stand for these classes


ClassOrders: TypeAlias = Mapping[str, ClassOrder]  # by input


def store_orders(archive: zipfile.ZipFile, orders: ClassOrders) -> None:
    """Writes them after the last member. As a member, `numpy.load` would list them as an array.

    The archive's comment only points to it, since a comment holds no more than 64 KB.
    """
    if orders:
        assert archive.fp
        text = json.dumps({name: asdict(orders[name]) for name in sorted(orders)}).encode()
        archive.comment = b"tfpipe class order: %d bytes of JSON at %d" % (
            len(text),
            archive.start_dir,
        )
        archive.start_dir += archive.fp.write(text)


def stored_orders(path: Path) -> dict[str, ClassOrder]:
    """The file's class orders, if it has any. Raises `ValueError` if they are damaged."""
    try:
        with zipfile.ZipFile(path) as archive:
            pointer = _POINTER.fullmatch(archive.comment)
    except (zipfile.BadZipFile, OSError):  # whoever reads its arrays says what is wrong
        return {}
    if not pointer:
        return {}
    with path.open("rb") as file:
        file.seek(int(pointer[2]))
        text = file.read(min(int(pointer[1]), path.stat().st_size))
    try:
        return {
            name: ClassOrder(tuple(entry["classes"]), tuple(entry["head"]))
            for name, entry in json.loads(text).items()
        }
    except (TypeError, KeyError, AttributeError) as error:
        raise ValueError(error) from None


def orders_kept_by(stage: LoadStage, in_graph: Callable[[str], bool]) -> dict[str, ClassOrder]:
    """The file's class orders whose head the stage loads, under the graph's names."""
    try:
        stored = stored_orders(stage.file.value)
    except ValueError:
        message = f"the class order in {stage.file.value.name} is damaged"
        raise input_error(stage.file.at, message, "Copy the file again from its run.") from None
    kept = {}
    for name, order in stored.items():
        offered = filter(stage.selects, map(stage.name_in_graph, order.head))
        if head := tuple(filter(in_graph, offered)):
            input = stage.rename[name].value if name in stage.rename else name
            kept[input] = ClassOrder(order.classes, head)
    return kept


def merged(first: Labels, second: Labels) -> Labels | None:
    """The longer of two orders that give each shared index the same label; else None."""
    shorter, longer = sorted((first, second), key=len)
    return longer if longer[: len(shorter)] == shorter else None


def loaded_classes(spec: Spec, graph: Graph, problems: Problems) -> dict[str, Labels]:
    """By input, the order that replaces `classes: auto` in every stage of the run."""
    kept: dict[str, Labels] = {}
    for stage in spec.stages:
        if not isinstance(stage, LoadStage):
            continue
        orders = orders_kept_by(stage, lambda variable: _may_exist(variable, graph))
        for name, order in orders.items():
            if not isinstance(graph.nodes.get(name), InputNode):
                _warn_if_renamed(name, order, orders, stage, spec, problems)
                continue
            _warn_if_contradicted(name, order, stage, spec, problems)
            if _is_listed(name, spec):
                continue
            if (both := merged(kept.get(name, ()), order.classes)) is not None:
                kept[name] = both
            else:
                problems.error(
                    stage.file.at,
                    f"these weights number the labels of {name!r} as {_shown(order.classes)}, "
                    f"but those of an earlier load stage as {_shown(kept[name])}",
                    f"A run has one order. Add {_layer(order)} to the `exclude` of one stage, "
                    "or use a spec for each file.",
                )
    return kept


def _may_exist(variable: str, graph: Graph) -> bool:
    owners = (graph.nodes.get(name) for name in lineage(variable))
    return any(isinstance(node, LayerNode | VariableNode | ImportNode) for node in owners)


def _is_listed(name: str, spec: Spec) -> bool:
    """Whether the spec lists the input's classes, and leaves them to the data nowhere."""
    bindings = [source.inputs[name] for source in spec.data.values() if name in source.inputs]
    given = [binding.classes for binding in bindings if binding.classes is not None]
    return bool(given) and all(given)


def _warn_if_contradicted(
    name: str, order: ClassOrder, stage: LoadStage, spec: Spec, problems: Problems
) -> None:
    for source in spec.data.values():
        if not ((binding := source.inputs.get(name)) and binding.classes):
            continue
        # A file's cells are text, so 1 and "1" are one label.
        if merged(*(tuple(map(str, each)) for each in (binding.classes, order.classes))) is None:
            problems.warn(
                binding.at,
                f"`classes` lists {_shown(binding.classes)}, but the weights that "
                f"{stage.name!r} loads were trained with {_shown(order.classes)}",
                f"Use `classes: auto` to keep their order, or add {_layer(order)} to the "
                "stage's `exclude` to train a new head.",
            )


def _warn_if_renamed(
    name: str,
    order: ClassOrder,
    orders: ClassOrders,
    stage: LoadStage,
    spec: Spec,
    problems: Problems,
) -> None:
    bindings = (pair for source in spec.data.values() for pair in source.inputs.items())
    if others := sorted({n for n, b in bindings if b.classes == () and n not in orders}):
        problems.warn(
            stage.file.at,
            f"these weights number the labels of {name!r} as {_shown(order.classes)}, "
            "but the graph has no such input",
            f"If it is now called {others[0]!r}, add `rename: {{{name}: {others[0]}}}`.",
        )


def _shown(classes: Sequence[Scalar]) -> str:
    return f"[{listing(map(repr, classes))}]"


def _layer(order: ClassOrder) -> str:
    return order.head[0].rpartition(".")[0] or order.head[0]
