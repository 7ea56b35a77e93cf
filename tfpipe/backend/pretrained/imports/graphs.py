"""Imports a stored graph: a checkpoint, a GraphDef or a SavedModel."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfpipe.backend.graphdef.graphs import node_name
from tfpipe.backend.graphdef.model import Arrays, Model
from tfpipe.backend.graphdef.passes.inject import inject_constants
from tfpipe.backend.pretrained import opener
from tfpipe.backend.pretrained.imports import custom_gradients, rewriting, saved_models, variables
from tfpipe.backend.pretrained.imports.graph_layers import GraphInputs, Original, SubgraphCall
from tfpipe.backend.pretrained.imports.graph_nodes import GraphNodes
from tfpipe.backend.pretrained.imports.splitting import Subgraph, innermost, split
from tfpipe.backend.pretrained.imports.unfolding import OPAQUE
from tfpipe.backend.pretrained.sources import files, names, stored
from tfpipe.backend.pretrained.sources.files import OpenedGraph
from tfpipe.backend.pretrained.sources.modes import find_modes
from tfpipe.backend.pretrained.sources.source import Source
from tfpipe.backend.runtime.failures import errors_at
from tfpipe.errors import Diagnostic, InputError, Position, Problems, input_error, listing, suggest
from tfpipe.graph.nodes import ImportedNodes, ImportNode
from tfpipe.spec.types.imports import ImportDecl

DEFAULT_SIGNATURE = "serving_default"

# The readers of graphs speak of `tfpipe export`, whose flags are keys here.
_AS_KEYS = {
    r"--constant '?([^=]+)=([^\s']+)'?": r"`constants: {\1: \2}`",
    r"--checkpoint( PREFIX)?": "`checkpoint`",
    r"--input( TENSOR)?": "`in`",
    r"--output": "`outputs`",
}


def import_graph(node: ImportNode, problems: Problems) -> ImportedNodes:
    decl = node.decl
    assert decl.path is not None
    with _placed(decl.path.at):
        opened = opener.open_graph(decl.path.value)
    signature = _signature(opened, decl)
    if (
        signature
        and _is_plain_call(opened, signature, decl)
        and (loaded := saved_models.load_signature(opened, signature, node))
    ):
        return loaded
    with _placed(node.at), errors_at(node.at, f"{decl.path.value.name} cannot be imported"):
        request = _request(opened, signature, decl)
        problems.add(*(_reworded(each, node.at) for each in request.diagnostics))
        return _unfold(opened, request, node)


def _reworded(diagnostic: Diagnostic, at: Position) -> Diagnostic:
    hint = diagnostic.hint
    for flag, key in _AS_KEYS.items():
        hint = re.sub(flag, key, hint)
    return replace(diagnostic, at=diagnostic.at or at, hint="" if " --" in hint else hint)


@contextmanager
def _placed(at: Position) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(*(_reworded(each, at) for each in error.diagnostics)) from error


def _signature(opened: OpenedGraph, decl: ImportDecl) -> str | None:
    """None if `outputs` needs none, and the model has no default one."""
    assert decl.path is not None
    name = decl.signature.value if decl.signature else DEFAULT_SIGNATURE
    if name in opened.signatures:
        return name
    if decl.signature or (opened.signatures and not decl.outputs):
        hint = suggest(name, opened.signatures, "signatures") or "Name tensors under `outputs`."
        message = f"{decl.path.value.name} has no signature {name!r}"
        raise input_error((decl.signature or decl.path).at, message, hint)
    if not decl.outputs:
        likely = names.candidates(opened)
        example = f"`outputs: {{out: {likely[0] if likely else 'TENSOR'}}}`"
        hint = f"Write {example}. The likely ones are {listing(likely, 5)}." if likely else example
        raise input_error(decl.at, "the import of a graph needs `outputs`", hint)
    return None


def _keeps_signature_names(decl: ImportDecl) -> bool:
    return decl.trainable is None and not decl.outputs


def _is_plain_call(opened: OpenedGraph, signature: str, decl: ImportDecl) -> bool:
    """Whether it only calls a signature of TensorFlow 2, on any number of rows."""
    inputs = opened.signatures[signature].inputs
    specs = [tf.TensorSpec(tf.TensorShape(each.tensor_shape)) for each in inputs.values()]
    return (
        _keeps_signature_names(decl)
        and opened.meta.HasField("object_graph_def")
        and not (decl.constants or decl.checkpoint or _batch_size(specs))
        and not (isinstance(decl.wiring, Mapping) and decl.wiring.keys() - set(inputs))
    )


def _batch_size(specs: Sequence[tf.TensorSpec]) -> int | None:
    """The fixed size that the inputs' first axes have, if none of them is free."""
    sizes = [spec.shape[0] for spec in specs if spec.shape.rank]
    return max(sizes, key=sizes.count) if sizes and None not in sizes else None


@dataclass(frozen=True)
class _Request:
    """The part of a graph that an import asks for. The values are the source's own names."""

    source: Source
    inputs: Mapping[str, str]  # by the keys of `in`
    outputs: Mapping[str, str]  # by label
    defaults: Arrays  # of the other inputs
    checkpoint: Path | None
    diagnostics: Sequence[Diagnostic]


def _request(opened: OpenedGraph, signature: str | None, decl: ImportDecl) -> _Request:
    keys = opened.signatures[signature] if signature else None

    def qualified(name: str, side: str) -> str:
        return f"{signature}:{name}" if keys and name in getattr(keys, side) else name

    wanted = {label: qualified(each.value, "outputs") for label, each in decl.outputs or ()}
    outputs = {}
    for label, each in decl.outputs or ():
        with _placed(each.at):
            outputs[label] = names.find_output(opened, wanted[label]).name
    if keys and not wanted:
        outputs = {key: key for key in sorted(keys.outputs)}
        wanted = {key: qualified(key, "outputs") for key in outputs}
    constants = []
    for name, given in decl.constants or ():
        with _placed(given.at):
            names.find_constant(opened, name, signature)
        text = given.value if isinstance(given.value, str) else json.dumps(given.value)
        constants.append((name, text))
    typed = sorted(decl.wiring) if isinstance(decl.wiring, Mapping) else []
    for name in typed:
        assert isinstance(decl.wiring, Mapping)
        with _placed(decl.wiring[name].at):
            names.find_input(opened, name, signature)
    checkpoint = files.find_checkpoint(decl.checkpoint.value) if decl.checkpoint else None
    source = stored.read(opened, list(wanted.values()), constants, checkpoint, typed)

    model = source.model
    modes = find_modes(model.graph)
    switches = [name for name, tensor in model.inputs.items() if node_name(tensor) in modes]
    if not typed:
        typed = sorted(model.inputs.keys() - source.defaults.keys())
        if keys and not decl.outputs:  # a signature takes all its inputs, needed or not
            typed = sorted(set(keys.inputs).difference(name for name, _ in constants))
    inputs = {name: source.aliases.get(names.plain(name), names.plain(name)) for name in typed}
    left = [name for name in model.inputs if name not in inputs.values()]
    for name in left:
        placeholder = node_name(model.inputs[name])
        has_default = any(
            node.name == placeholder and node.op != "Placeholder" for node in model.graph.node
        )
        if name in switches and not has_default:
            value = json.dumps(source.defaults[name].tolist())
            message = f"{name!r} is {modes[placeholder].role}, and has no value"
            raise input_error(
                None, message, f"For inference, add `constants: {{{name}: {value}}}`."
            )
        if name not in source.defaults:
            message = f"the outputs also need the input {name!r}"
            raise input_error(None, message, "Add it to `in` or to `constants`.")
    fed = [repr(name) for name in switches if name not in left]
    diagnostics = [each for each in source.diagnostics if not each.message.startswith(tuple(fed))]
    defaults = {name: source.defaults[name] for name in left}
    return _Request(source, inputs, outputs, defaults, checkpoint or opened.checkpoint, diagnostics)


def _unfold(opened: OpenedGraph, request: _Request, node: ImportNode) -> ImportedNodes:
    model = request.source.model
    model = inject_constants(
        model, {node_name(model.inputs[name]): value for name, value in request.defaults.items()}
    )
    stored_specs = model.specs()[0]
    size = _batch_size(list(stored_specs.values()))
    specs = {name: _with_free_batch(spec, size) for name, spec in stored_specs.items()}
    weights = variables.stored_weights(model, opened)
    others: Arrays = {}
    if _keeps_signature_names(node.decl):  # a spec may name any that TensorFlow's loader lists
        weights = {**weights, **variables.feedable(model)}
        others = {**weights, **variables.unread(model, opened, request.checkpoint)}
    free = rewriting.replace_nodes(model, {node_name(model.inputs[n]): specs[n] for n in specs})
    fed, seeds = rewriting.with_fed_seeds(rewriting.with_fed_weights(free, weights))
    flow = variables.Dataflow(fed.graph, fed.inputs.values())
    weights = {name: value for name, value in weights.items() if name in flow.nodes}
    parts = split(fed, weights, seeds)

    saved = variables.saved_variables(opened)
    statistics = variables.running_statistics(flow, weights)
    listed = {**weights, **others}
    paths = {name: saved.get(name, (name, True))[0] for name in listed}
    results = {label: node_name(fed.outputs[name]) for label, name in request.outputs.items()}
    naming = _Naming(node, list(request.inputs), paths, results, parts)
    nodes, named = naming.nodes, naming.of_graph_nodes
    for name, value in listed.items():
        may_train = saved.get(name, (name, True))[1] and name not in statistics
        nodes.variable(named[name], value, bool(node.decl.trainable) and may_train)
    for name, own in zip(request.inputs.values(), naming.inputs, strict=True):
        if name in fed.inputs:
            named[node_name(fed.inputs[name])] = own

    shapes = _shapes_at_size(fed, stored_specs) if size else {}
    for part in parts:
        name = named[part.result]
        layer = SubgraphCall(part, weights, seeds, size, shapes, (name, node.at))
        nodes.layer(name, "Graph", layer, [named[n] for n in part.operands if n not in seeds])

    unused: Any = tf.TensorSpec(None)
    by_key = {
        key: specs.get(name) or _signature_spec(opened, key) or unused
        for key, name in request.inputs.items()
    }
    compared = {named[results[label]]: name for label, name in request.outputs.items()}
    behind = custom_gradients.nodes_behind(model) & named.keys()
    behind -= {part.result for part in parts}
    original = Original(
        request.source,
        [*request.inputs.values()],
        compared,
        request.defaults,
        size,
        sorted(named[name].removeprefix(f"{node.name}.") for name in behind),
    )
    nodes.inputs(naming.entry, naming.inputs, GraphInputs(by_key, original))
    return nodes.finished(naming.entry, naming.outputs)


def _signature_spec(opened: OpenedGraph, key: str) -> tf.TensorSpec | None:
    """For an input that no output needs."""
    found = (each.inputs[key] for each in opened.signatures.values() if key in each.inputs)
    return next((tf.TensorSpec(None, tf.as_dtype(info.dtype)) for info in found), None)


def _with_free_batch(spec: tf.TensorSpec, size: int | None) -> tf.TensorSpec:
    is_fixed = size and spec.shape.rank and spec.shape[0] == size
    return tf.TensorSpec([None, *spec.shape[1:]], spec.dtype) if is_fixed else spec


def _shapes_at_size(model: Model, specs: Mapping[str, tf.TensorSpec]) -> dict[str, tf.TensorShape]:
    fixed = rewriting.replace_nodes(model, {node_name(model.inputs[n]): specs[n] for n in specs})
    return {op.name: op.outputs[0].shape for op in fixed.imported().get_operations() if op.outputs}


class _Naming:
    """`paths` has each weight's name in the file, and `results` each output's node in the graph."""

    def __init__(
        self,
        node: ImportNode,
        inputs: Sequence[str],
        paths: Mapping[str, str],
        results: Mapping[str, str],
        parts: Sequence[Subgraph],
    ) -> None:
        self.of_graph_nodes: dict[str, str] = {}
        if _keeps_signature_names(node.decl):
            self.nodes = GraphNodes(node.name, node.at, [OPAQUE])
            self.entry, self.inputs = self.nodes.input_names(inputs)
            self.outputs = self._in_one_scope(paths, results, parts)
        else:
            self.nodes = GraphNodes(node.name, node.at, results)
            self.outputs = self._by_name_scope(paths, results, parts)
            self.entry, self.inputs = self.nodes.input_names(inputs)

    def _in_one_scope(
        self, paths: Mapping[str, str], results: Mapping[str, str], parts: Sequence[Subgraph]
    ) -> list[str]:
        nodes, named = self.nodes, self.of_graph_nodes
        for name, path in {**paths, **{part.result: part.result for part in parts}}.items():
            named[name] = nodes.name(f"{OPAQUE}/{saved_models.flat_name(path)}")
        whole = nodes.scopes[OPAQUE]
        nodes.set_outputs({whole: [named[name] for name in results.values()]})
        nodes.results(whole, [nodes.name(label.replace("/", "_")) for label in results])
        return [whole]

    def _by_name_scope(
        self, paths: Mapping[str, str], results: Mapping[str, str], parts: Sequence[Subgraph]
    ) -> list[str]:
        nodes, named = self.nodes, self.of_graph_nodes
        for name, path in sorted(paths.items(), key=lambda item: item[1].split("/")):
            if path in results:
                message = f"the output {path!r} has the name of a variable"
                raise input_error(None, message, "Give it another key under `outputs`.")
            named[name] = nodes.name(path)

        values: dict[str, list[str]] = defaultdict(list)  # what each scope hands on
        outputs = {}
        for label, name in results.items():
            if label in nodes.scopes:  # as `logits` with the variable `logits/kernel`
                named[name] = named.get(name) or nodes.name(f"{label}/output")
                outputs[nodes.scopes[label]] = [named[name]]
            elif name in named:
                nodes.results(named[name], [nodes.name(label.replace("/", "_"), own=True)])
            else:
                named[name] = nodes.name(label.replace("/", "_"), own=True)
        for part in parts:
            scope = innermost(part.result, nodes.scopes)
            if part.result not in named:
                inner = part.result.removeprefix(f"{scope}/").replace("/", "_")
                named[part.result] = nodes.name(f"{scope}/{inner}" if scope else inner)
            if scope:
                values[nodes.scopes[scope]].append(named[part.result])
        nodes.set_outputs({scope: found[-1:] for scope, found in values.items()} | outputs)
        return [named[name] for name in results.values()]
