"""The models of speed.py and rivals.py, written once for both tfpipe and Keras."""

from typing import Any, NamedTuple

THREADS, CLASSES = 2, 10
DATA, BASE = "data.npz", "base.keras"
FILTERS, HEADS, WIDTH, INSIDE = 32, 4, 64, 256  # of the residual net and of the encoder

Nodes = dict[str, dict[str, Any]]


class Workload(NamedTuple):
    title: str
    shape: tuple[int, ...]
    layers: list[dict[str, Any]]
    batch_size: int
    steps_per_epoch: int  # whole executions of the tuned `fit`, where the data is large enough
    epochs: int
    frozen_base: bool = False
    replicas: int = 1  # of tfpipe alone; they share the threads
    body: Nodes | None = None  # from the input `x` to the layers, which read its last node

    @property
    def steps(self) -> int:
        return self.steps_per_epoch * self.epochs


def dense(*hidden: int) -> list[dict[str, Any]]:
    layers = [{"type": "Dense", "units": units, "activation": "relu"} for units in hidden]
    return [*layers, {"type": "Dense", "units": CLASSES}]


def convolution(filters: int) -> list[dict[str, Any]]:
    layer = {"type": "Conv2D", "filters": filters, "kernel_size": 3, "activation": "relu"}
    return [layer, {"type": "MaxPooling2D"}]


def residual_blocks(count: int) -> Nodes:
    layer = {"type": "Conv2D", "filters": FILTERS, "kernel_size": 3, "padding": "same"}
    normalized = [layer | {"use_bias": False}, {"type": "BatchNormalization"}]
    relu = {"type": "Activation", "activation": "relu"}
    nodes: Nodes = {"block0": {"in": "x", "layers": [*normalized, relu]}}
    for i in range(1, count + 1):
        nodes[f"branch{i}"] = {"in": f"block{i - 1}", "layers": [*normalized, relu, *normalized]}
        nodes[f"block{i}"] = {
            "in": [f"block{i - 1}", f"branch{i}"],
            "layers": [{"type": "Add"}, relu],
        }
    return nodes


def encoder_layers(count: int) -> Nodes:
    attention = {"type": "MultiHeadAttention", "num_heads": HEADS, "key_dim": WIDTH // HEADS}
    added = [{"type": "Add"}, {"type": "LayerNormalization"}]
    inside = {"type": "Dense", "units": INSIDE, "activation": "relu"}
    nodes: Nodes = {}
    for i in range(count):
        x = next(reversed(nodes), "x")
        nodes[f"attention{i}"] = {"in": {"query": x, "value": x}, **attention}
        nodes[f"attended{i}"] = {"in": [x, f"attention{i}"], "layers": added}
        nodes[f"fed{i}"] = {
            "in": f"attended{i}",
            "layers": [inside, {"type": "Dense", "units": WIDTH}],
        }
        nodes[f"encoded{i}"] = {"in": [f"attended{i}", f"fed{i}"], "layers": added}
    return nodes


CONV = Workload(
    "two convolutions on 28x28, batch 128",
    (28, 28, 1),
    [*convolution(16), *convolution(32), {"type": "Flatten"}, *dense()],
    batch_size=128,
    steps_per_epoch=64,
    epochs=4,
)
LSTM = Workload(
    "LSTM(32) over 30 steps, batch 32",
    (30, 8),
    [{"type": "LSTM", "units": 32}, *dense()],
    batch_size=32,
    steps_per_epoch=384,
    epochs=4,
)
WORKLOADS = {
    "small": Workload("dense 64-64-32-10, batch 32", (64,), dense(64, 32), 32, 1600, 8),
    "wide": Workload("dense 784-512-256-10, batch 128", (784,), dense(512, 256), 128, 192, 4),
    "conv": CONV,
    "mirrored_conv": CONV._replace(title="the same, as two replicas of one thread", replicas=2),
    "lstm": LSTM,
    # `jit: auto` compiles only a stage that is long enough to repay it.
    "long_lstm": LSTM._replace(title="the same LSTM, four times as long", epochs=16),
    "encoder": Workload(
        "two encoder layers (64 tokens, width 64, 4 heads, 256 inside), batch 32",
        (64, WIDTH),
        [{"type": "GlobalAveragePooling1D"}, *dense()],
        batch_size=32,
        steps_per_epoch=32,
        epochs=4,
        body=encoder_layers(2),
    ),
    "residual": Workload(
        "two residual blocks of 32 filters with batch norm on 32x32, batch 64",
        (32, 32, 3),
        [{"type": "GlobalAveragePooling2D"}, *dense()],
        batch_size=64,
        steps_per_epoch=32,
        epochs=2,
        body=residual_blocks(2),
    ),
    "large_images": Workload(
        "one residual block on 112x112, batch 32",
        (112, 112, 3),
        [{"type": "GlobalAveragePooling2D"}, *dense()],
        batch_size=32,
        steps_per_epoch=8,
        epochs=2,
        body=residual_blocks(1),
    ),
    "frozen": Workload(
        "a new head on a frozen MobileNetV2, 20 epochs",
        (96, 96, 3),
        [{"type": "GlobalAveragePooling2D"}, *dense()],
        batch_size=32,
        steps_per_epoch=12,
        epochs=20,
        frozen_base=True,
    ),
}
