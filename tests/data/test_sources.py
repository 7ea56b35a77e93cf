"""Sources of several files, their spellings, splits and windows, from a spec's own words."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from tfpipe.data.fingerprint import fingerprint
from tfpipe.data.source import open_source
from tfpipe.errors import InputError
from tfpipe.runs.cache.digest import run_id

LABEL = {"column": "y", "classes": "auto"}
HALVES = {"a": 0.5, "b": 0.5}


@pytest.fixture
def put(lab):
    def put(name, header, *rows):
        path = lab.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        lines = [",".join(map(str, row)) if isinstance(row, tuple) else str(row) for row in rows]
        path.write_text("\n".join([header, *lines]) + "\n")

    return put


@pytest.fixture
def plan(lab):
    def plan(source, **shapes):
        shapes = shapes or {"x": []}
        inputs = {
            n: s if isinstance(s, dict) else {"shape": s, "dtype": "int32"}
            for n, s in shapes.items()
        }
        stage = {"type": "predict", "data": "d", "outputs": list(inputs)}
        return lab.plan({"data": {"d": source}, "graph": {"inputs": inputs}, "stages": [stage]})

    return plan


@pytest.fixture
def opened(plan):
    def opened(source, seed=0, may_miss=(), **shapes):
        spec = plan(source, **shapes).spec
        return open_source(spec.data["d"], spec.graph.inputs, seed, may_miss)

    return opened


def values(dataset, part=None, name="x"):
    return dataset.rows(part).arrays[name].tolist()


@pytest.mark.parametrize("path", ["run[1]/*.csv", "run[1]", "run[1]/**/?.csv"])
def test_shards_are_read_in_sorted_order(put, opened, path):
    put("run[1]/b.csv", "y,x", (0, 3))
    put("run[1]/a.csv", "x,y", (1, 0), (2, 0))
    put("run[1]/.c.csv", "x,y", (9, 0))
    assert values(opened({"path": path})) == [1, 2, 3]
    assert values(opened({"path": "run[1]/a.csv"})) == [1, 2]


def test_shards_agree_on_their_columns(put, opened):
    put("a.csv", "x,y", (1, 0))
    put("b.csv", "x,z", (1, 0))
    with pytest.raises(InputError, match="lacks 'y' and adds 'z'"):
        opened({"path": "*.csv"})
    with pytest.raises(InputError, match="is in the parts 'test' and 'train'"):
        opened({"files": {"train": "*.csv", "test": "b.csv"}})


def test_files_share_classes_and_spellings(put, opened):
    put("a.csv", "y", "low", "high")
    put("b.csv", "y", "low.", "even", "low")
    source = {"files": {"train": "a.csv", "test": "b.csv"}, "inputs": {"x": LABEL}}
    with pytest.raises(InputError, match=r"b.csv, row 2.*only in a full stop"):
        opened(source)
    dataset = opened(source | {"inputs": {"x": LABEL | {"spellings": {"low.": "low"}}}})
    assert dataset.classes == {"x": ("even", "high", "low")}
    assert (values(dataset, "train"), values(dataset, "test")) == ([2, 1], [2, 0, 2])


def test_where_may_empty_a_shard_but_not_a_part(put, opened):
    put("a.csv", "x", 1)
    put("b.csv", "x", 2)
    assert values(opened({"path": "*.csv", "where": "x > 1"})) == [2]
    with pytest.raises(InputError, match="the part 'a' has no rows"):
        opened({"files": {"a": "a.csv", "b": "b.csv"}, "where": "x > 1"})


def test_only_a_float_that_may_miss_takes_nan(put, opened):
    put("a.csv", "x", 1, "?")
    found = values(opened({"path": "a.csv"}, may_miss=["x"], x={}))
    np.testing.assert_equal(found, [1, np.nan])
    for keys in ({"x": {}}, {"x": [], "may_miss": ["x"]}):
        with pytest.raises(InputError, match="missing value"):
            opened({"path": "a.csv"}, **keys)


def test_stratified_and_grouped_splits_never_change(put, opened):
    """Users' test sets hang on these rows. If this fails, mend the code, not the numbers."""
    put("a.csv", "x,y,g", *((i, "pq"[i % 3 == 0], i // 2) for i in range(18)))
    source = {"path": "a.csv", "split": {"train": 0.67, "test": 0.33}}
    found = [
        values(opened(source | keys), "test")
        for keys in ({"stratify": "y"}, {"group": "g"}, {"stratify": "y", "group": "g"})
    ]
    assert found == [[0, 2, 3, 4, 16, 17], [0, 1, 8, 9, 10, 11], [0, 1, 4, 5, 8, 9]]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("keys", [["stratify"], ["group"], ["stratify", "group"]])
def test_parts_keep_proportions_and_groups(put, opened, keys, seed):
    groups = np.random.default_rng(seed).integers(300, size=900)
    labels = np.digitize(groups, [20, 100])
    put("a.csv", "x,stratify,group", *zip(range(900), labels, groups, strict=True))
    shares = {"a": 0.6, "b": 0.3, "c": 0.1}
    dataset = opened({"path": "a.csv", "split": shares} | {key: key for key in keys}, seed)
    parts = {name: values(dataset, name) for name in shares}
    assert sorted(row for rows in parts.values() for row in rows) == list(range(900))
    slack = np.bincount(groups).max() if "group" in keys else 2
    for name, rows in parts.items():
        assert abs(len(rows) - 900 * shares[name]) <= 2 * slack
        if "stratify" in keys:
            due = np.bincount(labels) * shares[name]
            assert np.abs(np.bincount(labels[rows], minlength=3) - due).max() < slack
    if "group" in keys:
        assert sum(len(set(groups[rows])) for rows in parts.values()) == len(set(groups))


def test_a_group_needs_a_value_and_a_part_a_group(put, opened):
    put("a.csv", "x,g", (1, "p"), (2, "p"), (3, "?"))
    source = {"path": "a.csv", "group": "g", "split": HALVES}
    with pytest.raises(InputError, match=r"row 4.*missing value"):
        opened(source)
    with pytest.raises(InputError, match=r"is empty.*of 1 groups"):
        opened(source | {"where": "x < 3"})


def test_windows_and_the_rows_ahead(put, opened):
    put("a.csv", "x", *range(8))
    inputs = {"y": {"column": "x", "ahead": 0}, "z": {"column": "x", "ahead": [1, 2]}}
    source = {"path": "a.csv", "window": {"length": 3, "stride": 2}, "inputs": inputs}
    dataset = opened(source, x=[3, 1], y=[], z=[2])
    assert values(dataset) == [[[0], [1], [2]], [[2], [3], [4]]]
    assert (values(dataset, name="y"), values(dataset, name="z")) == ([2, 4], [[3, 4], [5, 6]])
    with pytest.raises(InputError, match="does not start with 3"):
        opened(source, x=[4], y=[], z=[2])
    with pytest.raises(InputError, match="needs 9 consecutive rows, but the longest run has 8"):
        opened({"path": "a.csv", "window": {"length": 9}}, x=[9]).rows(None)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"split": [{"a": 0.5}, {"b": 0.5}]}, [[0, 1], [1, 2], [3, 4], [4, 5]]),
        ({"where": "x != 2"}, [[0, 1], [3, 4], [4, 5]]),
        ({"group": "g"}, [[0, 2], [1, 3], [2, 4], [3, 5]]),
        ({"group": "g", "where": "x != 2"}, [[1, 3], [3, 5]]),
        ({"path": "*.csv", "where": "x > 3"}, [[4, 5], [6, 7]]),
    ],
)
def test_a_window_crosses_no_border(put, opened, keys, expected):
    put("a.csv", "x,g", *((i, i % 2) for i in range(6)))
    put("b.csv", "x,g", (6, 0), (7, 0))
    assert values(opened({"path": "a.csv", "window": {"length": 2}} | keys, x=[2])) == expected


def paint(path, level):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (4, 4), level).save(path)


def test_an_image_folder(lab, opened):
    paint(lab.folder / "pets/dog/a.png", 200)
    paint(lab.folder / "pets/cat/a.png", 7)
    (lab.folder / "pets/cat/notes.txt").touch()
    dataset = opened({"path": "pets"}, image={"shape": [2, 2, 1]}, label=[])
    images = dataset.rows(None).arrays["image"]
    assert (images.dtype, images.mean((1, 2, 3)).tolist()) == (np.float32, [7, 200])
    assert (dataset.classes, values(dataset, name="label")) == ({"label": ("cat", "dog")}, [0, 1])
    assert ["notes.txt" in note.message for note in dataset.notes] == [True]


@pytest.mark.parametrize("path", ["pets", "pets/*.png"])
def test_images_outside_class_folders_have_no_label(lab, opened, path):
    paint(lab.folder / "pets/a.png", 1)
    assert opened({"path": path}, image=[1, 1]).rows(None).arrays["image"].tolist() == [[[1]]]
    with pytest.raises(InputError, match="has no column 'label'"):
        opened({"path": path}, label=[])


def test_a_missing_image_is_named_with_its_row(put, opened):
    put("t.csv", "image", "gone.png")
    with pytest.raises(InputError, match=r"row 2, column 'image': 'gone.png' does not exist"):
        opened({"path": "t.csv"}, image=[2, 2, 1])


def test_the_fingerprint_covers_every_file_that_is_read(lab, put, plan):
    def prints():
        specs = [plan({"path": path}, image=[2, 2, 1]).spec for path in ("pets", "t/*.csv")]
        return np.array([fingerprint(spec.data["d"], spec.graph.inputs) for spec in specs])

    paint(lab.folder / "pets/cat/a.png", 1)
    paint(lab.folder / "t/a.png", 1)
    put("t/a.csv", "image", "a.png")
    for change, expected in [
        (lambda: put("pets/stray.csv", "x"), [False, False]),
        (lambda: paint(lab.folder / "pets/cat/a.png", 2), [True, False]),
        (lambda: (lab.folder / "pets/cat").rename("pets/dog"), [True, False]),
        (lambda: paint(lab.folder / "t/a.png", 2), [False, True]),
        (lambda: put("t/b.csv", "image", "a.png"), [False, True]),
    ]:
        before = prints()
        change()
        assert (before != prints()).tolist() == expected


def test_the_fingerprint_of_values_ignores_their_order(plan):
    source = plan({"values": {"a": [1], "x": [2]}}).spec.data["d"]
    turned = replace(source, values=dict(reversed(source.values.items())))
    other = plan({"values": {"a": [1], "x": [3]}}).spec.data["d"]
    assert fingerprint(source, {}) == fingerprint(turned, {}) != fingerprint(other, {})


def test_the_id_follows_a_shard_but_not_streaming(put, plan):
    put("a.csv", "x", 1)
    first = run_id(plan({"path": "*.csv"}), 1)
    assert run_id(plan({"path": "*.csv", "stream": True}), 1) == first
    put("b.csv", "x", 1)
    assert run_id(plan({"path": "*.csv"}), 1) != first


@pytest.mark.parametrize("stream", [None, True, False])
def test_size_or_the_key_decides_where_rows_are_kept(put, opened, monkeypatch, stream):
    monkeypatch.setattr("tfpipe.data.storage.MOST_BYTES_IN_MEMORY", 10**6 if stream else 900)
    monkeypatch.setattr("tfpipe.data.storage._MAPPED_BYTES", 16)
    for shard in range(3):
        put(f"{shard}.csv", "x,s", *((i, f"\xe9{i}") for i in range(10 * shard, 10 * shard + 10)))
    source = {"path": "*.csv"} | ({} if stream is None else {"stream": stream})
    rows = opened(source, x=[], s={"dtype": "string"}).rows(None)
    assert rows.inputs["x"].store.on_disk is (stream is not False)
    order = np.random.default_rng(0).integers(30, size=50)
    taken = rows.take(order)
    assert taken["x"].tolist() == order.tolist()
    assert taken["s"].tolist() == [f"\xe9{i}" for i in order]
