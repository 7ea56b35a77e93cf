import random

import numpy as np
import pytest

from tfpipe.errors import InputError
from tfpipe.graph.variables import Slice, elements
from tfpipe.spec.types import Located, Selector

SHAPE = (5, 4, 3)


def cut(text):
    selector = Selector.parse(Located(text, at=None), takes_index=True)
    if selector.mistakes:
        raise InputError(*selector.mistakes)
    return Slice("w", SHAPE, selector.box("w", SHAPE))


def coverage(slices):
    """How many of the slices have each element, going by their text."""
    counts = np.zeros(SHAPE, int)
    for part in slices:
        exec(f"{part} += 1", {"w": counts})
    return counts


@pytest.mark.parametrize(
    "text", ["w[0]", "w[-1]", "w[-5]", "w[:5]", "w[:-1, -2]", "w[:, 2:4]", "w[ 1 : , :, -2:3 ]"]
)
def test_an_index_means_what_it_does_in_numpy(text):
    assert np.array_equal(coverage([cut(text)]), coverage([text]))


@pytest.mark.parametrize(
    ("problem", "texts"),
    [
        ("out of range", ["w[5]", "w[-6]", "w[:6]", "w[:, -5:]"]),
        ("is empty", ["w[2:2]", "w[3:1]", "w[:0]", "w[5:]"]),
        ("more axes", ["w[0, 0, 0, 0]"]),
        ("cannot read", ["w[]", "w[::2]", "w[1 2]", "w[a]", "w[1", "w[0][1]", "w[0].b", "[1]"]),
    ],
)
def test_a_bad_index_is_refused(problem, texts):
    for text in texts:
        with pytest.raises(InputError, match=problem):
            cut(text)


def test_blocks_subtract_and_count_as_masks_do():
    rng = random.Random(0)

    def block():
        return Slice("w", SHAPE, tuple(range(*sorted(rng.sample(range(n + 1), 2))) for n in SHAPE))

    for _ in range(100):
        first, others = block(), [block() for _ in range(3)]
        inside, taken = coverage([first]) > 0, coverage(others) > 0
        assert np.array_equal(coverage(first.without(others)), inside & ~taken)
        assert elements(others, beyond=[first]) == (taken & ~inside).sum()
