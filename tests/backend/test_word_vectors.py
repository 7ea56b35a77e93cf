"""An Embedding that starts from a file of word vectors."""

import gzip
import hashlib

import pytest

from tfpipe.backend.build.word_vectors import read_vectors
from tfpipe.cli.dispatch import main
from tfpipe.errors import InputError
from tfpipe.spec.types import Located

GLOVE = "the 1 2\nat home 7 8\nat 3 -4e-1\ncafé 5 6\n".encode()
SPEC = """
data:
  texts: {values: {text: [The café, the pub]}}
graph:
  inputs: {text: {dtype: string}}
  nodes:
    ids: {type: TextVectorization, in: text, output_sequence_length: 2}
    words: {type: Embedding, in: ids, output_dim: 2, vectors: glove.txt}
    out: {type: Dense, in: words, units: 1}
stages:
  - {type: train, data: texts, loss: sum(out), optimizer: SGD, steps: 1, freeze: [words]}
"""


def read(folder, content, name="vectors.txt"):
    (folder / name).write_bytes(content)
    found = read_vectors(Located(folder / name, at=None), ["the", "at", "café", "pub"], 2)
    return {word: vector.tolist() for word, vector in found.items()}


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (GLOVE, "glove.txt"),
        (b"4 2\n" + GLOVE.replace(b"\n", b" \n"), "word2vec.vec"),
        (b"\xef\xbb\xbf" + GLOVE.replace(b"\n", b"\r\n") + b"\r\n", "windows.txt"),
        (gzip.compress(GLOVE, mtime=0), "glove.txt.gz"),
    ],
)
def test_the_formats_give_the_same_vectors(tmp_path, content, name):
    assert read(tmp_path, content, name) == {"the": [1, 2], "at": [3, -0.4], "café": [5, 6]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "holds no vectors"),
        (b"a 1 2 3\n", "have 3 numbers, not 2"),
        (b"9 2\n" + GLOVE, "ends after 4 of its 9"),
        (GLOVE + b"cut 1", "line 5"),
        (b"1 2\nthe \x00\x00\x80?\x00\x00\x00@\n", "line 2"),
        (GLOVE.decode().encode("utf-16"), "UTF-16"),
        pytest.param(b"a" * 2**21, "is over", id="one long line"),
    ],
)
def test_a_broken_file_is_refused(tmp_path, content, cause):
    with pytest.raises(InputError) as raised:
        read(tmp_path, content)
    assert cause in raised.value.diagnostics[0].message


def test_the_table_follows_the_vocabulary_and_the_files_content(lab, capsys):
    (lab.folder / "glove.txt").write_bytes(GLOVE)
    first = lab.run(SPEC, out=lab.folder / "out")
    weights = first.weights()
    table = dict(zip(weights["ids.vocabulary"], weights["words.embeddings"].tolist(), strict=True))
    assert (table["the"], table["café"]) == ([1, 2], [5, 6])
    assert 0 < abs(table["pub"][0]) <= 0.05
    assert first.record["inputs"]["imports"] == {"words": hashlib.sha256(GLOVE).hexdigest()}
    assert "../glove.txt" in (first.path / "spec.yaml").read_text()

    (lab.folder / "glove.txt").write_bytes(GLOVE + b"pub 9 9\n")
    assert main(["run", "spec.yaml", "--out", "out"]) == 0
    assert "3 of the 3 words" in "".join(capsys.readouterr())
    assert [9, 9] in first.weights()["words.embeddings"].tolist()


def test_vectors_need_a_vocabulary(lab):
    (lab.folder / "glove.txt").write_bytes(GLOVE)
    spec = SPEC.replace("TextVectorization", "Hashing").replace(
        "output_sequence_length", "num_bins"
    )
    assert "one lookup layer" in lab.error(spec).message
