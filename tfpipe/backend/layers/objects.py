"""Makes the Keras object that a `type:` mapping describes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import keras

from tfpipe.backend.layers.impute import Impute
from tfpipe.backend.layers.loss import LossLayer
from tfpipe.backend.runtime.failures import errors_at
from tfpipe.backend.runtime.plugins import offered
from tfpipe.spec.keras import catalog
from tfpipe.spec.types import Argument, ObjectConfig

_MODULES: Mapping[catalog.Kind, Any] = {
    "layer": keras.layers,
    "metric": keras.metrics,
    "optimizer": keras.optimizers,
    "schedule": keras.optimizers.schedules,
    "initializer": keras.initializers,
    "regularizer": keras.regularizers,
    "constraint": keras.constraints,
}


def make(config: ObjectConfig, kind: catalog.Kind) -> Any:
    arguments = {name: _argument(value, name) for name, value in sorted(config.arguments.items())}
    with errors_at(config.at, f"{config.type} refuses its arguments"):
        cls = {"Impute": Impute, **offered()}.get(config.type) or getattr(
            _MODULES[kind], config.type
        )
        made = cls(**arguments)
        return LossLayer(made) if isinstance(made, keras.losses.Loss) else made


def _argument(value: Argument, name: str) -> Any:
    if isinstance(value, ObjectConfig):
        # `Identity` is both a layer and an initializer, so the argument's name has the first say.
        kinds = sorted(_MODULES, key=lambda kind: not name.endswith(kind))
        return make(value, next(kind for kind in kinds if value.type in catalog.classes(kind)))
    if isinstance(value, tuple):
        return [_argument(item, name) for item in value]
    if isinstance(value, Mapping):
        return {key: _argument(item, key) for key, item in value.items()}
    return value
