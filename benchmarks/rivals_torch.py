"""PyTorch in rivals.py: eager, with fused Adam, channels last, and the data held as tensors."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from rivals_timing import report, steady
from torch import Tensor, nn
from workloads import CLASSES, DATA, FILTERS, HEADS, INSIDE, THREADS, WIDTH, WORKLOADS


class Function(nn.Module):
    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.forward = function


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).add_(x).relu_()


def dense(*sizes: int) -> list[nn.Module]:
    hidden = [(nn.Linear(*sizes[i : i + 2]), nn.ReLU(True)) for i in range(len(sizes) - 1)]
    return [*(layer for pair in hidden for layer in pair), nn.Linear(sizes[-1], CLASSES)]


def pooled(channels: int, filters: int) -> list[nn.Module]:
    return [nn.Conv2d(channels, filters, 3), nn.ReLU(True), nn.MaxPool2d(2)]


def normalized(channels: int = FILTERS) -> list[nn.Module]:
    return [nn.Conv2d(channels, FILTERS, 3, padding=1, bias=False), nn.BatchNorm2d(FILTERS)]


MODELS: dict[str, Callable[[], list[nn.Module]]] = {
    "small": lambda: dense(64, 64, 32),
    "wide": lambda: dense(784, 512, 256),
    "lstm": lambda: [nn.LSTM(8, 32, batch_first=True), Function(lambda x: x[1][0][0]), *dense(32)],
    "encoder": lambda: [
        *(nn.TransformerEncoderLayer(WIDTH, HEADS, INSIDE, 0, batch_first=True) for _ in range(2)),
        Function(lambda x: x.mean(1)),
        *dense(WIDTH),
    ],
    "conv": lambda: [*pooled(1, 16), *pooled(16, 32), nn.Flatten(), *dense(5 * 5 * 32)],
    "residual": lambda: [
        *normalized(3),
        nn.ReLU(True),
        *(Residual(*normalized(), nn.ReLU(True), *normalized()) for _ in range(2)),
        Function(lambda x: x.mean((2, 3))),
        *dense(FILTERS),
    ],
}


def steps(row: str, folder: Path) -> Iterator[int]:
    with np.load(folder / DATA) as arrays:
        x, y = torch.from_numpy(arrays["x"]), torch.from_numpy(arrays["y"]).long()
    model = nn.Sequential(*MODELS[row]()).to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    while True:
        for rows in torch.randperm(len(x)).split(WORKLOADS[row].batch_size):
            batch = x.index_select(0, rows)
            logits = model(batch.permute(0, 3, 1, 2) if batch.ndim == 4 else batch)
            optimizer.zero_grad()
            nn.functional.cross_entropy(logits, y[rows]).backward()
            optimizer.step()
            yield 1


if __name__ == "__main__":
    torch.set_num_threads(THREADS)
    torch.manual_seed(0)
    report(lambda row, folder: (steady(steps(row, folder)), ""))
