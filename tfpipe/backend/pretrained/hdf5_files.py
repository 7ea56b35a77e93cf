"""Arrays and lists of names, as Keras stores them in HDF5."""

from __future__ import annotations

import itertools
from typing import Any


def text_of(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def listed(group: Any, key: str) -> list[str]:
    """A long list is split over the attributes `key0`, `key1` and so on."""
    numbered = (f"{key}{number}" for number in itertools.count())
    keys = [key] if key in group.attrs else itertools.takewhile(group.attrs.__contains__, numbered)
    return [text_of(each) for part in keys for each in group.attrs[part]]


def array_of(dataset: Any) -> Any:
    if dataset.external or dataset.is_virtual:
        raise ValueError(f"{dataset.name} keeps its values in another file")
    values = dataset[()]
    return values.view("bfloat16") if dataset.attrs.get("dtype") == "bfloat16" else values
