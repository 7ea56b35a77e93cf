import hashlib
import itertools

import numpy as np
import pytest


@pytest.fixture
def parts(load):
    def parts(count, split, **keys):
        dataset = load({"x": list(range(count))}, split=split, x="int32", **keys)
        return {name: dataset.rows(name).arrays["x"].tolist() for name in dict(split)}

    return parts


def test_the_derivation_never_changes(parts):
    """Users' test sets hang on these rows. If this fails, mend the code, not the numbers."""
    assert parts(10, {"train": 0.8, "test": 0.2}) == {
        "train": [0, 1, 2, 3, 4, 7, 8, 9],
        "test": [5, 6],
    }


def test_the_derivation_is_the_documented_one(parts):
    key = int.from_bytes(hashlib.sha256(b'[1217, "split"]').digest()[:8], "little")
    order = np.argsort(np.random.Philox(key=key).random_raw(25)).tolist()
    # In order of name, with the boundaries 2.5 and 20 rounded half up.
    expected = {"test": order[:3], "train": order[3:20], "valid": order[20:]}
    found = parts(25, {"train": 0.7, "valid": 0.2, "test": 0.1}, seed=1217)
    assert found == {name: sorted(rows) for name, rows in expected.items()}


@pytest.mark.parametrize("count", [7, 10, 33, 101])
def test_parts_cover_the_rows_once_in_any_order_of_keys(parts, count):
    shares = {"a": 0.55, "b": 0.3, "c": 0.15}
    first, *others = (parts(count, dict(keys)) for keys in itertools.permutations(shares.items()))
    assert all(other == first for other in others)
    assert sorted(itertools.chain(*first.values())) == list(range(count))
    assert all(abs(len(first[name]) - share * count) <= 1 for name, share in shares.items())


def test_a_list_gives_consecutive_rows_of_those_that_where_keeps(parts):
    found = parts(10, [("train", 0.75), ("test", 0.25)], where="x > 5")
    assert found == {"train": [6, 7, 8], "test": [9]}


def test_an_empty_part_is_refused(refusal):
    data = {"x": [1, 2]}
    assert "<split> the part 'test' is empty" in refusal(data, split={"train": 0.9, "test": 0.1})
