"""Sources that call a plugin's function."""

import pickle
import textwrap

import numpy as np
import pytest
from PIL import Image

import tfpipe
from tfpipe.backend.training.trainer import Trainer
from tfpipe.data.load import read_data
from tfpipe.engine.inputs import HashedInputs
from tfpipe.engine.python_sources import call_sources
from tfpipe.errors import InputError

X, Y = np.arange(12.0).reshape(6, 2), np.arange(6) % 2
HEAD = """
import collections, pathlib, random
import numpy as np, pyarrow as pa, tensorflow as tf
X, Y = np.arange(12.0).reshape(6, 2), np.arange(6) % 2
slices = tf.data.Dataset.from_tensor_slices
def rows(n=6):
    with open("calls", "a") as log:
        log.write(".")
"""
INPUTS = {"x": {"shape": [2]}, "y": {"shape": [], "dtype": "int32"}}


@pytest.fixture
def spec(lab):
    def spec(body, declared=INPUTS, seed=0, **source):
        (lab.folder / "mine.py").write_text(HEAD + textwrap.indent(body, "    "))
        return {
            "seed": seed,
            "plugins": ["mine.py"],
            "data": {"d": {"python": "rows", **source}},
            "graph": {"inputs": declared},
            "stages": [{"type": "predict", "data": "d", "outputs": {f"{n}_": n for n in declared}}],
        }

    return spec


def arrays(lab, spec):
    call_sources(plan := lab.plan(spec))
    return {name: rows.tolist() for name, rows in read_data(plan).rows["predict"].arrays.items()}


@pytest.mark.parametrize(
    "returned",
    [
        "slices((X, Y))",
        "slices((X, Y)).batch(4).prefetch(1)",
        "slices((X, Y)).batch(2, drop_remainder=True)",
        "slices(({'x': X}, Y)).batch(1)",
        "slices({'x': X, 'y': Y, 'unused': [b'\\xff'] * 6})",
        "zip(X, Y)",
        "__import__('pandas').Series(zip(X, Y))",
        "[{'x': x, 'y': y, 'z': object()} for x, y in zip(X.tolist(), Y.tolist())]",
        "map(collections.namedtuple('Row', 'y x'), Y, X)",
        "((np.copyto(b, x) or b, y) for b in [np.zeros(2)] for x, y in zip(X, Y))",
        "pa.table({'x': X.tolist(), 'y': Y})",
        "__import__('pandas').DataFrame({'x': list(X), 'y': Y, 'z': [1, 'a'] * 3}).set_index('y')",
    ],
)
def test_every_kind_of_result_gives_the_same_rows(lab, spec, returned, monkeypatch):
    if "pandas" in returned:
        pytest.importorskip("pandas")
    monkeypatch.setattr("tfpipe.data.readers.typed.CHUNK_BYTES", 100)
    assert arrays(lab, spec(f"return {returned}")) == {"x": X.tolist(), "y": Y.tolist()}


def test_rows_are_named_filtered_labelled_and_padded(lab, spec):
    body = "return slices((tf.ragged.constant([[1], [2, 3], [4, 5, 6]]), ['b', 'a', 'c'])).batch(2)"
    bindings = {"x": {"column": "ids", "pad": 0}, "y": {"column": "tag", "classes": "auto"}}
    keys = {"columns": ["ids", "tag"], "inputs": bindings, "where": "tag != 'a'", "stream": True}
    assert arrays(lab, spec(body, **keys)) == {"x": [[1, 0], [4, 5]], "y": [1, 2]}


def test_it_is_seeded_and_a_split_does_not_follow_the_seed(lab, spec):
    body = "return [([random.random(), np.random.rand()], tf.random.uniform([], 0, 9999, 'int32'))]"
    first, again, other = (arrays(lab, spec(body, seed=seed)) for seed in (0, 0, 1))
    assert first == again
    assert all((np.array(first[name]) != other[name]).all() for name in "xy")
    first, other = (arrays(lab, spec(body, seed=seed, split={"all": 1})) for seed in (0, 1))
    assert first == other


def test_two_sources_draw_apart_unless_an_op_has_its_own_seed(lab, spec):
    one = spec(
        "order = tf.data.Dataset.range(20).shuffle(20, seed=1)\n"
        "return zip(np.c_[np.random.rand(20), tf.random.normal([20])], order)"
    )
    two = {**one, "data": {"e": one["data"]["d"]}, "stages": [one["stages"][0] | {"data": "e"}]}
    first, second = arrays(lab, one), arrays(lab, two)
    assert first["y"] == second["y"] != sorted(first["y"])
    assert (np.array(first["x"]) != second["x"]).all()


def rerun(lab, spec):
    """The stage's status, and how often the function was called."""
    (lab.folder / "calls").write_text("")
    status = lab.run(spec, out=lab.folder / "out").stage("predict")["status"]
    return status, len((lab.folder / "calls").read_text())


READS = "return zip(X * float(pathlib.Path('scale.txt').read_text()), Y[:n])"


def test_reuse_goes_by_the_rows(lab, spec):
    (lab.folder / "scale.txt").write_text("1")
    assert rerun(lab, spec(READS)) == ("ran", 1)
    assert rerun(lab, spec(f"{READS}  # edited", arguments={"n": 7})) == ("reused", 1)
    (lab.folder / "scale.txt").write_text("2")
    assert rerun(lab, spec(READS)) == ("ran", 1)


def test_with_depends_on_a_reused_run_calls_nothing(lab, spec):
    (lab.folder / "scale.txt").write_text("1")
    keys = {"depends_on": ["*.txt"]}
    assert rerun(lab, spec(READS, **keys)) == ("ran", 1)
    assert rerun(lab, spec(READS, **keys)) == ("reused", 0)
    stored = tfpipe.run(lab.folder / "out/spec.yaml", out=lab.folder / "again")
    assert stored.record["id"] == HashedInputs.of(lab.plan(spec(READS, **keys))).run_id
    (lab.folder / "scale.txt").write_text("2")
    assert rerun(lab, spec(READS, **keys)) == ("ran", 1)
    assert rerun(lab, spec(READS, **keys, arguments={"n": 3})) == ("ran", 1)
    assert rerun(lab, spec(f"{READS}  # edited", **keys, arguments={"n": 3})) == ("ran", 1)


def test_training_on_random_rows_resumes_to_the_same_weights(lab, spec, monkeypatch):
    random = spec("return slices((tf.random.normal([6, 2]), Y)).shuffle(6)", stream=True)
    random["graph"]["nodes"] = {"p": {"type": "Dense", "in": "x", "units": 1}}
    train = {"loss": "mean(square(p))", "optimizer": "SGD", "steps": 5, "batch_size": 2}
    random["stages"] = [{"type": "train", "data": "d", **train}]
    advance = Trainer.advance

    def interrupted(trainer, most):
        advance(trainer, 1)
        if trainer.done == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "advance", interrupted)
        lab.run(random, {"stages.train.checkpoint_every": 1}, out="out")
    resumed = lab.run(random, {"stages.train.checkpoint_every": 1}, out="out")
    assert resumed.stage("train")["resumed_from_step"] == 2
    np.testing.assert_equal(resumed.weights(), lab.run(random).weights())


def test_the_images_that_rows_name_count(lab, spec):
    named = spec("return [{'x': pathlib.Path('a.png')}]", {"x": {"shape": [2, 2]}})
    ids = set()
    for level in (3, 4):
        Image.new("L", (2, 2), level).save(lab.folder / "a.png")
        ids.add(HashedInputs.of(lab.plan(named)).run_id)
        assert arrays(lab, named) == {"x": [[[level] * 2] * 2]}
    assert len(ids) == 2


def test_a_plugin_lists_the_files_that_it_reads(lab):
    (lab.folder / "mine.py").write_text(
        "import pathlib\ndef scaled(x): return x * float(pathlib.Path('scale.txt').read_text())"
    )
    spec = """
        plugins: [{path: mine.py, depends_on: [scale.txt]}]
        data: {d: {values: {x: [1.0]}}}
        graph: {inputs: {x: {shape: []}}}
        stages: [{type: predict, data: d, outputs: {y: scaled(x)}}]
    """
    for scale in (2, 3):
        (lab.folder / "scale.txt").write_text(str(scale))
        result = lab.run(spec, out=lab.folder / "out")
        assert result.predictions()["y"].tolist() == [scale]
    stored = tfpipe.run(result.path / "spec.yaml", out=lab.folder / "again")
    assert stored.record["id"] == result.record["id"]


def test_the_names_under_a_plugins_glob_count(lab):
    (lab.folder / "mine.py").write_text(
        "import glob\ndef scaled(x): return x * float(glob.glob('*.scale')[0][0])"
    )
    spec = """
        plugins: [{path: mine.py, depends_on: ["*.scale"]}]
        data: {d: {values: {x: [1.0]}}}
        graph: {inputs: {x: {shape: []}}}
        stages: [{type: predict, data: d, outputs: {y: scaled(x)}}]
    """
    (lab.folder / "2.scale").touch()
    first = lab.run(spec, out=lab.folder / "out")
    (lab.folder / "2.scale").rename(lab.folder / "3.scale")
    second = lab.run(spec, out=lab.folder / "out")
    assert second.predictions()["y"].tolist() == [3]
    assert second.record["id"] != first.record["id"]


def test_a_plan_can_go_to_another_process(lab, spec):
    call_sources(plan := lab.plan(spec("return zip(X, Y)")))
    assert pickle.loads(pickle.dumps(plan)).spec.data["d"].python.result.rows is None


@pytest.mark.parametrize(
    ("body", "keys", "words"),
    [
        ("pass", {"python": "rowz"}, "no plugin has a function 'rowz' Did you mean 'rows'?"),
        ("pass", {"arguments": {"size": 1}}, "'size'"),
        ("pass", {"depends_on": ["absent.txt"]}, "no file matches 'absent.txt'"),
        ("pass", {"delimiter": ";"}, "the source has none"),
        ("pass", {}, "rows() returns None"),
        ("return X, Y", {}, "return zip(x, y)"),
        ("return []", {}, "rows() has no rows"),
        ("yield 1 / 0", {}, "rows() failed: division by zero It was raised at"),
        ("return slices((X, Y)).repeat()", {}, "never ends"),
        ("while True: yield [1, 2], 3", {}, "past the limit of 50 rows"),
        ("return [(1, 2, 3, 4)]", {}, "gives rows of 4 values"),
        ("return [{'x': 1}, {'z': 1}]", {}, "other columns in element 2"),
        ("return [(X[0], 1), (X[0], 'a')]", {}, "gives 'y' values that make no column"),
        ("return [(X[0], 1), (X[0], None)]", {}, "rows(), row 2, column 'y'"),
    ],
)
def test_mistakes_are_named(lab, spec, body, keys, words, monkeypatch):
    monkeypatch.setenv("TFPIPE_MAX_PYTHON_ROWS", "50")
    with pytest.raises(InputError) as raised:
        lab.run(spec(body, **keys))
    [mistake] = raised.value.diagnostics
    assert words in f"{mistake.message} {mistake.hint}"
