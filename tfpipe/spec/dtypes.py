"""Which values written in a spec a dtype can hold."""

from __future__ import annotations


def can_hold(dtype: str, value: object) -> bool:
    if isinstance(value, bool | str):
        return dtype == ("bool" if isinstance(value, bool) else "string")
    if "int" in dtype:
        return isinstance(value, int) and value in _whole_numbers(dtype)
    return "float" in dtype


def values_of(dtype: str) -> str:
    """What it can hold, in words."""
    if "int" in dtype:
        numbers = _whole_numbers(dtype)
        return f"a whole number from {numbers[0]} to {numbers[-1]}"
    return {"bool": "true or false", "string": "text"}.get(dtype, "a number")


def _whole_numbers(dtype: str) -> range:
    count = 2 ** int(dtype.partition("int")[2])
    return range(count) if dtype.startswith("u") else range(-count // 2, count // 2)
