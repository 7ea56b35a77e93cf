import numpy as np
import pytest

from tfpipe.data.load import read_data

IDS = [100_000_001, 100_000_002, 100_000_003, 100_000_004]
APART = [100_000_001, 200_000_001]
LOOKUP = {"type": "IntegerLookup", "in": "user", "vocabulary": IDS}


def warnings(lab, source, node, dtype="float32"):
    graph = {"inputs": {"user": {"dtype": dtype}}, "nodes": {"out": node}}
    stage = {"type": "predict", "data": "d", "outputs": ["out"]}
    return read_data(lab.plan({"data": {"d": source}, "graph": graph, "stages": [stage]})).notes


@pytest.mark.parametrize("path", ["data.npz", "data.csv"])
def test_ids_that_merge_give_a_warning_at_the_input(lab, path):
    lab.arrays(user=np.array(IDS))
    (lab.folder / "data.csv").write_text("\n".join(["user", *map(str, IDS)]))
    [warning] = warnings(lab, {"path": path}, LOOKUP)
    assert "100000001 becomes 100000000" in warning.message
    assert "4 different numbers become 1" in warning.message
    assert "dtype: int64" in warning.hint
    assert not warnings(lab, {"path": path}, LOOKUP, "int64")


@pytest.mark.parametrize(
    ("values", "node", "dtype", "warns"),
    [
        (IDS, "user * 2", "float32", True),
        ([-value for value in IDS], "user * 2", "float32", True),
        ([2048, 2049], "user * 2", "float16", True),
        ([2**53, 2**53 + 1], "user * 2", "float64", True),
        (APART, LOOKUP, "float32", True),
        (APART, "user == 100000001", "float32", True),
        (APART, "user % 2", "float32", True),
        (APART, "user * 2", "float32", False),
        ([1e8 + 0.5, 1e8 + 1], "user * 2", "float32", False),
        ([2**24, 2**25], LOOKUP, "float32", False),
        (IDS, LOOKUP, "float64", False),
    ],
)
def test_rounding_is_told_only_where_it_changes_identity(lab, values, node, dtype, warns):
    assert bool(warnings(lab, {"values": {"user": values}}, node, dtype)) == warns
