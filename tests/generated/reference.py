"""Runs a generated spec in eager Keras, by the manual's rules. It shares no code with the backend.

Masks are passed by hand, since Keras's own passing of them is not to be trusted.
"""

import re
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from tfpipe.seeds import derive, permutation

FUNCTIONS = {"tanh": tf.tanh, "where": tf.where, "concatenate": keras.ops.concatenate}


@dataclass
class Node:
    reads: list
    config: dict | str  # a layer's, or an expression
    origin: str  # the node that owns the layer
    scope: str = ""


def flattened(declared):
    nodes = {}
    for name, node in declared.items():
        if name == "loss":
            break
        if isinstance(node, str):
            nodes[name] = Node(re.findall(r"\b(?:\w+_\d+|x)\b", node), node, name)
            continue
        origin = node.get("reuse", name)
        source = node["in"]["query"] if isinstance(node["in"], dict) else node["in"]
        if "layers" not in declared[origin]:
            nodes[name] = Node([source], declared[origin], origin)
            continue
        for layer in declared[origin]["layers"]:
            inner = f"{name}.{layer['name']}"
            nodes[inner], source = Node([source], layer, f"{origin}.{layer['name']}", name), inner
        nodes[name] = Node([source], "result", origin)
    return nodes


class Seed(keras.random.SeedGenerator):
    def next(self, ordered=True):
        return tf.constant(self.value, tf.int32)


class Reference:
    def __init__(self, spec, initial):
        self.seed, self.dtype = spec["seed"], spec["graph"]["dtype"]
        self.nodes = flattened(spec["graph"]["nodes"])
        self.data = {
            name: tf.constant(column, spec["graph"]["inputs"][name].get("dtype", self.dtype))
            for name, column in spec["data"]["d"]["values"].items()
        }
        self.layers = {}
        self.forward(self.data)
        self.variables = {}
        for name, layer in self.layers.items():
            for variable in layer.weights:
                inner = variable.path.split("/")[-2:] if name.startswith("att") else [variable.name]
                self.variables[".".join([name, *inner])] = variable
        for name, variable in self.variables.items():
            if variable.trainable:
                variable.assign(initial[name])

    def layer(self, node, x):
        if node.origin not in self.layers:
            config = {k: v for k, v in node.config.items() if k not in ("type", "in", "name")}
            kind = node.config["type"]
            if penalty := config.get("kernel_regularizer"):
                config["kernel_regularizer"] = keras.regularizers.L2(penalty["l2"])
            if kind == "Embedding":
                config.setdefault("input_dim", int(tf.reduce_max(x)) + 1)
            if "Lookup" not in kind:
                config["dtype"] = self.dtype
            layer = getattr(keras.layers, kind)(**config, name=node.origin)
            if hasattr(layer, "adapt"):
                layer.adapt(x.numpy())
            self.layers[node.origin] = layer
        return self.layers[node.origin]

    def forward(self, batch, training=(), stopped=(), stage="", step=0):
        values, masks = dict(batch), {}
        for name, node in self.nodes.items():
            x, mask = values[node.reads[0]], masks.get(node.reads[0])
            if node.config == "result":
                value = x
            elif isinstance(node.config, str):
                python = re.sub(r"(.*) if (.*) else (.*)", r"where(\2, \1, \3)", node.config)
                value = eval(python, FUNCTIONS | values)
            else:
                layer = self.layer(node, x)
                if hasattr(layer, "seed_generator"):
                    key = derive(self.seed, "draw", stage, name, 0)
                    vars(layer)["seed_generator"] = seed = Seed(0)
                    seed.value = [key >> 33, key % 2**31 ^ step]
                value = called(layer, node.config, x, mask, name in training)
                if node.config.get("mask_zero"):
                    mask = x != 0
            values[name] = tf.stop_gradient(value) if name in stopped else tf.identity(value)
            masks[name] = mask if len(value.shape) == 3 else None
        return values["head"]

    def upstream(self, names, cut=()):
        found = {name for name in names if name in self.nodes and name not in cut}
        return found.union(*(self.upstream(self.nodes[name].reads, cut) for name in found))

    def owned(self, nodes):
        origins = {self.nodes[name].origin for name in nodes}
        return {v for v in self.variables if any(v.startswith(f"{o}.") for o in origins)}

    def under(self, selectors):
        origins = {self.nodes[name].origin for name in selectors}
        return {n for n, node in self.nodes.items() if node.origin.split(".")[0] in origins}

    def exclusions(self, stage):
        """The variables that train, and the nodes in training mode."""
        held = {self.nodes[name].origin for name in self.upstream(stage.get("hold", []))}
        frozen = {name for name, node in self.nodes.items() if node.origin in held}
        frozen |= self.under(stage.get("freeze", []))
        free = self.variables.keys() - self.owned(frozen)
        if "only" in stage:
            free &= self.owned(self.under(stage["only"]))
        trained = free & self.owned(self.upstream(["head"], stage.get("stop_gradient", [])))
        for name, node in self.nodes.items():
            own = self.owned([name])
            if own and own.isdisjoint(trained):
                frozen.add(name)
            elif not own and node.scope and "only" in stage:
                frozen |= {name} if self.owned([node.scope]).isdisjoint(free) else set()
        variables = [v for n, v in self.variables.items() if n in trained and v.trainable]
        return variables, self.nodes.keys() - frozen

    def train(self, stage):
        """Gives the last epoch's metrics."""
        variables, training = self.exclusions(stage)
        arguments = {key: value for key, value in stage["optimizer"].items() if key != "type"}
        optimizer = getattr(keras.optimizers, stage["optimizer"]["type"])(**arguments)
        count, size, step = len(self.data["y"]), stage["batch_size"], 0
        for epoch in range(stage["epochs"]):
            order, totals = np.arange(count), np.zeros(2)
            if stage["shuffle"] and size < count:
                order = permutation(derive(self.seed, "shuffle", stage["name"], epoch), count)
            for start in range(0, count, size):
                batch = {n: tf.gather(c, order[start : start + size]) for n, c in self.data.items()}
                with tf.GradientTape() as tape:
                    stopped = stage.get("stop_gradient", [])
                    logits = self.forward(batch, training, stopped, stage["name"], step)
                    entropy = cross_entropy(batch["y"], logits)
                    loss = entropy + penalties(variables)
                gradients = tape.gradient(loss, [variable.value for variable in variables])
                optimizer.apply(list(map(tf.convert_to_tensor, gradients)), variables)
                totals += np.array([loss, entropy]) * len(logits) / count
                step += 1
        metrics = dict(zip(["loss", *stage["metrics"]], totals, strict=False))
        if "validation" in stage:
            metrics["val_loss"] = float(self.evaluate()["loss"] + penalties(variables))
        return metrics

    def evaluate(self):
        logits = self.forward(self.data)
        loss = float(cross_entropy(self.data["y"], logits))
        return {"loss": loss, "entropy": loss, "spread": np.sqrt(np.mean(np.square(logits)))}


def called(layer, config, x, mask, training):
    if isinstance(layer, keras.layers.MultiHeadAttention):
        causal = config["in"].get("use_causal_mask", False)
        return layer(x, x, query_mask=mask, value_mask=mask, use_causal_mask=causal)
    masked = keras.layers.RNN, keras.layers.GlobalAveragePooling1D, keras.layers.BatchNormalization
    return layer(x, training=training, **({"mask": mask} if isinstance(layer, masked) else {}))


def cross_entropy(labels, logits):
    return -tf.reduce_mean(tf.gather(tf.nn.log_softmax(logits), labels, batch_dims=1))


def penalties(variables):
    return sum(v.regularizer(v.value) for v in variables if v.regularizer)
