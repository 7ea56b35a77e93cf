"""One file a row: texts, sounds and images, in folders, in pairs and as a table's paths."""

import wave

import numpy as np
import pytest
import soundfile
import tensorflow as tf
import yaml
from PIL import Image

from tfpipe.data.fingerprint import fingerprint
from tfpipe.data.load import read_data
from tfpipe.data.source import open_source
from tfpipe.errors import InputError
from tfpipe.graph import load_plan

TEXT, LABEL, CLIP = {"dtype": "string"}, {"dtype": "int32"}, {"shape": [None]}
GREY = {"shape": [1, 1]}


class Folder:
    def __init__(self, lab):
        self.lab = lab

    def put(self, files):
        """Text, bytes, a number for a grey image, or a list of 16-bit samples at 8 kHz."""
        for name, content in files.items():
            (path := self.lab.folder / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, int):
                Image.new("L", (2, 2), content).save(path)
            elif isinstance(content, list):
                with wave.open(str(path), "wb") as file:
                    file.setparams((1, 2, 8000, 0, "NONE", ""))
                    file.writeframes(np.array(content, "<i2").tobytes())
            else:
                path.write_bytes(content.encode() if isinstance(content, str) else content)

    def parsed(self, source, inputs):
        stage = {"type": "predict", "data": "d", "outputs": {f"{n}_out": n for n in inputs}}
        source = yaml.safe_load(f"{{{source}}}")
        plan = self.lab.plan(
            {"data": {"d": source}, "graph": {"inputs": inputs}, "stages": [stage]}
        )
        return plan.spec.data["d"], {name: plan.graph.nodes[name].decl for name in inputs}

    def read(self, source, **inputs):
        self.dataset = open_source(*self.parsed(source, inputs), 0)
        self.notes = "\n".join(note.message for note in self.dataset.notes)
        arrays = self.dataset.rows(None).arrays
        return {name: arrays[name].tolist() for name in inputs}

    def refusal(self, source, **inputs):
        self.fingerprint(source, **inputs)  # a run takes it first, and it must not stop at one file
        with pytest.raises(InputError) as caught:
            self.read(source, **inputs)
        [error] = caught.value.diagnostics
        return f"{error.message} {error.hint}"

    def fingerprint(self, source, **inputs):
        return fingerprint(*self.parsed(source, inputs))


@pytest.fixture
def folder(lab):
    return Folder(lab)


def test_class_folders_of_images_keep_their_files_and_their_columns_under_a_glob(folder):
    folder.put({"t/dog/a.png": 3, "t/cat/more/c.png": 2, "t/cat/b.BMP": 1, "t/top.png": 9})
    folder.put({"t/cat/notes.txt": "", "t/cat/._b.png": "", "t/__MACOSX/cat/a.png": ""})
    (folder.lab.folder / "t/dog/circle").symlink_to(folder.lab.folder / "t")
    rows = folder.read("path: t", image=GREY, label=LABEL, name=TEXT)
    assert rows == {"image": [[[1]], [[2]], [[3]]], "label": [0, 0, 1], "name": ["b", "c", "a"]}
    assert folder.notes == "skipped 2 stray files: 't/cat/notes.txt', 't/top.png'"
    assert folder.read("path: t, inputs: {y: '*a*e*l'}", y=TEXT)["y"] == ["cat", "cat", "dog"]
    assert len(folder.read("path: t, inputs: {y: '*'}", y={**TEXT, "shape": [2]})["y"]) == 3


@pytest.mark.parametrize("path", ["t", "'t/*/*.txt'", "'t/[np]*'"])
def test_class_folders_of_text(folder, path):
    folder.put({"t/neg/1.txt": "Dull, dull.\r\nNA\r\n", "t/neg/2.txt": "", "t/README": "x"})
    folder.put({"t/pos/3.txt": "\ufeffCafé, I say", "t/urls.txt": "a\nb\n"})
    assert folder.read(f"path: {path}", text=TEXT, label=LABEL, name=LABEL) == {
        "text": ["Dull, dull.\nNA", "", "Café, I say"],
        "label": [0, 0, 1],
        "name": [1, 2, 3],
    }
    assert folder.dataset.classes == {"label": ("neg", "pos")}


def test_folders_of_tables_stay_tables_unless_read_as_says_otherwise(folder):
    folder.put({"t/a/1.txt": "text\nx\ny\n", "t/b/2.txt": "text\nz\n", "t/a/beep.wav": [1]})
    assert folder.read("path: t", text=TEXT)["text"] == ["x", "y", "z"]
    assert folder.read("path: t, read_as: text", text=TEXT)["text"] == ["text\nx\ny", "text\nz"]
    assert folder.read("path: t, read_as: audio", name=TEXT)["name"] == ["beep"]
    folder.put({"u/labels.csv": "x\n7\n", "u/a.png": 1, "u/_temporary/0.csv": "x\n8\n"})
    for source in ("path: u", "path: 'u/**/*.csv'"):
        assert folder.read(source, x={}) == {"x": [7]}
        assert "'u/_temporary/0.csv'" in folder.notes
    folder.put({"u/plots/b.png": 2})
    assert folder.read("path: u, read_as: table", x={}) == {"x": [7]}


def test_texts_that_start_alike_or_repeat_are_no_tables(folder):
    folder.put({f"t/a/{n}.txt": f"Subject {max(n, 1)}\nHello there\n" for n in range(5)})
    assert folder.read("path: t", text=TEXT)["text"][4] == "Subject 4\nHello there"
    folder.put({f"u/a/{n}.txt": "good film" for n in range(20)})
    assert folder.read("path: u", text=TEXT)["text"] == ["good film"] * 20


def test_the_fingerprints_of_folders_stay_as_released(folder):
    folder.put({"t/cat/a.png": "1", "t/dog/b.png": "2", "t/top.png": "3"})
    folder.put({"l.csv": "image,v\nt/cat/a.png,1\n"})
    folder.put({"u/a/1.txt": "image\n1\n", "u/b/2.txt": "image\n2\n"})
    found = [folder.fingerprint(f"path: {path}", image=GREY)[:12] for path in ("t", "l.csv")]
    found.append(folder.fingerprint("path: u", image={"shape": [1]})[:12])
    assert found == ["c0342b0d8f47", "252f1b30f13e", "d0d1c24cd2ec"]


def test_a_folder_that_is_read_as_tables_says_how_to_read_its_sounds(folder):
    folder.put({"t/a/1.wav": [1], "t/meta.csv": "speaker\nx\n"})
    assert "read_as: audio" in folder.refusal("path: t", audio=CLIP)


def test_text_of_any_suffix_and_encoding(folder):
    folder.put({"t/a/101": "café".encode("cp1252"), "t/b/102": "naïve".encode("cp1252")})
    refusal = folder.refusal("path: t, read_as: text", text=TEXT)
    assert "2 files are broken" in refusal and "'t/b/102' is not UTF-8" in refusal
    source = "path: t, read_as: text, encoding: cp1252, where: text != 'café'"
    assert folder.read(source, text=TEXT)["text"] == ["naïve"]


def test_sound_is_mono_from_minus_one_to_one(folder):
    folder.put({"t/a.wav": [-32768, 16384], "t/README.txt": "Clips\nof speech\n"})
    soundfile.write("t/b.flac", [[0.5, 0.0], [-0.25, -0.75]], 8000)
    soundfile.write("t/c.wav", [3.0, 0.125], 8000, "FLOAT")
    expected = [[-1, 0.5], [0.25, -0.5], [1, 0.125]]
    assert folder.read("path: t", audio=CLIP)["audio"] == expected
    column = folder.read("path: t", audio={"shape": [2, 1]})["audio"]
    assert np.squeeze(column, 2).tolist() == expected
    assert "one channel of floats" in folder.refusal("path: t", audio={"shape": [2], **LABEL})


def test_integers_saved_as_floats_are_not_clipped_to_a_square_wave(folder, lab):
    (lab.folder / "s").mkdir()
    soundfile.write("s/a.wav", np.array([0.5, 1.25]), 8000, "FLOAT")
    assert folder.read("path: s", audio=CLIP) == {"audio": [[0.5, 1]]}
    soundfile.write("s/a.wav", np.array([300.0, -12000.0]), 8000, "FLOAT")
    assert "its samples reach 12,000" in folder.refusal("path: s", audio=CLIP)


def test_mixed_rates_need_sample_rate(folder):
    def tone(rate, hertz=200):
        return 0.4 * np.sin(2 * np.pi * hertz * np.arange(rate // 10) / rate)

    folder.put({"t/.keep": ""})
    soundfile.write("t/a.wav", tone(8000), 8000)
    soundfile.write("t/b.wav", tone(44100) + tone(44100, 7000), 44100)  # 7 kHz must not alias
    assert "44,100 Hz, but 't/a.wav' at 8,000 Hz" in folder.refusal("path: t", audio=CLIP)
    clips = np.array(folder.read("path: t, sample_rate: 8000", audio=CLIP)["audio"])
    np.testing.assert_allclose(clips[:, 20:-20], [tone(8000)[20:-20]] * 2, atol=2e-3)


def test_clips_of_uneven_length_need_pad(folder):
    folder.put({"t/a.wav": [16384], "t/b.wav": [8192] * 3})
    assert "{column: audio, pad: 0}" in folder.refusal("path: t", audio=CLIP)
    source = "path: t, inputs: {x: {column: audio, pad: 0}}"
    assert folder.read(source, x=CLIP)["x"] == [[0.5, 0, 0], [0.25] * 3]
    assert folder.read(source, x={"shape": [2, 1]})["x"] == [[[0.5], [0]], [[0.25], [0.25]]]


def test_a_table_names_files_of_all_three_kinds(folder):
    folder.put({"t/list.csv": "id,doc,clip,photo\nfirst,a.txt,a.wav,a.png\n"})
    folder.put({"t/a.txt": "words", "t/a.wav": [16384], "t/a.png": 5})
    inputs = {"id": TEXT, "doc": TEXT, "clip": CLIP, "photo": GREY}
    rows = {"id": ["first"], "doc": ["a.txt"], "clip": [[0.5]], "photo": [[[5]]]}
    assert folder.read("path: t/list.csv", **inputs) == rows
    source = "path: t/list.csv, read_as: text"
    assert folder.read(source, **inputs) == {**rows, "doc": ["words"]}
    seen = {folder.fingerprint(source, **inputs)}
    for change in ({"t/a.txt": "others"}, {"t/a.wav": [1, 2]}, {"t/a.png": 60}):
        folder.put(change)
        seen.add(folder.fingerprint(source, **inputs))
    assert len(seen) == 4
    before = folder.fingerprint("path: t/list.csv", clip=CLIP)
    folder.put({"t/a.wav": [1, 2, 3]})
    assert folder.fingerprint("path: t/list.csv", clip=CLIP) != before


def test_a_tfrecord_file_may_hold_its_sounds_whole(folder):
    folder.put({"a.wav": [16384, -8192]})
    example, content = tf.train.Example(), (folder.lab.folder / "a.wav").read_bytes()
    example.features.feature["x"].bytes_list.value.append(content)
    with tf.io.TFRecordWriter("t.tfrecord") as writer:
        writer.write(example.SerializeToString())
    assert folder.read("path: t.tfrecord", x=CLIP)["x"] == [[0.5, -0.25]]


def test_the_stored_spec_of_a_run_finds_its_paired_files(folder, lab):
    folder.put({"p/a.png": 1, "s/a.wav": [16384]})
    run = lab.run("""
        data: {d: {path: {photo: p, clip: "s/*.wav"}}}
        graph: {inputs: {photo: {shape: [1, 1]}, clip: {shape: [1]}}}
        stages: [{type: predict, data: d, outputs: {sum: "photo[:, 0] + clip"}}]
    """)
    assert run.predictions()["sum"].tolist() == [[1.5]]
    [stored] = run.path.glob("*.yaml")
    assert load_plan(stored).spec.data["d"].paired["clip"].value == lab.folder / "s/*.wav"


@pytest.mark.parametrize("mask", ["as stored", "upright", "tagged"])
def test_a_mask_that_does_not_turn_with_its_photo_is_warned_of(folder, mask):
    ids, exif = np.array([[1, 0, 0, 0], [0, 0, 0, 0]], np.uint8), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(ids * 255).save("a.jpg", exif=exif, quality=100)
    drawn = Image.fromarray(np.rot90(ids, -1) if mask == "upright" else ids)
    drawn.save("a.png", **({"exif": exif} if mask == "tagged" else {}))
    source = "path: {image: '*.jpg', mask: '*.png'}, inputs: {mask: {column: mask, pixels: labels}}"
    read = folder.read(source, image={"shape": [4, 2]}, mask={"shape": [4, 2], "dtype": "int32"})
    lines_up = np.array_equal(np.greater(read["image"], 128), read["mask"])
    assert lines_up == (mask != "as stored")
    assert ("'a.jpg' is turned by its EXIF tag" in folder.notes) != lines_up


def test_files_are_paired_by_stem(folder):
    folder.put({"p/a.bmp": 1, "p/a-2.bmp": 2, "p/a.mat": "", "s/a.txt": "x", "s/a-2.txt": "y"})
    source, inputs = "path: {photo: p, caption: 's/*.txt'}", {"photo": GREY, "caption": TEXT}
    rows = {"photo": [[[1]], [[2]]], "caption": ["x", "y"], "name": ["a", "a-2"]}
    assert folder.read(source, **inputs, name=TEXT) == rows
    before = folder.fingerprint(source, **inputs)
    folder.put({"s/a.txt": "changed"})
    assert folder.fingerprint(source, **inputs) != before
    folder.put({"p/b.bmp": 3, "p/c.bmp": 4})
    with pytest.raises(InputError, match=r"partner in 'caption': 'p/b.bmp', 'p/c.bmp'"):
        folder.read(source, **inputs)
    assert folder.read(f"{source}, skip_broken: true", name=TEXT)["name"] == ["a", "a-2"]
    assert "skipped 2 files without a partner" in folder.notes
    folder.put({"p/b.png": 3})
    with pytest.raises(InputError, match="have the same stem"):
        folder.read(source, **inputs)


@pytest.mark.parametrize(
    ("column", "suffix", "good", "decl"),
    [("image", "png", 1, GREY), ("audio", "wav", [1], CLIP), ("text", "txt", "fine", TEXT)],
)
def test_broken_files_are_listed_at_once_or_skipped(folder, column, suffix, good, decl):
    folder.put({f"t/{'ab'[n % 2]}/{n:03}.{suffix}": good for n in range(300)})
    broken = [f"t/a/002.{suffix}", f"t/a/004.{suffix}", f"t/b/299.{suffix}"]  # in two chunks
    folder.put(dict.fromkeys(broken, b"\xff\0"))
    refusal = folder.refusal("path: t", **{column: decl})
    assert refusal.startswith("3 files are broken") and all(name in refusal for name in broken)
    rows = folder.read("path: t, skip_broken: true", **{column: decl}, name=LABEL, label=LABEL)
    assert sorted(rows["name"]) == sorted({*range(300)} - {2, 4, 299})
    assert rows["label"] == [n % 2 for n in rows["name"]] and len(rows[column]) == 297
    assert folder.notes.startswith("skipped 3 broken files")


def test_missing_cut_and_oversized_sounds_of_a_table(folder, monkeypatch):
    folder.put({"l.csv": "x\na.wav\ngone.wav\ncut.wav\nlong.wav\n", "a.wav": [0] * 50})
    folder.put({"cut.wav": (folder.lab.folder / "a.wav").read_bytes()[:-20], "long.wav": [0] * 99})
    monkeypatch.setenv("TFPIPE_MAX_SOUND_SAMPLES", "60")
    refusal = folder.refusal("path: l.csv", x=CLIP)
    assert "row 3, column 'x': 'gone.wav' does not exist" in refusal
    assert "it is cut short" in refusal and "'long.wav' is past the limit of 60" in refusal
    assert len(folder.read("path: l.csv, skip_broken: true", x=CLIP)["x"]) == 1


def test_keys_that_do_nothing_give_a_warning(folder):
    folder.put({"l.csv": "x\n1\n"})
    folder.read("path: l.csv, sample_rate: 8000, skip_broken: true, read_as: text", x={})
    assert folder.notes.count("does nothing") == 3


def test_no_file_is_in_two_parts(folder):
    folder.put({"t/a1.png": 1, "t/b1.png": 2})
    with pytest.raises(InputError, match=r"t/a1.png is in the parts"):
        folder.read("files: {test: 't/a*', train: 't/*1.png'}", image=GREY)


def test_sources_that_give_an_input_sounds_of_two_rates_get_a_warning(lab):
    def notes(**keys):
        sources = {name: {"path": f"{name}.wav", **keys} for name in "ab"}
        stages = [{"name": n, "type": "predict", "data": n, "outputs": ["audio"]} for n in "ab"]
        plan = lab.plan({"data": sources, "graph": {"inputs": {"audio": CLIP}}, "stages": stages})
        return [note.message for note in read_data(plan).notes]

    soundfile.write("a.wav", np.zeros(8), 8000)
    soundfile.write("b.wav", np.zeros(8), 16000)
    assert notes() == ["'b' gives 'audio' sounds of 16,000 Hz, but 'a' of 8,000 Hz"]
    assert notes(sample_rate=8000) == []
