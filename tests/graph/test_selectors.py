import pytest

from tfpipe.graph.variables import covering_scopes
from tfpipe.spec.types import Located, Selector

NAMES = ["block1.fc.kernel", "block1.fc.bias", "block10.fc.bias", "head.bias", "bias"]


def selector(text):
    return Selector.parse(Located(text, at=None))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("block1", NAMES[:2]),
        ("block*", NAMES[:3]),
        ("*.bias", ["head.bias"]),
        ("**.bias", NAMES[1:]),
        ("block1.**.kernel", NAMES[:1]),
        ("fc", []),
    ],
)
def test_a_selector_matches_whole_segments(text, expected):
    assert list(filter(selector(text).covers, NAMES)) == expected


@pytest.mark.parametrize("text", ["a..b", "a/b", "block**", ""])
def test_what_is_not_a_selector_is_refused(text):
    [mistake] = selector(text).mistakes
    assert "is not a selector" in mistake.message


def test_variables_are_shown_under_the_fewest_scopes():
    assert covering_scopes([*NAMES[1:4]], NAMES) == ("block1.fc.bias", "block10", "head")
