"""How every RNG key derives from a seed and a name. This never changes between releases."""

from __future__ import annotations

import hashlib
import json

import numpy as np
import numpy.typing as npt


def derive(root: int, *name: str | int) -> int:
    """A 64-bit key that depends on the root and the name alone."""
    digest = hashlib.sha256(json.dumps([root, *name]).encode()).digest()
    return int.from_bytes(digest[:8], "little")


def permutation(key: int, count: int) -> npt.NDArray[np.intp]:
    """A shuffled `range(count)`."""
    # NumPy keeps a bit generator's raw output stable across its versions, but not its shuffles.
    return _stable_order(np.random.Philox(key=key).random_raw(count))


def _stable_order(draws: npt.NDArray[np.uint64]) -> npt.NDArray[np.intp]:
    """The default sort is several times faster, and gives the same unless two draws are equal."""
    order = np.argsort(draws)
    return order if np.diff(draws[order]).all() else np.argsort(draws, kind="stable")
