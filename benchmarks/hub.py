"""Compares each preset with transformers or timm, from raw text or pixels.

    python benchmarks/hub.py --reference-python PYTHON [--keep FOLDER] [MODEL ...]

PYTHON has torch, transformers and timm, and needs no tfpipe. Its outputs are kept in FOLDER.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

TOLERANCE = 1e-4  # of the largest value in the reference's output
LENGTH = 32
MODELS = {  # with the height and width of the images; DINOv2 resizes its positions to fit
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", None),
    "distilbert": ("distilbert/distilbert-base-uncased", None),
    "resnet18": ("timm/resnet18.a1_in1k", (224, 224)),
    "vit": ("google/vit-base-patch16-224", (224, 224)),
    "dinov2": ("facebook/dinov2-small", (224, 168)),
}
TEXTS = [
    ("A quiet film, and a very good one.", "I would see it again."),
    ("Le café était déjà fermé à Noël.", "¿Mañana también? Straße, Ångström."),
    ("東京は日本の首都です。", "我喜欢机器学习 한국어"),
    ("word " * 40, "This pair is too long, and is cut."),
]


def pixels(size: tuple[int, int]) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (2, *size, 3), dtype=np.uint8)


def reference(name: str, size: tuple[int, int] | None) -> dict[str, np.ndarray]:
    import torch

    torch.set_grad_enabled(False)
    if name.startswith("timm/"):
        import timm

        model = timm.create_model(f"hf_hub:{name}", pretrained=True).eval()
        mean, deviation = (torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))
        scaled = (torch.tensor(pixels(size)) / 255 - mean) / deviation
        return {"output": model.forward_features(scaled.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)}

    import transformers

    model = transformers.AutoModel.from_pretrained(name).eval()
    if size:
        processor = transformers.AutoImageProcessor.from_pretrained(name)
        unsized = {"do_resize": False, "do_center_crop": False}
        given = processor(list(pixels(size)), return_tensors="pt", **unsized)
        return {"output": model(**given).last_hidden_state}
    given = transformers.AutoTokenizer.from_pretrained(name)(
        *map(list, zip(*TEXTS, strict=True)),
        padding="max_length",
        truncation=True,
        max_length=LENGTH,
        return_tensors="pt",
    )
    return {"output": model(**given).last_hidden_state, "mask": given["attention_mask"]}


def predicted(name: str, size: tuple[int, int] | None, folder: Path) -> np.ndarray:
    import tfpipe

    preset = f"hf://{name}"
    if size:
        np.savez(folder / "rows.npz", x=pixels(size))
        data, x = {"path": "rows.npz"}, {"shape": [*size, 3]}
    else:
        with (folder / "rows.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("first", "second"), *TEXTS])
        binding = {"column": ["first", "second"], "tokenizer": preset}
        data = {"path": "rows.csv", "inputs": {"x": binding}}
        x = {"shape": [LENGTH], "dtype": "int32"}
    nodes = {"base": {"type": "Import", "preset": preset, "in": "x"}}
    spec = {
        "version": 1,
        "data": {"rows": data},
        "graph": {"inputs": {"x": x}, "nodes": nodes},
        "stages": [{"type": "predict", "data": "rows", "outputs": {"output": "base"}}],
    }
    (folder / "spec.yaml").write_text(json.dumps(spec))
    run = tfpipe.run(folder / "spec.yaml", out=folder / "run")
    return np.load(run.path / "predict" / "predictions.npz")["output"]


def difference(model: str, kept: Path) -> float:
    expected = np.load(kept / f"{model}.npz")
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = predicted(*MODELS[model], Path(folder)), expected["output"]
    if "mask" in expected:  # what a model gives at the padding means nothing
        ours, theirs = ours[expected["mask"] == 1], theirs[expected["mask"] == 1]
    return float(np.abs(ours - theirs).max() / np.abs(theirs).max())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--reference-python", default=sys.executable, metavar="PYTHON")
    parser.add_argument("--keep", type=Path, default=Path("runs/hub-references"), metavar="FOLDER")
    parser.add_argument("--only-references", action="store_true")
    arguments = parser.parse_args()
    models, kept = arguments.models or list(MODELS), arguments.keep
    if unknown := set(models) - MODELS.keys():
        parser.error(f"unknown models: {', '.join(sorted(unknown))}")
    absent = [model for model in models if not (kept / f"{model}.npz").exists()]
    kept.mkdir(parents=True, exist_ok=True)
    if arguments.only_references:
        for model in absent:
            np.savez(kept / f"{model}.npz", **reference(*MODELS[model]))
        return 0
    if absent:
        command = [arguments.reference_python, __file__, "--only-references", "--keep", kept]
        subprocess.run([*command, *absent], check=True)
    print(f"{'model':42}  largest difference / largest value")
    found = []
    for model in models:
        found.append(difference(model, kept))
        print(f"{MODELS[model][0]:42}  {found[-1]:.1e}", flush=True)
    return 0 if all(each <= TOLERANCE for each in found) else 1


if __name__ == "__main__":
    sys.exit(main())
