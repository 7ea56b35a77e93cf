"""From a column of text, or a pair of columns, to the ids of a model's own tokenizer."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from tfpipe.data.table.columns import Array, Column
from tfpipe.errors import Diagnostic, input_error, listing
from tfpipe.extras import require_extra
from tfpipe.spec.hub import TOKENIZER, Preset, fetch
from tfpipe.spec.types import InputDecl
from tfpipe.wording import counted

_PAD_TOKENS = ("[PAD]", "<pad>")  # for a file that sets no padding
_ROWS_AT_ONCE = 512  # an encoding is far larger than its ids


def open_tokenizer(tokenizer: Preset, length: int) -> Any:
    """The library's tokenizer, set to pad and cut to `length`."""
    require_extra("hub", "`tokenizer`", tokenizer.at)
    import tokenizers

    path = fetch(tokenizer).files[TOKENIZER]
    try:
        opened = tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # the library raises nothing narrower
        message = f"the {TOKENIZER} of {tokenizer} cannot be read: {error}"
        hint = "It has to be a whole file, as the `tokenizers` library saves it."
        raise input_error(tokenizer.at, message, hint) from None
    named = [opened.padding["pad_token"]] if opened.padding else _PAD_TOKENS
    pad = next((token for token in named if opened.token_to_id(token) is not None), None)
    if pad is None:
        message = f"{tokenizer} has no padding token, such as {_PAD_TOKENS[0]}"
        hint = "Save a copy after `enable_padding(pad_token=...)`, and name its folder."
        raise input_error(tokenizer.at, message, hint)
    side = opened.padding["direction"] if opened.padding else "right"
    opened.enable_padding(
        direction=side, pad_id=opened.token_to_id(pad), pad_token=pad, length=length
    )
    side = opened.truncation["direction"] if opened.truncation else "right"
    opened.enable_truncation(length, direction=side)
    return opened


class TextEncoder:
    """Fills one input, and counts the rows that were too long for it."""

    def __init__(self, name: str, decl: InputDecl, tokenizer: Preset) -> None:
        self._name, self._decl, self._at = name, decl, tokenizer.at
        self._length = decl.shape[-1] or 0
        self._tokenizer = open_tokenizer(tokenizer, self._length)
        self._whole = deepcopy(self._tokenizer)
        self._whole.no_padding()
        self._whole.no_truncation()
        self._rows = self._cut = 0

    def encode(self, columns: Sequence[Column]) -> Array:
        self._check(columns)
        texts = [_texts(column) for column in columns]
        count = len(texts[0])
        room = self._length - self._tokenizer.num_special_tokens_to_add(len(columns) == 2)
        ids = np.empty((count, self._length), self._decl.dtype)
        for start in range(0, count, _ROWS_AT_ONCE):
            chunks = (each[start : start + _ROWS_AT_ONCE] for each in texts)
            encoded = [self._whole.encode_batch_fast(c, add_special_tokens=False) for c in chunks]
            for row, parts in enumerate(zip(*encoded, strict=True), start):
                if sum(map(len, parts)) > room:
                    self._cut += 1
                    self._shorten(parts)
                ids[row] = self._tokenizer.post_process(*parts).ids
        self._rows += count
        return ids

    def _shorten(self, parts: Sequence[Any]) -> None:
        """Drops what cannot fit anyway, and leaves the longer text of a pair the longer.

        The library would keep every combination of the two texts' cut pieces: 1 GB for a pair of
        3,000 words each.
        """
        side, shortest = self._tokenizer.truncation["direction"], min(map(len, parts))
        for part in parts:
            most = self._length + (len(part) > shortest)
            part.truncate(most + 1, direction=side)
            part.truncate(most, direction=side)  # this forgets the pieces of the cut before

    def notes(self) -> tuple[Diagnostic, ...]:
        if not self._cut:
            return ()
        message = (
            f"cut {self._cut:,} of {counted(self._rows, 'row')} to the "
            f"{self._length} tokens of {self._name!r}"
        )
        return (Diagnostic(self._at, message, "To keep more, give it a longer shape.", "note"),)

    def _check(self, columns: Sequence[Column]) -> None:
        if len(columns) > 2:
            names = listing((repr(column.name) for column in columns), most=4)
            message = f"a tokenizer takes one column or a pair, but {self._name!r} gets {names}"
            raise input_error(self._at, message, "Name one column of text, or two.")
        fewest = self._tokenizer.num_special_tokens_to_add(len(columns) == 2) + len(columns)
        if self._length < fewest:
            message = f"the tokenizer's own marks leave no room for text in {self._name!r}"
            raise input_error(self._decl.at, message, f"Give it a length of {fewest} or more.")


def _texts(column: Column) -> list[str]:
    hint = "Name a column of text, or remove `tokenizer`."
    if column.row_shape:
        message = f"{column.origin}: {column.name!r} has several values a row, not one text"
        raise input_error(column.at, message, hint)
    cells = [column.cell(row) for row in range(len(column.row_numbers))]
    column.refuse(np.array([not isinstance(cell, str) for cell in cells]), "is not text", hint)
    return list(map(str, cells))
