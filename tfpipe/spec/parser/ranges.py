"""The values that the common arguments of Keras's classes can take.

An argument is listed only where it means one thing. The rest are checked by Keras, at the build.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tfpipe.errors import Problems, suggest
from tfpipe.spec.keras import catalog
from tfpipe.spec.schema.keys import either
from tfpipe.spec.schema.messages import conversion, describe
from tfpipe.spec.yaml.tree import Broken, Leaf, Seq, Tree


class Range(NamedTuple):
    expected: str
    type: type
    holds: Callable[[Any], bool]
    per_axis: bool = False  # a list of such values will do too
    choices: tuple[str, ...] = ()

    def admits(self, value: object) -> bool:
        return type(value) is self.type and self.holds(value)


def _one_of(*choices: str, per_axis: bool = False) -> Range:
    return Range(either(choices), str, lambda text: text.lower() in choices, per_axis, choices)


_COUNT = Range("a whole number above 0", int, lambda n: n > 0)
_COUNT_PER_AXIS = _COUNT._replace(per_axis=True)
_FRACTION = Range("a number from 0 to 1", float, lambda x: 0 <= x <= 1)
_NOT_NEGATIVE = Range("a number that is at least 0", float, lambda x: x >= 0)
_NUMBER = Range("a number", float, lambda x: True)

_BY_ARGUMENT = {
    name: allowed
    for allowed, names in [
        (_COUNT, "units filters num_heads key_dim input_dim output_dim depth_multiplier"),
        (_COUNT, "num_classes num_query_heads num_key_value_heads head_dim"),
        (_COUNT, "decay_steps first_decay_steps ema_overwrite_frequency"),
        (_COUNT, "gradient_accumulation_steps"),
        (Range("a whole number that is at least 0", int, lambda n: n >= 0), "warmup_steps"),
        (_NUMBER, "initial_learning_rate end_learning_rate warmup_target"),
        (_NOT_NEGATIVE, "decay_rate t_mul m_mul"),
        (_COUNT_PER_AXIS, "kernel_size pool_size strides dilation_rate"),
        (_FRACTION, "rate dropout recurrent_dropout momentum ema_momentum beta_1 beta_2 rho"),
        (_NOT_NEGATIVE, "weight_decay clipnorm clipvalue global_clipnorm l1 l2 stddev"),
        (_one_of("channels_last", "channels_first"), "data_format"),
    ]
    for name in names.split()
}


def check_range(owner: str, name: str, tree: Tree, problems: Problems) -> Tree:
    """The argument's value as the type that Keras wants, or `Broken` if it is out of range."""
    allowed, signature = _range_of(owner, name), catalog.keras_class(owner)
    if allowed is None or signature is None or name not in signature.parameters:
        return tree
    if isinstance(tree, Leaf) and tree.value is None and name not in signature.required:
        return tree
    if isinstance(tree, Seq) and allowed.per_axis:
        if allowed.choices:
            return tree  # explicit amounts of padding
        items = (_check(f"an item of `{name}`", item, allowed, problems) for item in tree.items)
        return Seq(tuple(items), tree.at)
    return _check(f"`{name}`", tree, allowed, problems)


def _range_of(owner: str, name: str) -> Range | None:
    if name == "padding" and not owner.startswith("ZeroPadding"):
        causal = ["causal"] if "Conv" in owner and "1D" in owner else []
        return _one_of("valid", "same", *causal, per_axis=True)
    if name == "rate" and "Dropout" not in owner:
        return None  # a norm constraint's, which may be anything
    return _BY_ARGUMENT.get(name)


def _check(subject: str, tree: Tree, allowed: Range, problems: Problems) -> Tree:
    if isinstance(tree, Broken):
        return tree
    value: Any = _as_type(tree.value, allowed.type) if isinstance(tree, Leaf) else None
    if allowed.admits(value):
        return Leaf(value, tree.at)
    if allowed.choices:
        hint = suggest(value, allowed.choices, "choices") if isinstance(value, str) else ""
    else:
        hint = conversion(tree, "number")
    problems.error(tree.at, f"{subject} must be {allowed.expected}, not {describe(tree)}", hint)
    return Broken(tree.at)


def _as_type(value: Any, wanted: type) -> Any:
    """Keras refuses `units: 32.0`, which a division gives, and `momentum: 0`."""
    if wanted is int and type(value) is float and value.is_integer():
        return int(value)
    return float(value) if wanted is float and type(value) is int else value
