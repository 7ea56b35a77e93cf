"""A hub name or a folder, checked with no network."""

from __future__ import annotations

from typing import Literal

from tfpipe.errors import Problems
from tfpipe.spec.hub import HUB_NAME, SCHEME, Preset, check_complete
from tfpipe.spec.parser.paths import absolute, report_absent
from tfpipe.spec.remote import is_remote
from tfpipe.spec.types import Located

_FORMS = f"Write {SCHEME}OWNER/NAME, or the path of a folder."
_WEB = "https://huggingface.co/"


def parse_preset(
    written: Located[str],
    revision: Located[str] | None,
    problems: Problems,
    part: Literal["model", "tokenizer"] = "model",
) -> Preset:
    name = written.value
    if "://" in name and not is_remote(name):
        if not HUB_NAME.fullmatch(name):
            problems.error(written.at, f"{name!r} is not a hub name", _hint(name))
        return Preset(name, revision.value if revision else None, part, written.at)
    folder = absolute(written)
    preset = Preset(folder, None, part, written.at)
    if revision:
        problems.error(revision.at, "a folder has no `revision`", "Remove it.")
    try:
        is_folder, exists = folder.is_dir(), folder.exists()
    except (OSError, ValueError):
        is_folder = exists = False
    if is_folder:
        with problems.catching():
            check_complete(preset, folder)
    elif exists:
        problems.error(written.at, f"{name!r} is a file", "Name the folder that holds it.")
    else:
        report_absent(written, problems, _hint(name))
    return preset


def _hint(name: str) -> str:
    meant = SCHEME + name.removeprefix(_WEB).rstrip("/")
    return f"Did you mean {meant!r}?" if "/" in name and HUB_NAME.fullmatch(meant) else _FORMS
