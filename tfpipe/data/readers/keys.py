"""Refuses the keys for reading that a format has no use for."""

from __future__ import annotations

from dataclasses import fields

from tfpipe.errors import input_error
from tfpipe.spec.types import Reading


def allow_only(reading: Reading, keys: tuple[str, ...], origin: str, kind: str) -> None:
    for field in fields(reading):
        given = getattr(reading, field.name)
        if given is not None and field.name not in keys:
            message = f"{field.name!r} does not apply to {origin}, which is {kind}"
            raise input_error(given.at, message, "Remove the key.")
