"""Paths in buckets, against stand-ins on loopback: moto for S3, and a few lines for Google."""

import json
import os
import subprocess
import sys
from pathlib import Path

import boto3
import keras
import numpy as np
import pytest
import tensorflow as tf
from moto.server import ThreadedMotoServer

from tfpipe.cli import main
from tfpipe.errors import InputError, RunError
from tfpipe.spec import remote


@pytest.fixture(scope="module", autouse=True)
def only_loopback():
    """Set before pyarrow's S3 starts, so that no real key is found and no other host is asked."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "GOOGLE_")) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
        yield
        server.stop()


@pytest.fixture(scope="module")
def put(only_loopback):
    client = boto3.client("s3", endpoint_url=os.environ["AWS_ENDPOINT_URL"])
    client.create_bucket(Bucket="lab")
    return lambda key, content: client.put_object(Bucket="lab", Key=key, Body=content)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/tfpipe"


def spec(path, **source):
    return {
        "data": {"d": {"path": path, **source}},
        "graph": {"inputs": {"x": {}}},
        "stages": [{"type": "predict", "data": "d", "outputs": {"seen": "x"}}],
    }


def test_each_version_is_downloaded_once(lab, put, cache):
    put("one/t.csv", b"x\n1\n")
    first = lab.run(spec("s3://lab/one/t.csv"))
    [copy] = (cache / "objects").iterdir()
    written = copy.stat()
    assert first.predictions()["seen"].tolist() == [1]
    assert "s3://lab/one/t.csv" in (first.path / "spec.yaml").read_text()
    Path("t.csv").write_text("x\n1\n")
    for path in ("s3://lab/one", "t.csv"):
        assert lab.run(spec(path)).record["id"] == first.record["id"]
    assert (copy.stat().st_ino, copy.stat().st_mtime_ns) == (written.st_ino, written.st_mtime_ns)
    put("one/t.csv", b"x\n2\n")  # of the same size
    assert lab.run(spec("s3://lab/one/t.csv")).predictions()["seen"].tolist() == [2]


def test_a_glob_fetches_only_its_files_and_keeps_their_partitions(lab, put, cache):
    for key in ("x=3/a.csv", "x=4/deep/b.csv", "x=4/c.bin"):
        put(f"parts/{key}", b"v\n1\n")
    assert lab.run(spec("s3://lab/parts/**/*.csv")).predictions()["seen"].tolist() == [3, 4]
    assert len([*(cache / "objects").iterdir()]) == 2


def test_a_model_is_imported_and_inspected(lab, put, capsys):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, name="fc")])
    model.set_weights([np.array([[3.0]]), np.array([1.0])])
    model.save("m.keras")
    put("m.keras", Path("m.keras").read_bytes())
    result = lab.run("""
        data: {d: {values: {x: [[1], [2]]}}}
        graph:
          inputs: {x: {shape: [1]}}
          nodes: {base: {type: Import, path: "s3://lab/m.keras", in: x}}
        stages: [{type: predict, data: d, outputs: {y: base}}]
    """)
    assert result.predictions()["y"].tolist() == [[4], [7]]
    assert main(["inspect", "s3://lab/m.keras"]) == 0
    assert "MatMul" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["ckpt", "ckpt.index"])
def test_a_checkpoint_comes_with_all_its_files(lab, put, name):
    tf.train.Checkpoint(w=tf.Variable(5.0)).write("ckpt")
    for file in Path().glob("ckpt.*"):
        put(f"train/{file}", file.read_bytes())
    put("train/ckpt2.index", b"")
    with remote.downloading():
        folder = remote.local_path(f"s3://lab/train/{name}", None).parent
    assert len([*folder.iterdir()]) == 2
    assert tf.train.load_variable(str(folder / "ckpt"), "w/.ATTRIBUTES/VARIABLE_VALUE") == 5


def test_init_names_the_bucket(lab, put):
    put("init.csv", "a,y\n" + "1,p\n2,q\n" * 6)
    assert main(["init", "s.yaml", "--data", "s3://lab/init.csv", "--target", "y"]) == 0
    assert "s3://lab/init.csv" in Path("s.yaml").read_text()


def test_validate_and_resolve_use_no_network(lab, monkeypatch, cache):
    monkeypatch.setattr(remote, "_file_system", None)
    path = lab.write("""
        data: {d: {path: "s3://lab/absent/*.csv"}}
        graph:
          inputs: {x: {shape: [1]}}
          nodes:
            base: {type: Import, path: "s3://lab/graph.pb", checkpoint: "s3://lab/c", in: x}
        stages:
          - {type: load, from: "s3://lab/weights.npz"}
          - {type: predict, data: d, outputs: {y: base}}
    """)
    assert main(["validate", str(path)]) == main(["resolve", str(path)]) == 0
    assert not cache.exists()


def test_mistakes_are_named_at_their_line(lab, put):
    for path, said in {
        "s3://lab/absent.csv": "there is no file 's3://lab/absent.csv'",
        "s3://lab/*.absent": "no file matches",
        "s3://no-such-bucket/t.csv": "there is no file",
        "s3://key:secret@lab/t.csv": "not the path of an object",
        "s3://lab/../t.csv": "not the path of an object",
    }.items():
        with pytest.raises(InputError) as raised:
            lab.plan(spec(path))
        [error] = raised.value.diagnostics
        assert said in error.message and path in lab.marked(error)


def test_a_cache_that_cannot_be_written_is_named(lab, put, cache):
    put("t.csv", b"x\n1\n")
    cache.parent.write_text("")
    with pytest.raises(RunError, match=r"s3://lab/t\.csv cannot be downloaded"):
        lab.plan(spec("s3://lab/t.csv"))


def test_a_public_google_bucket(lab, monkeypatch):
    # In a process of its own, as pyarrow holds the GIL during some requests.
    command = [sys.executable, Path(__file__).with_name("storage_server.py"), "objects.json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            port = int(server.stdout.readline())
            monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"127.0.0.1:{port}")
            for version, path in [(1, "rows/t.csv"), (2, "rows")]:
                objects = {"rows/t.csv": (version, f"x\n{version}\n")}
                Path("objects.json").write_text(json.dumps(objects))
                result = lab.run(spec(f"gs://anonymous@lab/{path}"))
                assert result.predictions()["seen"].tolist() == [version]
        finally:
            server.kill()
