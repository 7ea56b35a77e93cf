"""JAX in rivals.py: a jitted step with donated buffers, or an epoch in a `scan` if faster."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, nn
from rivals_timing import report, steady
from workloads import CLASSES, DATA, FILTERS, HEADS, INSIDE, WIDTH, WORKLOADS

RATE, BETA_1, BETA_2, EPSILON = 1e-3, 0.9, 0.999, 1e-7
RANDOM = np.random.default_rng(0)


class Net:
    """Hands out the weights in the order of their use, and makes those that it lacks."""

    def __init__(self, weights: list[Any]) -> None:
        self.weights, self._used = weights, 0

    def weight(self, *shape: int, fill: float | None = None) -> Array:
        if self._used == len(self.weights):
            drawn = RANDOM.normal(size=shape) / math.sqrt(math.prod(shape[:-1]))
            self.weights.append(np.float32(drawn if fill is None else np.full(shape, fill)))
        self._used += 1
        return jnp.asarray(self.weights[self._used - 1])

    def dense(self, x: Array, units: int) -> Array:
        return x @ self.weight(x.shape[-1], units) + self.weight(units, fill=0)

    def convolved(self, x: Array, filters: int, padding: str) -> Array:
        kernel, layout = self.weight(3, 3, x.shape[-1], filters), ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(x, kernel, (1, 1), padding, dimension_numbers=layout)

    def normalized(self, x: Array, axes: tuple[int, ...]) -> Array:
        scale, offset = (self.weight(x.shape[-1], fill=fill) for fill in (1, 0))
        return nn.standardize(x, axes, epsilon=1e-3) * scale + offset


def hidden(sizes: tuple[int, ...], net: Net, x: Array) -> Array:
    for units in sizes:
        x = nn.relu(net.dense(x, units))
    return x


def lstm(net: Net, x: Array) -> Array:
    recurrent, zeros = net.weight(32, 4 * 32), jnp.zeros((len(x), 32))

    def cell(state: tuple[Array, Array], given: Array) -> tuple[tuple[Array, Array], None]:
        i, f, g, o = jnp.split(given + state[0] @ recurrent, 4, -1)
        memory = nn.sigmoid(f) * state[1] + nn.sigmoid(i) * jnp.tanh(g)
        return (nn.sigmoid(o) * jnp.tanh(memory), memory), None

    return lax.scan(cell, (zeros, zeros), net.dense(x.swapaxes(0, 1), 4 * 32))[0][0]


def encoder(net: Net, x: Array) -> Array:
    for _ in range(2):
        q, k, v = (net.dense(x, WIDTH).reshape(*x.shape[:2], HEADS, -1) for _ in range(3))
        scores = nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q / math.sqrt(WIDTH // HEADS), k))
        attended = jnp.einsum("bhqk,bkhd->bqhd", scores, v).reshape(x.shape)
        x = net.normalized(x + net.dense(attended, WIDTH), (-1,))
        x = net.normalized(x + net.dense(nn.relu(net.dense(x, INSIDE)), WIDTH), (-1,))
    return x.mean(1)


def conv(net: Net, x: Array) -> Array:
    for filters in (16, 32):
        x = nn.relu(net.convolved(x, filters, "VALID") + net.weight(filters, fill=0))
        x = lax.reduce_window(x, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    return x.reshape(len(x), -1)


def residual(net: Net, x: Array) -> Array:
    """It keeps no moving statistics, which spares JAX a few small updates."""

    def layer(x: Array) -> Array:
        return net.normalized(net.convolved(x, FILTERS, "SAME"), (0, 1, 2))

    x = nn.relu(layer(x))
    for _ in range(2):
        x = nn.relu(x + layer(nn.relu(layer(x))))
    return x.mean((1, 2))


BODIES: dict[str, Callable[[Net, Array], Array]] = {
    "small": partial(hidden, (64, 32)),
    "wide": partial(hidden, (512, 256)),
    "lstm": lstm,
    "encoder": encoder,
    "conv": conv,
    "residual": residual,
}


def loss(row: str, weights: list[Any], x: Array, y: Array) -> Array:
    net = Net(weights)
    logits = net.dense(BODIES[row](net, x), CLASSES)
    return -jnp.take_along_axis(nn.log_softmax(logits), y[:, None], 1).mean()


def step(row: str, x: Array, y: Array, state: Any, rows: Array) -> tuple[Any, Array]:
    weights, first, second, count = state
    value, gradients = jax.value_and_grad(partial(loss, row))(weights, x[rows], y[rows])
    first = jax.tree.map(lambda m, g: m + (g - m) * (1 - BETA_1), first, gradients)
    second = jax.tree.map(lambda v, g: v + (g * g - v) * (1 - BETA_2), second, gradients)
    rate = RATE * jnp.sqrt(1 - BETA_2**count) / (1 - BETA_1**count)
    weights = jax.tree.map(
        lambda w, m, v: w - rate * m / (jnp.sqrt(v) + EPSILON), weights, first, second
    )
    return (weights, first, second, count + 1), value


def epoch(row: str, x: Array, y: Array, state: Any, batches: Array) -> tuple[Any, Array]:
    return lax.scan(partial(step, row, x, y), state, batches)


def steps(row: str, x: Array, y: Array, *, scan: bool) -> Iterator[int]:
    weights: list[Any] = []
    jax.eval_shape(partial(loss, row, weights), x, y)
    first, second = (jax.tree.map(jnp.zeros_like, weights) for _ in range(2))
    state = jax.tree.map(jnp.array, weights), first, second, jnp.float32(1)
    call = jax.jit(partial(epoch if scan else step, row), donate_argnums=2)
    while True:
        batches = RANDOM.permutation(len(x)).astype(np.int32).reshape(-1, WORKLOADS[row].batch_size)
        for rows in [batches] if scan else batches:
            state, losses = call(x, y, state, rows)
            yield losses.block_until_ready().size


def timed(row: str, folder: Path) -> tuple[float, str]:
    with np.load(folder / DATA) as arrays:
        x, y = jnp.asarray(arrays["x"]), jnp.asarray(arrays["y"])
    # In a loop, XLA's convolutions can take minutes.
    ways = {"": False} if x.ndim == 4 else {"": False, "(`scan`)": True}
    return min((steady(steps(row, x, y, scan=scan)), note) for note, scan in ways.items())


if __name__ == "__main__":
    report(timed)
