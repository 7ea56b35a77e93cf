"""Gives the nodes of the inputs and outputs their public names: `x:0`, `encoder.fc:0`."""

from __future__ import annotations

from dataclasses import replace

from tfpipe.backend.graphdef.graphs import node_name, renamed, unused_name
from tfpipe.backend.graphdef.model import Model


def name_endpoints(model: Model) -> Model:
    """An output that has an input's name is that input. Any other gets an `Identity` of its own,
    unless its node has the name already.
    """
    _, output_specs = model.specs()
    names = _new_names(model)
    graph = model.copy_of_graph()
    for node in graph.node:
        node.name = names.get(node.name, node.name)
        node.input[:] = [renamed(reference, names) for reference in node.input]
    for name, tensor in model.outputs.items():
        if name not in model.inputs and name not in _already_named(model):
            node = graph.node.add(name=name, op="Identity", input=[renamed(tensor, names)])
            node.attr["T"].type = output_specs[name].dtype.as_datatype_enum
    return replace(
        model,
        graph=graph,
        weights={names.get(name, name): value for name, value in model.weights.items()},
        inputs={name: f"{name}:0" for name in model.inputs},
        outputs={name: _tensor(name) for name in model.outputs},
    )


def _tensor(name: str) -> str:
    return name if ":" in name else f"{name}:0"


def _new_names(model: Model) -> dict[str, str]:
    """Inputs take their names, and inner nodes that happen to have a public name give way."""
    names = {node_name(tensor): name for name, tensor in model.inputs.items()}
    public = {*model.inputs, *model.outputs}
    names |= {name: name for name in map(node_name, _already_named(model)) if name not in names}
    taken = public | {node.name for node in model.graph.node}
    for node in model.graph.node:
        if node.name in public and node.name not in names:
            names[node.name] = unused_name(node.name, taken)
            taken.add(names[node.name])
    return names


def _already_named(model: Model) -> set[str]:
    inputs = {node_name(tensor) for tensor in model.inputs.values()}
    named = {name for name, tensor in model.outputs.items() if tensor == _tensor(name)}
    return named - inputs - set(model.inputs)
