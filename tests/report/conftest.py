"""Run folders written by hand, and pages read back as trees."""

import json
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

import numpy as np
import pytest

from tfpipe.cli import main
from tfpipe.runs.artifacts.tables import write_history

START = {"a.kernel": [3.0, 4.0], "b.kernel": [1.0, 0.0], "b.bias": [0.0]}


class Folder:
    def __init__(self, path, name="demo", status="succeeded", spec="version: 1\n"):
        self.path = path
        self.record = {"format": 1, "name": name, "status": status, "stages": []}
        variables = {
            key: {"node": key[0], "kind": "trainable", "shape": [len(value)]}
            for key, value in START.items()
        }
        (path / "build").mkdir(parents=True)
        overview = {"name": name, "parameters": 5, "nodes": [], "variables": variables}
        (path / "build/nodes.json").write_text(json.dumps(overview))
        np.savez(path / "build/weights.npz", **START)
        (path / "spec.yaml").write_text(spec)
        self.save()

    def save(self):
        (self.path / "run.json").write_text(json.dumps(self.record))
        return self

    def stage(self, name, history=(), weights=None, frozen=(), proofs=(), **fields):
        (folder := self.path / name).mkdir()
        write_history(folder, history)
        if weights is not None:
            np.savez(folder / "weights.npz", **START | weights)
        description = {"name": name, "updates": [], "frozen": list(frozen)}
        manifest = {"proofs": list(proofs), "description": description}
        (folder / ".stage.json").write_text(json.dumps(manifest))
        entry = {"name": name, "type": "train", "status": "ran", "seconds": 1, "metrics": {}}
        self.record["stages"].append(entry | {"weights_sha256": "0"} | fields)
        return self.save()

    def report(self, *others):
        assert main(["report", str(self.path), *(str(other.path) for other in others)]) == 0
        return Page((self.path / "report.html").read_text(encoding="utf-8"))


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.source, self._builder = source, TreeBuilder()
        self.feed(source[source.index("<html") :].strip())
        self.root = self._builder.close()
        self.text = "".join(self.root.find("body").itertext())

    def handle_starttag(self, tag, attributes):
        self._builder.start(tag, dict(attributes))
        if tag in ("meta", "img"):
            self._builder.end(tag)

    def handle_endtag(self, tag):
        self._builder.end(tag)

    def handle_data(self, data):
        self._builder.data(data)

    def section(self, title):
        return self.root.find(f".//section[h2='{title}']")

    def rows(self, title):
        return [["".join(c.itertext()) for c in row] for row in self.section(title).iter("tr")]


@pytest.fixture
def folder(tmp_path):
    return lambda place="run", **facts: Folder(tmp_path / place, **facts)


@pytest.fixture
def parse():
    return Page


@pytest.fixture
def odd_run(folder):
    """A run with markup for every name, and those names. A stage's cannot hold a slash."""
    stage = "<img src=x onerror=alert(1)>\"'<script>"
    metric = '</script></svg><img src=x onerror="alert(2)">'
    label = "\" onmouseover='alert(3)' </title></style>&amp;"
    scores = {key: [1.0, 1.0] for key in ("precision", "recall", "f1")}
    confusion = {"classes": [label, metric], "matrix": [[1, 0], [0, 1]], "support": [1, 1]}
    run = folder(name=label, spec=f"name: {json.dumps('</pre>' + metric)}\n")
    run.record["git"] = {label: metric}
    run.stage(
        stage,
        history=[{"step": 1, metric: 2.0}, {"step": 2, metric: 1.0}],
        weights={},
        frozen=[{"variables": ["a.kernel"], "slices": {}, "reason": metric}],
        proofs=[label],
        metrics={metric: 1.0},
        best_step=2,
        confusion=confusion | scores,
    )
    return run, (stage, metric, label)
