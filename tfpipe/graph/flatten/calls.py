"""Checks calls of functions and layers against the signatures generated from Keras."""

from __future__ import annotations

from collections.abc import Mapping

from tfpipe.errors import Position, Problems, listing, nearest, suggest
from tfpipe.graph.nodes import ImportedConfig, LayerNode, MetricNode
from tfpipe.spec.expressions import Call, Items
from tfpipe.spec.keras import catalog, hints, releases
from tfpipe.wording import counted

RANDOM_FUNCTIONS = ("random_normal", "random_uniform")


def check_function_call(call: Call, problems: Problems) -> None:
    name = call.function.text
    functions = catalog.functions()
    if name not in functions:
        if catalog.is_complete():
            hint = _function_hint(name) if problems.may_suggest() else ""
            problems.error(call.function.at, f"unknown function {name!r}", hint)
        return
    loss = functions.get(f"losses.{name}")
    for keyword in call.keywords:
        if loss and keyword in loss.parameters and keyword not in functions[name].parameters:
            problems.error(
                call.keyword_at[keyword],
                f"{name} is the one of keras.ops, which has no argument {keyword!r}",
                f"Write losses.{name}(...) for the one of keras.losses.",
            )
            return
    _check_arguments(name, functions[name], len(call.arguments), call.keyword_at, call.at, problems)
    by_position = zip(functions[name].parameters, call.arguments, strict=False)
    given = {key: value.at for key, value in by_position} | dict(call.keyword_at)
    releases.check(name, call.function.at, given, problems)


def check_layer_call(node: LayerNode, problems: Problems) -> None:
    keyword_at = {name: value.at for name, value in node.keywords.items()}
    if "training" in keyword_at:
        problems.error(
            keyword_at["training"],
            "`training` is not passed through `in`",
            "The stage sets the mode. To force it, write `training:` beside `type:`.",
        )
        return
    if isinstance(node.config, ImportedConfig):
        return  # its class need not be in the catalog
    signature = catalog.layer_call(node.config.type)
    if "images" in keyword_at and signature.parameters == ("data",):
        message = f"{node.config.type} takes one dictionary, as its argument `data`"
        problems.error(keyword_at["images"], message, "Write `in: {data: {images: ...}}`.")
        return
    _check_arguments(
        f"the call of {node.config.type}",
        signature,
        0 if node.argument is None else 1,
        keyword_at,
        node.expressions[0].at if node.expressions else node.at,
        problems,
        missing_hint="Give `in` as a mapping of the call's arguments: {}.",
    )


def check_metric_call(node: MetricNode, problems: Problems) -> None:
    signature = catalog.metric_update(node.config.type)
    # Any other expression may give a list, whose length only the build shows.
    if signature is None or not isinstance(node.argument, Items | None):
        return
    _check_arguments(
        f"the metric {node.config.type}",
        signature,
        0 if node.argument is None else len(node.argument.operands),
        {name: value.at for name, value in node.keywords.items()},
        node.expressions[0].at if node.expressions else node.at,
        problems,
        missing_hint="Give `in` as a list or a mapping of its arguments: {}.",
    )


def _function_hint(name: str) -> str:
    if name in catalog.classes("layer"):
        return f"It is a layer: declare a node {{type: {name}, in: ...}}."
    if meant := hints.function_meant(name):
        return f"Did you mean {meant!r}?"
    bare = name.rpartition(".")[2]
    if close := nearest(bare, catalog.functions()):
        return f"Did you mean {close[0]!r}?"
    return "The functions are those of keras.ops and keras.losses."


def _check_arguments(
    what: str,
    signature: catalog.Signature,
    positional: int,
    keyword_at: Mapping[str, Position],
    at: Position,
    problems: Problems,
    missing_hint: str = "Its arguments are {}.",
) -> None:
    known = listing(signature.parameters)
    if signature.positional is not None and positional > signature.positional:
        most = counted(signature.positional, "positional argument")
        message = f"{what} takes at most {most}, not {positional}"
        problems.error(at, message, f"Its arguments are {known}.")
        return
    filled = signature.parameters[:positional] if signature.positional is not None else ()
    unknown = [k for k in keyword_at if k not in signature.parameters and not signature.open]
    for keyword in unknown:
        hint = suggest(keyword, signature.parameters, "arguments")
        problems.error(keyword_at[keyword], f"{what} has no argument {keyword!r}", hint)
    for keyword in keyword_at.keys() & filled:
        problems.error(keyword_at[keyword], f"{what} is given {keyword!r} twice", "Remove one.")
    given = {*signature.parameters[:positional], *keyword_at}
    if not unknown and (missing := [name for name in signature.required if name not in given]):
        problems.error(
            at, f"{what} needs {listing(map(repr, missing))}", missing_hint.format(known)
        )
