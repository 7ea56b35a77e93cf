"""Gives the built layers beneath each `lora` their adapters, named and seeded."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from tfpipe.backend.compat import keras_layers
from tfpipe.backend.core.built_model import BuiltModel
from tfpipe.backend.layers.lora import LoraAdapter, kernel_of
from tfpipe.backend.runtime.rng import seeded
from tfpipe.errors import Problems
from tfpipe.graph.lora import lora_scopes, targets
from tfpipe.graph.variables import VariableInfo
from tfpipe.spec.types import Lora


def add_adapters(model: BuiltModel, problems: Problems) -> None:
    scopes = lora_scopes(model.graph)
    names = {id(variable): name for name, variable in model.variables.items()}
    layers: dict[str, dict[str, Any]] = defaultdict(dict)  # by scope, then by the kernel's name
    for node in filter(scopes.__contains__, model.layers):
        for layer in keras_layers.all_layers(model.layers[node]):
            if (kernel := kernel_of(layer)) is not None:
                layers[scopes[node].name][names[id(kernel)]] = layer

    for name, scope in scopes.items():
        if name == scope.name and scope.lora:
            own = layers[name]
            embeddings = [each for each in own if model.variables[each].name == "embeddings"]
            kernels = [each for each in own if each not in embeddings]
            with problems.catching():
                for kernel in targets(scope, kernels, embeddings):
                    _add(model, own[kernel], kernel, scope.lora)


def _add(model: BuiltModel, layer: Any, kernel: str, lora: Lora) -> None:
    node = model.info[kernel].node
    adapter = model.adapters[kernel] = LoraAdapter(layer, model.variables[kernel], lora)
    # A second `kernel` under one name is `kernel_2`, and its adapter `lora_a_2`.
    path, _, number = kernel.rpartition(adapter.kernel.name)
    a, b = (path + variable.name + number for variable in (adapter.a, adapter.b))
    initializer: Any = seeded(adapter.initializer, model.graph.seed_of(node, model.seed), a)
    adapter.a.assign(initializer(adapter.a.shape, dtype=adapter.a.dtype))
    model.variables |= {a: adapter.a, b: adapter.b}
    model.info |= dict.fromkeys((a, b), VariableInfo(node, "trainable", is_adapter=True))
