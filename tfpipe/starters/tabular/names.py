"""A table's column names, as the graph and as `where` can spell them."""

from __future__ import annotations

import itertools
import keyword
import unicodedata
from collections.abc import Iterable

from tfpipe.spec.expressions.syntax import KEYWORDS
from tfpipe.starters.tabular.roles import words


class Names:
    """Hands out each name once. They are ASCII, as a SavedModel's inputs have to be."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken = {*reserved, *KEYWORDS, *keyword.kwlist, "is_training", "pi", "self"}

    def claim(self, wish: str) -> str:
        letters = unicodedata.normalize("NFKD", wish.replace("ß", "ss"))
        plain = "".join(c if c.isascii() else " " for c in letters if not unicodedata.combining(c))
        stem = "_".join(words(plain)) or "column"
        stem = f"column_{stem}" if stem[0].isdigit() else stem
        choices = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(2)))
        name = next(choice for choice in choices if choice not in self._taken)
        self._taken.add(name)
        return name


def in_where(column: str) -> str:
    is_plain = column.isascii() and column.isidentifier() and not keyword.iskeyword(column)
    return column if is_plain and column not in KEYWORDS else f"`{column}`"
