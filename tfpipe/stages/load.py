"""The load stage: sets variables, by name, from a file."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Collection
from itertools import takewhile
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.backend.core.built_model import BuiltModel
from tfpipe.backend.pretrained import matching
from tfpipe.errors import Diagnostic, InputError, Problems, input_error, listing, suggest
from tfpipe.events import Noted
from tfpipe.graph.class_order import ClassOrder, ClassOrders, merged, orders_kept_by
from tfpipe.graph.nodes import lineage
from tfpipe.graph.stages import StagePlan
from tfpipe.spec.types import LoadStage, Selector
from tfpipe.stages.context import Context, Outcome, Prepared, StageIO


def prepare(plan: StagePlan[LoadStage], context: Context) -> Prepared:
    stage, model = plan.stage, context.model
    in_file, offered = matching.renamed(stage).keys(), matching.offered_by(stage)
    in_graph = {*model.variables, *model.state}
    if not (loaded := sorted(in_graph & offered.keys())) and not in_graph & in_file:
        raise _nothing_in_common(stage, model)
    _check_selectors(stage.only or (), in_graph & in_file, "in both the file and the graph")
    _check_selectors(stage.exclude, in_graph | in_file, "in the file or the graph")
    if not loaded:
        message = f"`exclude` leaves nothing to load from {stage.file.value.name}"
        raise input_error(stage.exclude[0].at, message, "Exclude less, or remove the stage.")
    _check_compatible({name: offered[name] for name in loaded}, stage, model)
    values = {n: _bounded(n, offered[n], stage, context) for n in loaded if n in model.variables}
    orders = orders_kept_by(stage, values.__contains__)
    report = {
        "loaded": loaded,
        "skipped": sorted(in_file - set(loaded)),
        "new": sorted(in_graph - set(loaded)),
    }

    def run(stage_io: StageIO) -> Outcome:
        for name, value in values.items():
            model.variables[name].assign(value)
        model.class_orders = _orders_after(model.class_orders, orders, values.keys())
        return Outcome(details=report)

    return Prepared(run, {"from": stage.file.value.name, **report})


def _orders_after(
    before: ClassOrders, loaded: ClassOrders, replaced: Collection[str]
) -> dict[str, ClassOrder]:
    """An earlier order lasts as long as some of its head does."""
    orders = dict(loaded)
    for name, order in before.items():
        if not (head := {*order.head}.difference(replaced)):
            continue
        new = loaded.get(name, ClassOrder((), ()))
        if both := merged(order.classes, new.classes):
            orders[name] = ClassOrder(both, tuple(sorted({*head, *new.head})))
    return orders


def _check_selectors(selectors: tuple[Selector, ...], names: Collection[str], where: str) -> None:
    for each in selectors:
        if not any(map(each.covers, names)):
            hint = suggest(each.value, {scope for name in names for scope in lineage(name)})
            raise input_error(each.at, f"the selector {each.value!r} matches nothing {where}", hint)


def _check_compatible(arrays: dict[str, Any], stage: LoadStage, model: BuiltModel) -> None:
    """One error for each node, as a layer's kernel and bias go wrong together."""
    problems, faulty = Problems(), set()
    for name, array in arrays.items():
        node = model.info[name].node if name in model.info else name.rpartition(".")[0]
        if node not in faulty and (fault := _fault(name, array, model)):
            faulty.add(node)
            hint = f"To keep the graph's own, add {node} to the stage's `exclude`."
            if not stage.exclude:
                hint = f"To keep the graph's own, add `exclude: [{node}]` to the stage."
            if name in model.state:
                hint += " Exclude also what was trained on its indices, or load before any train."
            problems.error(stage.file.at, f"{name!r} {fault}", hint)
    problems.raise_errors()


def _fault(name: str, array: Any, model: BuiltModel) -> str:
    if name in model.state:
        if np.array_equal(array, own := model.state[name]):
            return ""
        return f"is {_some(array)} in the file, but differs in the graph: {_some(own)}"
    variable = model.variables[name]
    if array.shape != tuple(variable.shape):
        shapes = f"{list(array.shape)} in the file, but {list(variable.shape)} in the graph"
        return f"has the shape {shapes}"
    if array.dtype == np.int8 and array.ndim > 1 and tf.as_dtype(variable.dtype).is_floating:
        # Such a kernel means nothing without its scale, which has no variable here.
        return f"is quantized to int8 in the file, but {variable.dtype} in the graph"
    if not _survives(array, tf.as_dtype(variable.dtype)):
        return f"is {array.dtype.name} in the file, and the graph's {variable.dtype} cannot hold it"
    return ""


def _some(array: Any) -> str:
    return f"[{listing(map(repr, array.ravel().tolist()), most=5)}]"


def _survives(array: Any, dtype: tf.DType) -> bool:
    """Judged by the values: weights.npz keeps bfloat16 as float32, which loses nothing."""
    if dtype == tf.string or array.dtype.kind not in "biuf":
        return bool(dtype == tf.string and array.dtype.kind in "SUO")
    with np.errstate(all="ignore"):
        cast = array.astype(dtype.as_numpy_dtype, copy=False)
        same = np.array_equal(cast.astype(array.dtype, copy=False), array, equal_nan=True)
        return same and np.array_equal(cast < 0, array < 0)


def _bounded(name: str, array: Any, stage: LoadStage, context: Context) -> Any:
    model = context.model
    value = array.astype(tf.as_dtype(model.variables[name].dtype).as_numpy_dtype, copy=False)
    if not model.has_bounds(name):
        return value
    clipped = model.bounded(name, tf.constant(value)).numpy()
    if not np.array_equal(clipped, value, equal_nan=True):
        message = f"the file's {name!r} lies outside its `bounds`, and is clipped to them"
        context.listener(Noted(Diagnostic(stage.file.at, message, "", "warning")))
    return clipped


def _nothing_in_common(stage: LoadStage, model: BuiltModel) -> InputError:
    theirs, ours = (
        listing(sorted(names), most=6) or "nothing"
        for names in (matching.renamed(stage), [*model.variables, *model.state])
    )
    guess = _likely_renames(stage, model)
    pairs = ", ".join(f"{_written(old)}: {_written(new)}" for old, new in guess)
    return input_error(
        stage.file.at,
        f"nothing would be loaded: {stage.file.value.name} has {theirs}, but the graph has {ours}",
        f"Going by the shapes, try `rename: {{{pairs}}}`."
        if guess
        else "Match the names with `rename: {IN_THE_FILE: IN_THE_GRAPH}`.",
    )


def _likely_renames(stage: LoadStage, model: BuiltModel) -> list[tuple[str, str]]:
    """Pairs each array with the one variable of its shape whose name ends most like its own."""
    by_shape = defaultdict(list)
    for name, variable in model.variables.items():
        by_shape[tuple(variable.shape)].append(name.split(".")[::-1])
    votes: Counter[tuple[str, str]] = Counter()
    for name, array in matching.stored(stage).items():
        old = name.split(".")[::-1]
        shared = [(_agreeing(old, new), new) for new in by_shape[array.shape]]
        most = max((length for length, _ in shared), default=0)
        if len(best := [new for length, new in shared if length == most]) == 1:
            votes[".".join(old[most:][::-1]), ".".join(best[0][most:][::-1])] += 1
    chosen: dict[str, str] = {}
    for (before, after), _ in votes.most_common(6):
        if after not in chosen.values():
            chosen.setdefault(before, after)
    return sorted(chosen.items())


def _agreeing(first: list[str], second: list[str]) -> int:
    return len(list(takewhile(bool, map(str.__eq__, first, second))))


def _written(name: str) -> str:
    return name if name.replace(".", "_").isidentifier() else json.dumps(name)
