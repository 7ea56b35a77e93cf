"""Paths in a spec: where they lead, and what to say if nothing is there."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from tfpipe.errors import Problems, nearest
from tfpipe.spec.paths import is_glob
from tfpipe.spec.remote import is_remote, is_unchecked, local_path
from tfpipe.spec.types import Located


def absolute(written: Located[str]) -> Path:
    """A link keeps its own name, whose suffix tells the format. A bucket's files are fetched."""
    if is_remote(written.value):
        return local_path(written.value, written.at)
    path = written.at.source.folder / written.value
    with suppress(OSError, ValueError, RuntimeError):  # too long, with a null, or a loop of links
        return path.resolve() if path.name in ("", "..") else path.parent.resolve() / path.name
    return path


def report_absent(written: Located[str], problems: Problems, hint: str = "") -> None:
    if is_unchecked(written.value):
        return
    cause = "no file matches" if is_glob(written.value) else "there is no file"
    if is_remote(written.value):
        hint = "Check the bucket and the key."
    else:
        hint = _did_you_mean(written) or hint or _where_it_leads(written)
    problems.error(written.at, f"{cause} {written.value!r}", hint)


def _did_you_mean(written: Located[str]) -> str:
    path = absolute(written)
    with suppress(OSError, ValueError):
        if close := nearest(path.name, (other.name for other in path.parent.iterdir())):
            return f"Did you mean {str(Path(written.value).with_name(close[0]))!r}?"
    return ""


def _where_it_leads(written: Located[str]) -> str:
    if Path(written.value).is_absolute():
        return "Check the path."
    leads_to = str(absolute(written))
    return f"A path starts from the folder of the file that names it, so this is {leads_to!r}."
