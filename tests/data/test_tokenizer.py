"""Text to ids. The small tokenizer's ids can be read off its vocabulary."""

import json
from pathlib import Path

import numpy as np
import pytest
import tokenizers

from tfpipe.cli import main
from tfpipe.data.load import read_data
from tfpipe.engine.inputs import HashedInputs
from tfpipe.errors import InputError
from tfpipe.files import sha256_of

WORDS = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "good", "bad", "cafe", "中", "na"]
UNK, CLS, SEP, PAD, GOOD, BAD, CAFE, MIDDLE, NA = range(len(WORDS))
TEXTS = ["Good CAFÉ", "中文", "", "NA", "bad bad bad bad", "bad bad bad bad good"]
IDS = [
    [CLS, GOOD, CAFE, SEP, PAD, PAD],
    [CLS, MIDDLE, UNK, SEP, PAD, PAD],
    [CLS, SEP, PAD, PAD, PAD, PAD],
    [CLS, NA, SEP, PAD, PAD, PAD],
    [CLS, BAD, BAD, BAD, BAD, SEP],
    [CLS, BAD, BAD, BAD, BAD, SEP],
]
EXPORT = {"type": "export", "outputs": ["out"]}


def save_tokenizer(folder="tok", words=WORDS):
    made = tokenizers.BertWordPieceTokenizer({word: id for id, word in enumerate(words)})
    made.enable_truncation(3)  # a file's own lengths give way to the input's
    Path(folder).mkdir(exist_ok=True)
    made.save(f"{folder}/tokenizer.json")


@pytest.fixture(autouse=True)
def files(lab):
    save_tokenizer()
    rows = "".join(f"{text},good,{n}\n" for n, text in enumerate(TEXTS))
    Path("rows.csv").write_text(f"text,other,n\n{rows}", "utf-8")


def spec(*stages, ids=None, **binding):
    binding = {"column": "text", "tokenizer": "tok"} | binding
    return {
        "data": {"rows": {"path": "rows.csv", "inputs": {"ids": binding}}},
        "graph": {
            "inputs": {"ids": {"shape": [6], "dtype": "int32"} | (ids or {})},
            "nodes": {"out": "ids + 0"},
        },
        "stages": list(stages) or [{"type": "predict", "data": "rows", "outputs": ["out"]}],
    }


def read(lab, whole):
    data = read_data(lab.plan(whole))
    return data.rows["predict"].arrays["ids"].tolist(), [note.message for note in data.notes]


def test_rows_are_padded_or_cut_and_the_cut_ones_counted(lab):
    assert read(lab, spec()) == (IDS, ["cut 1 of 6 rows to the 6 tokens of 'ids'"])
    assert read(lab, spec(ids={"shape": [7]}))[1] == []


def test_a_pair_loses_its_longer_text_first(lab):
    ids, notes = read(lab, spec(column=["text", "other"]))
    assert ids[3] == [CLS, NA, SEP, GOOD, SEP, PAD]
    assert ids[4] == [CLS, BAD, BAD, SEP, GOOD, SEP]
    assert notes == ["cut 2 of 6 rows to the 6 tokens of 'ids'"]


@pytest.mark.parametrize("length", [8, 9])
@pytest.mark.parametrize("side", ["left", "right"])
def test_pairs_of_any_lengths_are_cut_as_the_library_cuts_them(lab, length, side):
    library = tokenizers.Tokenizer.from_file("tok/tokenizer.json")
    library.enable_truncation(length, direction=side)
    library.enable_padding(pad_id=PAD, length=length, direction=side)
    library.save("tok/tokenizer.json")
    words = np.random.default_rng(0).choice(WORDS[GOOD:], 14)
    pairs = [(" ".join(words[:a]), " ".join(words[b:])) for a in range(1, 15) for b in range(14)]
    Path("rows.csv").write_text("a,b\n" + "".join(f"{a},{b}\n" for a, b in pairs), "utf-8")
    ids, _ = read(lab, spec(ids={"shape": [length]}, column=["a", "b"]))
    assert ids == [each.ids for each in library.encode_batch(pairs)]


def test_it_goes_with_where_and_windows(lab):
    whole = spec(ids={"shape": [2, 6]})
    whole["data"]["rows"] |= {"where": "n < 3", "window": {"length": 2}}
    assert read(lab, whole) == ([IDS[0:2], IDS[1:3]], [])


def test_the_file_beside_the_export_gives_the_rows_of_training(lab):
    whole = spec()
    whole["stages"].append(EXPORT)
    np.testing.assert_array_equal(lab.run(whole, out=Path("out")).predictions()["out"], IDS)
    served = tokenizers.Tokenizer.from_file("out/export/tokenizer.json")
    assert [served.encode(text).ids for text in TEXTS] == IDS
    assert main(["verify", "out"]) == 0  # the stored spec still finds the folder
    [recorded] = json.loads(Path("out/run.json").read_text())["inputs"]["presets"]
    assert recorded["files"] == {"tokenizer.json": sha256_of(Path("tok/tokenizer.json"))}


def test_inputs_of_two_lengths_get_a_file_each(lab):
    whole = spec(EXPORT | {"outputs": ["out", "short"]})
    whole["data"]["rows"]["inputs"]["few"] = {"column": "text", "tokenizer": "tok"}
    whole["graph"]["inputs"]["few"] = {"shape": [3], "dtype": "int64"}
    whole["graph"]["nodes"]["short"] = "few + 0"
    lab.run(whole, out=Path("out"))
    for name, length in {"ids": 6, "few": 3}.items():
        served = tokenizers.Tokenizer.from_file(f"out/export/{name}.tokenizer.json")
        assert len(served.encode("good").ids) == length


def test_its_content_is_in_the_run_id_and_every_key_but_its_folder_is_not(lab):
    def keys(folder):
        whole = spec(tokenizer=folder)
        whole["stages"].append(EXPORT)
        plan = lab.plan(whole)
        hashed = HashedInputs.of(plan)
        return [hashed.run_id, *(hashed.keys.stage(each, "") for each in plan.stages)]

    save_tokenizer("same")
    save_tokenizer("other", [*WORDS, "more"])
    assert keys("same") == keys("tok")
    assert all(a != b for a, b in zip(keys("other"), keys("tok"), strict=True))


def test_it_has_the_revision_of_its_model_and_validates_offline(lab):
    name = "hf://nobody/nothing"
    whole = spec(tokenizer=name)
    model = {"type": "Import", "preset": name, "revision": "v2", "in": "ids"}
    whole["graph"]["nodes"]["part"] = {"nodes": {"base": model}}
    assert lab.plan(whole).spec.tokenizers["ids"].revision == "v2"
    heavy = "{'tokenizers', 'huggingface_hub', 'tensorflow'} & set(sys.modules)"
    code = (
        f"import sys, tfpipe.cli as c; sys.exit(c.main(['validate', 'spec.yaml']) or len({heavy}))"
    )
    assert lab.python("-c", code).returncode == 0
    whole["graph"]["nodes"]["again"] = model | {"revision": "v3"}
    assert "several revisions" in lab.error(whole).message


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"ids": {"dtype": "float32"}}, "is float32"),
        ({"ids": {"shape": [None]}}, "needs a length"),
        ({"ids": {"shape": []}}, "needs a length"),
        ({"ids": {"shape": [2]}}, "no room for text"),
        ({"ids": {"shape": [1]}}, "no room for text"),
        ({"column": ["text", "other", "n"]}, "one column or a pair"),
        ({"column": "*"}, "one column or a pair"),
        ({"classes": "auto"}, "both `tokenizer` and `classes`"),
        ({"tokenizer": "."}, "has no tokenizer.json"),
    ],
)
def test_mistakes(lab, keys, words):
    error = lab.error(spec(**keys))
    assert error.at
    assert words in error.message


def test_files_that_will_not_do(lab):
    numbers = spec()
    numbers["data"]["rows"]["path"] = "data.npz"
    lab.arrays(text=np.arange(3))
    assert "is not text" in lab.error(numbers).message
    save_tokenizer(words=WORDS[:3])
    assert "no padding token" in lab.error(spec()).message
    Path("tok/tokenizer.json").write_text('{"version": ')
    assert "cannot be read" in lab.error(spec()).message


def test_two_sources_cannot_fill_an_input_in_two_ways(lab):
    save_tokenizer("other")
    whole = spec()
    whole["data"]["more"] = spec(tokenizer="other")["data"]["rows"]
    with pytest.raises(InputError, match="another source fills 'ids'"):
        lab.plan(whole)
