"""The private parts of Keras's optimizers, and the names by which they know variables."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import keras


def decays(optimizer: Any, variable: Any) -> bool:
    return optimizer._use_weight_decay(variable)


def exempt_from_decay(optimizer: Any, variables: Iterable[Any]) -> None:
    """Keras's method would also forget the names that a plugin's optimizer has excluded."""
    pattern = getattr(optimizer, "_exclude_from_weight_decay_pattern", None)
    optimizer.exclude_from_weight_decay([*variables], pattern and [pattern.pattern])


def slots(optimizer: Any, variable: Any) -> list[Any]:
    """Adam's two averages for a variable, or SGD's momentum if it has any."""
    if isinstance(optimizer, keras.optimizers.Adam):
        kinds = [optimizer._momentums, optimizer._velocities]
    else:
        kinds = [optimizer.momentums] if optimizer.momentum else []
    return [kind[optimizer._get_variable_index(variable)] for kind in kinds]


@contextmanager
def renamed(variables: Mapping[str, Any]) -> Iterator[None]:
    """Within the block, each variable's `path` is its name in the spec.

    So is the `name` of its `tf.Variable`, which is what Keras hands to `update_step`.
    """
    before = [(each, each._path, each.value._handle_name) for each in variables.values()]
    for name, variable in variables.items():
        variable._path, variable.value._handle_name = name, f"{name}:0"
    try:
        yield
    finally:
        for variable, path, handle_name in before:
            variable._path, variable.value._handle_name = path, handle_name
