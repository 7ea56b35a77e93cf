"""Finds the files of a pretrained model or its tokenizer: on the Hugging Face Hub, or in a folder.

Only data is fetched, never code or pickles. What is in the Hub's cache is used with no network.
"""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal

from tfpipe.errors import Position, TfpipeError, input_error, run_error
from tfpipe.extras import require_extra

SCHEME = "hf://"
HUB_NAME = re.compile(rf"{SCHEME}(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
CONFIG, TOKENIZER, PROCESSOR = "config.json", "tokenizer.json", "preprocessor_config.json"
CONVERTER = "image_converter.json"  # keras-hub's own form of PROCESSOR
VOCABULARIES = ("vocab.txt", "assets/tokenizer/vocabulary.txt")

_WEIGHTS = (
    *("model.safetensors", "model.safetensors.index.json"),
    *("model.weights.h5", "model.weights.json"),
)
_SHARDS = ("model-*.safetensors", "model_*.weights.h5")
_READ = {
    "model": (CONFIG, *_WEIGHTS, *_SHARDS, PROCESSOR, CONVERTER, TOKENIZER, *VOCABULARIES),
    "tokenizer": (TOKENIZER,),
}
_REQUIRED = {"model": ((CONFIG,), _WEIGHTS), "tokenizer": ((TOKENIZER,),)}  # one of each group


@dataclass(frozen=True)
class Preset:
    """In run IDs and stage keys, it stands for the commit and the files that `fetch` finds."""

    source: str | Path  # `hf://OWNER/NAME`, or an absolute folder
    revision: str | None = None
    part: Literal["model", "tokenizer"] = "model"
    at: Position | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return self.source if isinstance(self.source, str) else self.source.name


@dataclass(frozen=True)
class Snapshot:
    folder: Path
    commit: str | None  # a local folder has none
    files: dict[str, Path]  # those that are read, by their names in the folder


def fetch(preset: Preset) -> Snapshot:
    """Downloads what the cache lacks, with progress bars on the standard error."""
    if isinstance(preset.source, Path):
        folder, commit = preset.source, None
    else:
        folder = _from_hub(preset)
        commit = folder.name
    check_complete(preset, folder)
    return Snapshot(folder, commit, _files(preset, folder))


def is_at_hand(preset: Preset) -> bool:
    """Whether `fetch` would need no network."""
    return isinstance(preset.source, Path) or _cached(preset) is not None


def check_complete(preset: Preset, folder: Path) -> None:
    if not (absent := _absent(preset, folder)):
        return
    if absent == _WEIGHTS:
        hint = "A pickle such as pytorch_model.bin can run code. Save the model as safetensors."
    else:
        hint = f"Name a {preset.part} as `save_pretrained` of transformers writes it."
    raise input_error(preset.at, f"{preset} has no {absent[0]}", hint)


def _files(preset: Preset, folder: Path) -> dict[str, Path]:
    found = sorted(file for name in _READ[preset.part] for file in folder.glob(name))
    return {file.relative_to(folder).as_posix(): file for file in found if file.is_file()}


def _absent(preset: Preset, folder: Path) -> tuple[str, ...]:
    files = _files(preset, folder).keys()
    return next((group for group in _REQUIRED[preset.part] if files.isdisjoint(group)), ())


@cache  # a run sees one commit, even if another process moves the cached branch meanwhile
def _from_hub(preset: Preset) -> Path:
    require_extra("hub", "a model on the hub", preset.at)
    try:
        return _cached(preset) or _snapshot(preset, offline=False)
    except Exception as error:  # the hub library's, its HTTP client's and the system's
        raise _download_error(preset, error) from error


def _cached(preset: Preset) -> Path | None:
    with suppress(OSError, ValueError, ImportError):
        if not _absent(preset, folder := _snapshot(preset, offline=True)):
            return folder
    return None


def _snapshot(preset: Preset, offline: bool) -> Path:
    from huggingface_hub import snapshot_download

    name, patterns = str(preset).removeprefix(SCHEME), list(_READ[preset.part])
    return Path(
        snapshot_download(
            name, revision=preset.revision, allow_patterns=patterns, local_files_only=offline
        )
    )


def _download_error(preset: Preset, error: BaseException) -> TfpipeError:
    from huggingface_hub import errors

    if isinstance(error, errors.RevisionNotFoundError):
        message = f"{preset} has no revision {preset.revision!r}"
        return input_error(preset.at, message, "Give a branch, a tag or a commit's full hash.")
    cause = error.__cause__ or error
    answers = (getattr(each, "response", None) for each in (error, cause))
    status = next((each.status_code for each in answers if each is not None), None)
    if status in (401, 403, 404):
        message = f"{preset} does not exist on the hub, or is not open to you (HTTP {status})"
        hint = "Check the name. For a private or gated model, set HF_TOKEN or run `hf auth login`."
        return input_error(preset.at, message, hint)
    reason = str(cause).strip().partition("\n")[0] or type(cause).__name__
    hint = "Check the connection and the room on the disk, or name a folder that holds the files."
    return run_error(preset.at, f"{preset} cannot be downloaded: {reason}", hint)
