"""The private parts of Keras that let one set of layers serve several replicas' threads."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
from keras.src.backend.common import global_state

from tfpipe.backend.compat import internals


@contextmanager
def overridden(
    moments: Callable[[Any, Any, Any], Any], may_write: Callable[[], bool]
) -> Iterator[None]:
    """BatchNormalization asks `moments`, and a variable ignores a write unless `may_write`."""
    normalization, variable = keras.layers.BatchNormalization, keras.src.backend.Variable
    own_moments, own_assign = normalization._moments, variable._direct_assign
    normalization._moments = moments
    variable._direct_assign = lambda self, value: own_assign(self, value) if may_write() else None
    try:
        yield
    finally:
        normalization._moments, variable._direct_assign = own_moments, own_assign


@contextmanager
def before_renorm_update(hook: Callable[[], None]) -> Iterator[None]:
    """BatchNormalization with `renorm` calls `hook` between reading and writing its statistics."""
    normalization = keras.layers.BatchNormalization
    update = normalization._update_renorm_statistics

    def hooked(*arguments: Any) -> None:
        hook()
        update(*arguments)

    normalization._update_renorm_statistics = hooked
    try:
        yield
    finally:
        normalization._update_renorm_statistics = update


def reduction_axes(normalization: Any) -> list[int]:
    return list(normalization._reduction_axes)


def adopt_seed_generator(generator: Any) -> None:
    """Keras keeps one for each thread, and a new one would be a new variable in every replica."""
    global_state.set_global_attribute("global_seed_generator", generator)


@contextmanager
def call_kept(layer: Any) -> Iterator[None]:
    """Other replicas call the layer during the block. Then this call goes on as it was."""
    generators = [internals.global_seed_generator(), *internals.seed_generators(layer)]
    streams = [(generator, generator.next) for generator in generators]
    losses = [(inner, list(inner._losses)) for inner in internals.all_layers(layer)]
    yield
    for generator, stream in streams:
        generator.next = stream
    for inner, added in losses:
        inner._losses[:] = added
