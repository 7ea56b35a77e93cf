"""Writes small specs that mix the features, each a pure function of its seed.

No variable has a gradient that is only rounding error, as a bias before a batch normalization has:
an optimizer that normalizes would make a full step of it, and no two programs would agree.
"""

import random

STEPS, WIDTH, TOKENS, CLASSES = 5, 4, 7, 3

OPTIMIZERS = [
    {"type": "SGD", "learning_rate": 0.1},
    {"type": "SGD", "momentum": 0.9},
    {"type": "SGD", "momentum": 0.5, "nesterov": True},
    {"type": "Adam", "epsilon": 1e-4},
    {"type": "Adam", "epsilon": 1e-4, "amsgrad": True, "beta_2": 0.9},
    {"type": "AdamW", "epsilon": 1e-4, "weight_decay": 0.1},
    {"type": "RMSprop", "epsilon": 1e-5},
    {"type": "RMSprop", "epsilon": 1e-5, "momentum": 0.5, "centered": True},
    {"type": "Adadelta", "epsilon": 1e-4, "learning_rate": 1.0},
    {"type": "Adafactor", "epsilon_1": 1e-6},
    {"type": "Adagrad"},
    {"type": "Adamax", "epsilon": 1e-4},
    {"type": "Ftrl", "l2_regularization_strength": 0.01},
    {"type": "Lamb", "epsilon": 1e-4},
    {"type": "Lion", "learning_rate": 0.005},
    {"type": "Muon", "epsilon": 1e-4, "ns_steps": 2},
    {"type": "Nadam", "epsilon": 1e-4},
    {"type": "ScheduleFreeAdamW", "epsilon": 1e-4},
]
OPTIMIZER_OPTIONS = [
    *[{}] * 4,
    {"clipnorm": 0.1},
    {"clipvalue": 0.02},
    {"global_clipnorm": 0.2},
    {"weight_decay": 0.2},
]


class Graph:
    def __init__(self, rng, draws):
        self.rng, self.draws = rng, draws
        self.nodes = {}

    def add(self, stem, node):
        self.nodes[name := f"{stem}_{len(self.nodes)}"] = node
        return name

    def maybe(self, chance):
        return self.rng.random() < chance

    def dense(self):
        layer = {"name": "fc", "type": "Dense", "units": WIDTH, "activation": "tanh"}
        if self.maybe(0.25):
            layer["kernel_regularizer"] = {"type": "L2", "l2": 0.05}
        return layer

    def block(self, source):
        layers = [self.dense()]
        if self.maybe(0.6):
            layers.append({"name": "bn", "type": "BatchNormalization", "momentum": 0.6})
            layers[-1]["epsilon"] = 0.05
        if self.draws and self.maybe(0.5):
            noises = [{"type": "Dropout", "rate": 0.3}, {"type": "GaussianNoise", "stddev": 0.2}]
            layers.append({"name": "noise", **self.rng.choice(noises)})
        return self.add("block", {"in": source, "layers": layers})

    def recurrent(self, source, sequences):
        kind = self.rng.choice(["LSTM", "LSTM", "GRU", "SimpleRNN"])
        layer = {"type": kind, "in": source, "units": WIDTH, "return_sequences": sequences}
        return self.add("rnn", layer)

    def attention(self, source):
        wiring = {"query": source, "value": source}
        if self.maybe(0.3):
            wiring["use_causal_mask"] = True
        layer = {"type": "MultiHeadAttention", "num_heads": 2, "key_dim": 2, "use_bias": False}
        attended = self.add("attention", {**layer, "in": wiring})
        return self.add("sum", f"{attended} + {source}")

    def arithmetic(self, source):
        forms = ["-{0}", "tanh({0}) * 2", "{0} if {0} > 0 else {0} / 2", "1 - {0} ** 2"]
        return self.add("mixed", self.rng.choice(forms).format(source))

    def sequence(self):
        embedding = {"type": "Embedding", "input_dim": TOKENS, "output_dim": WIDTH}
        embedding |= {"mask_zero": self.maybe(0.85), "embeddings_initializer": "GlorotUniform"}
        first = last = self.add("tokens", {**embedding, "in": "ids"})
        ways = [self.attention, self.arithmetic, self.block]
        if self.maybe(0.6):  # the rarer, as a loop takes seconds to trace
            ways.append(lambda x: self.recurrent(x, True))
        for way in self.rng.sample(ways, self.rng.randint(0, 2)):
            last = way(last)
        pooled = [self.recurrent(last, False) if self.maybe(0.12) else self.pool(last)]
        if self.maybe(0.3):  # a second reader of the first mask
            pooled.append(self.pool(first))
        if self.maybe(0.25):
            pooled.append(self.pool(self.add("again", {"reuse": first, "in": "more"})))
        return pooled

    def pool(self, source):
        return self.add("pooled", {"type": "GlobalAveragePooling1D", "in": source})

    def vector(self):
        source = (
            self.add("scaled", {"type": "Normalization", "in": "x"}) if self.maybe(0.3) else "x"
        )
        block = self.block(source)
        if self.maybe(0.35):
            return [block, self.add("twin", {"reuse": block, "in": self.arithmetic("x")})]
        return [block]

    def category(self):
        column, kind = self.rng.choice([("colour", "StringLookup"), ("user", "IntegerLookup")])
        index = self.add("index", {"type": kind, "in": column})
        layer = {
            "type": "Embedding",
            "output_dim": WIDTH,
            "embeddings_initializer": "GlorotUniform",
        }
        return [self.add("category", {**layer, "in": index})]


def generate(seed, replicas=False):
    """Replicas draw other numbers than one device, so a spec with them has no random layer."""
    rng = random.Random(seed)
    shared = rng.random() < 0.06 and replicas
    graph = Graph(rng, draws=not shared)
    branches = [graph.sequence, graph.vector, graph.category]
    chosen = [
        way for way, chance in zip(branches, (0.6, 0.45, 0.25), strict=True) if graph.maybe(chance)
    ]
    features = [name for way in chosen or [graph.vector] for name in way()]
    features = graph.add("features", f"concatenate([{', '.join(features)}], axis=-1)")
    features = graph.block(features) if graph.maybe(0.4) else features
    selectable = list(graph.nodes)
    nodes = graph.nodes | {
        "head": {"type": "Dense", "in": features, "units": CLASSES},
        "loss": "sparse_categorical_crossentropy(y, head, from_logits=true)",
        "spread": "sqrt(mean(square(head)))",
        "entropy": {
            "type": "SparseCategoricalCrossentropy",
            "in": ["y", "head"],
            "from_logits": True,
        },
    }
    rows = rng.choice([8, 10, 11])
    stages = [_train(rng, "train", nodes, selectable)]
    if graph.maybe(0.08):
        stages.append(_train(rng, "tune", nodes, selectable))
    sizes = [1, 3, 256]
    stages += [
        {
            "type": "evaluate",
            "metrics": ["loss", "spread", "entropy"],
            "batch_size": rng.choice(sizes),
        },
        {"type": "predict", "outputs": ["head"], "batch_size": rng.choice(sizes)},
    ]
    runtime = {"distribute": "mirrored", "replicas": 2} if shared else {}
    if not shared and graph.maybe(0.15) and "StringLookup" not in repr(nodes):
        runtime["jit"] = "IntegerLookup" not in repr(nodes)
    return {
        "version": 1,
        "seed": seed,
        "runtime": runtime,
        "data": {"d": {"values": _values(rng, rows)}},
        "graph": {
            "dtype": "float64" if graph.maybe(0.15) else "float32",
            "inputs": {
                "ids": {"shape": [STEPS], "dtype": "int32"},
                "more": {"shape": [STEPS], "dtype": "int32"},
                "x": {"shape": [3]},
                "colour": {"dtype": "string"},
                "user": {"dtype": "int64"},
                "y": {"dtype": "int32"},
            },
            "nodes": nodes,
        },
        "stages": [{**stage, "data": "d"} for stage in stages],
    }


def _train(rng, name, nodes, selectable):
    optimizer = {"learning_rate": 0.02, **rng.choice(OPTIMIZERS), **rng.choice(OPTIMIZER_OPTIONS)}
    stage = {"name": name, "type": "train", "loss": "loss", "optimizer": optimizer, "epochs": 2}
    stage |= {"batch_size": rng.choice([4, 4, 16]), "shuffle": rng.random() < 0.7}
    stage["metrics"] = rng.choice([[], ["entropy"]])
    if rng.random() < 0.25:
        stage["validation"] = "d"
    weighted = [
        n for n in selectable if n.startswith(("block", "twin", "rnn", "att", "tok", "cat"))
    ]
    floats = [n for n in selectable if not n.startswith("index")]
    for key in rng.sample(["freeze", "only", "hold", "stop_gradient"], rng.choice([0, 1, 1, 1, 2])):
        stage[key] = [rng.choice(weighted if key in ("freeze", "only") else floats)]
    if "only" in stage:
        stage["only"].append("head")
    return stage


def _values(rng, rows):
    def padded():
        length = rng.randint(1, STEPS)
        return [rng.randrange(1, TOKENS) for _ in range(length)] + [0] * (STEPS - length)

    columns = {
        "ids": padded,
        "more": padded,
        "x": lambda: [round(rng.gauss(0.5, 1), 2) for _ in range(3)],
        "colour": lambda: rng.choice(["red", "green", "blue"]),
        "user": lambda: rng.choice([17, 100000001, 100000002]),
        "y": lambda: rng.randrange(CLASSES),
    }
    return {name: [draw() for _ in range(rows)] for name, draw in columns.items()}


def with_onlookers(spec):
    """Its train stages, with an unused node, and a metric that calls a layer on other values."""
    nodes = dict(spec["graph"]["nodes"])
    name = next((n for n in nodes if n.startswith("block")), "head")
    nodes["unused"] = "grad(head, head.kernel)"
    nodes["probe"] = {"reuse": name, "in": f"{nodes[name]['in']} + 3"}
    stages = [
        {**stage, "metrics": ["probe", *stage["metrics"]]}
        for stage in spec["stages"]
        if stage["type"] == "train"
    ]
    return {**spec, "graph": {**spec["graph"], "nodes": nodes}, "stages": stages}
