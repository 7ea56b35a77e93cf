import numpy as np
import pytest

from tfpipe.data.readers import typed
from tfpipe.data.readers.npz import read_npy, read_npz
from tfpipe.errors import InputError, Position, Source
from tfpipe.spec.types import Located, ReadOptions

AT = Position(Source("spec.yaml", "path"), 0, 4)
GRID = np.arange(60.0).reshape(10, 2, 3)


def chunks(path, **keys):
    reading = ReadOptions(**{key: Located(value, at=AT) for key, value in keys.items()})
    return list({".npy": read_npy, ".npz": read_npz}[path.suffix](path, path.name, AT, reading))


@pytest.mark.parametrize("array", [GRID, np.asfortranarray(GRID), GRID.astype(">i8")])
def test_arrays_come_in_chunks(tmp_path, monkeypatch, array):
    monkeypatch.setattr(typed, "CHUNK_BYTES", 200)
    np.save(tmp_path / "x.npy", array)
    np.savez_compressed(tmp_path / "t.npz", x=array, y=np.arange(10, dtype="u1"))
    for name in ("x.npy", "t.npz"):
        columns = [table.column("x", AT) for table in chunks(tmp_path / name)]
        assert [column.row_numbers[0] for column in columns] == [1, 5, 9]
        np.testing.assert_array_equal(np.concatenate([c.numbers() for c in columns]), GRID)


def test_columns_and_missing_apply_to_an_array(tmp_path):
    np.save(path := tmp_path / "x.npy", np.array([[1, -99.9], [3, 4]], "float32"))
    (table,) = chunks(path, columns=("a", "b"), missing=(-99.9,))
    np.testing.assert_array_equal(table.column("b", AT).numbers(), [np.nan, 4])
    with pytest.raises(InputError, match=r"3 names, but x\.npy needs 2"):
        chunks(path, columns=("a", "b", "c"))
    with pytest.raises(InputError, match="'skip' does not apply"):
        chunks(path, skip=0)


def test_cut_and_pickled_arrays_are_refused(tmp_path):
    np.save(path := tmp_path / "x.npy", GRID)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match="cut short"):
        chunks(path)
    np.save(path, np.array([{}]))
    with pytest.raises(InputError, match="pickled"):
        chunks(path)


@pytest.mark.parametrize("array", [GRID, np.asfortranarray(GRID)])
def test_an_appended_array_is_not_dropped_in_silence(tmp_path, array):
    with (path := tmp_path / "x.npy").open("wb") as file:
        np.save(file, array)
        np.save(file, array)
    with pytest.raises(InputError, match="goes on after the 10 rows of its header"):
        chunks(path)
