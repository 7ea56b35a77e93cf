import numpy as np
import pytest

from tfpipe.data.source import open_source
from tfpipe.errors import InputError, Position, Source
from tfpipe.spec.expressions.syntax import parse_expression
from tfpipe.spec.types import Binding, DataSource, InputDecl, Located, Split


def at(text):
    """A position that covers `text`, so that a test can tell where an error points."""
    return Position(Source("spec.yaml", text), 0, len(text))


def frozen(value):
    return tuple(map(frozen, value)) if isinstance(value, list) else value


def binding(name, given):
    given = given if isinstance(given, dict) else {"column": given}
    columns = given["column"] if isinstance(given["column"], list) else [given["column"]]
    return Binding(
        at=at(f"inputs.{name}"),
        columns=tuple(Located(column, at=at(column)) for column in columns),
        classes=() if given.get("classes") == "auto" else frozen(given.get("classes")),
    )


def declaration(name, given):
    dtype, shape = (given, ()) if isinstance(given, str) else given
    return InputDecl(at=at(f"graph.inputs.{name}"), shape=tuple(shape), dtype=dtype)


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Opens CSV text or bytes, a dict of arrays (.npz), a dict of lists (values), or a path.

    Further keywords declare the graph's inputs, each as a dtype or as (dtype, shape).
    """
    monkeypatch.chdir(tmp_path)

    def content(data):
        if isinstance(data, dict) and not any(isinstance(v, np.ndarray) for v in data.values()):
            return {"values": {k: Located(frozen(v), at=at(k)) for k, v in data.items()}}
        path = data
        if isinstance(data, dict):
            np.savez(path := tmp_path / "t.npz", **data)
        elif isinstance(data, str | bytes):
            path = tmp_path / "t.csv"
            path.write_bytes(data.encode() if isinstance(data, str) else data)
        return {"path": Located(path, at=at("path"))}

    def load(data, inputs=None, where=None, split=None, seed=0, **declared):
        source = DataSource(
            at=at("source"),
            name="d",
            inputs={name: binding(name, given) for name, given in (inputs or {}).items()},
            where=where and parse_expression(where, at(where)),
            split=split
            and Split(at=at("split"), fractions=dict(split), consecutive=isinstance(split, list)),
            **content(data),
        )
        return open_source(source, {k: declaration(k, v) for k, v in declared.items()}, seed)

    return load


@pytest.fixture
def read(load):
    """The input `x` of all rows, as a list."""
    return lambda *data, **keys: load(*data, **keys).rows(None).arrays["x"].tolist()


@pytest.fixture
def refusal(load):
    """The errors, each as `<what it points to> message hint`."""

    def refusal(*data, **keys):
        with pytest.raises(InputError) as caught:
            load(*data, **keys)
        return "\n".join(
            f"<{d.at.source.text[d.at.start : d.at.end]}> {d.message} {d.hint}"
            for d in caught.value.diagnostics
        )

    return refusal
