"""The models of speed.py, written once for both tfpipe and Keras."""

from typing import Any, NamedTuple

THREADS, CLASSES = 2, 10
DATA, BASE = "data.npz", "base.keras"


class Workload(NamedTuple):
    title: str
    shape: tuple[int, ...]
    layers: list[dict[str, Any]]
    batch_size: int
    steps_per_epoch: int  # whole executions of the tuned `fit`, where the data is large enough
    epochs: int
    frozen_base: bool = False
    replicas: int = 1  # of tfpipe alone; they share the threads

    @property
    def steps(self) -> int:
        return self.steps_per_epoch * self.epochs


def dense(*hidden: int) -> list[dict[str, Any]]:
    layers = [{"type": "Dense", "units": units, "activation": "relu"} for units in hidden]
    return [*layers, {"type": "Dense", "units": CLASSES}]


def convolution(filters: int) -> list[dict[str, Any]]:
    layer = {"type": "Conv2D", "filters": filters, "kernel_size": 3, "activation": "relu"}
    return [layer, {"type": "MaxPooling2D"}]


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
