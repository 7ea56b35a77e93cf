"""Local copies of `s3://` and `gs://` paths, through pyarrow's file systems.

Each version of an object is downloaded once, into `objects/`. What a path names at one time is a
folder of links to those, in `snapshots/`, so a run's files never change under it.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import timedelta
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from tfpipe.errors import Position, TfpipeError, input_error, run_error
from tfpipe.files import writing
from tfpipe.spec.paths import checkpoint_prefix, is_glob

_URL = re.compile(r"(s3|gs)://(anonymous@)?([\w.-]+(?:/.*)?)", re.ASCII | re.DOTALL)
_VERSION_KEYS = ("ETag", "VersionId", "generation")
_THREADS = 16
_CHUNK_BYTES = 1 << 23
_RETRY_SECONDS = 15  # Google's client would go on for a quarter of an hour

_copies: ContextVar[dict[str, Path] | None] = ContextVar("copies", default=None)


def is_remote(text: str) -> bool:
    return text.startswith(("s3://", "gs://"))


@contextmanager
def downloading(allowed: bool = True) -> Iterator[None]:
    """Outside this block, no network is used. Within it, each path is looked up once."""
    token = _copies.set({} if allowed else None)
    try:
        yield
    finally:
        _copies.reset(token)


def is_unchecked(text: str) -> bool:
    """Whether there is no telling what this path holds, as the network is not in use."""
    return is_remote(text) and _copies.get() is None


def local_path(url: str, at: Position | None) -> Path:
    """The file, folder, glob or checkpoint prefix that stands for `url`. It may not exist."""
    scheme, anonymous, path = _parsed(url, at)
    if (copies := _copies.get()) is None:
        return _snapshot_folder({}) / scheme / path
    if url not in copies:
        try:
            store = _file_system(scheme, anonymous, bucket=path.partition("/")[0])
            copies[url] = _download(store, scheme, _objects(store, path)) / scheme / path
        except (OSError, ValueError, ImportError) as error:  # pyarrow may be built without them
            raise _download_error(url, at, error) from error
    return copies[url]


def _parsed(url: str, at: Position | None) -> tuple[str, bool, str]:
    found = _URL.fullmatch(url.rstrip("/"))
    if not (found and _is_plain(found[3])):
        hint = "Write s3://BUCKET/KEY or gs://BUCKET/KEY. Credentials come from the environment."
        raise input_error(at, "this is not the path of an object in a bucket", hint)
    return found[1], bool(found[2]), found[3]


def _is_plain(path: str) -> bool:
    """A key may be any text, but its copy has to stay within the cache."""
    return set(re.split(r"[/\\]", path)).isdisjoint(("", ".", "..")) and "\0" not in path


def _file_system(scheme: str, anonymous: bool, bucket: str) -> Any:
    from pyarrow import fs

    if scheme == "gs":
        host = os.environ.get("STORAGE_EMULATOR_HOST", "")
        endpoint = urlsplit(host if "://" in host or not host else f"http://{host}")
        return fs.GcsFileSystem(
            anonymous=anonymous,
            scheme=endpoint.scheme or None,
            endpoint_override=endpoint.netloc or None,
            retry_time_limit=timedelta(seconds=_RETRY_SECONDS),
        )
    address = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    region = None if address else fs.resolve_s3_region(bucket)
    return fs.S3FileSystem(anonymous=anonymous, endpoint_override=address or None, region=region)


def _objects(store: Any, path: str) -> list[str]:
    """Those of a file, a folder or a glob, and all files of a checkpoint or a SavedModel."""
    from pyarrow import fs

    def listed(folder: str, recursive: bool) -> list[str]:
        selector = fs.FileSelector(folder, allow_not_found=True, recursive=recursive)
        found = (each.path for each in store.get_file_info(selector) if each.is_file)
        return sorted(key for key in found if not key.endswith("/"))

    parent, _, name = path.rpartition("/")
    kind, prefix = store.get_file_info(path).type, checkpoint_prefix(Path(path))
    if kind == fs.FileType.Directory:
        return listed(path, True)
    if kind == fs.FileType.File and name in ("saved_model.pb", "saved_model.pbtxt"):
        return listed(parent, True)
    if kind == fs.FileType.File and prefix == Path(path):
        return [path]
    if is_glob(path):
        parts = path.split("/")
        start = "/".join(takewhile(lambda part: not is_glob(part), parts))
        return [key for key in listed(start, True) if _matches(key.split("/"), parts)]
    siblings = listed(parent, False) if parent else []
    return [key for key in siblings if checkpoint_prefix(Path(key)) == prefix]


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether the glob names this file, or a folder above it."""
    if not (pattern and parts):
        return not pattern
    if pattern[0] == "**":
        return any(_matches(parts[skip:], pattern[1:]) for skip in range(len(parts)))
    return fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def _download(store: Any, scheme: str, keys: Sequence[str]) -> Path:
    """The snapshot that holds the present version of each object."""
    from concurrent.futures import ThreadPoolExecutor  # which `validate` does without

    if odd := [key for key in keys if not _is_plain(key)]:
        raise ValueError(f"the key {odd[0]!r} cannot be a file's name")
    pool = ThreadPoolExecutor(_THREADS)
    try:
        copies = pool.map(lambda key: _copy(store, scheme, key).name, keys)
        names = dict(zip(keys, copies, strict=True))
    finally:
        pool.shutdown(cancel_futures=True)
    snapshot = _snapshot_folder(names)
    if names and not snapshot.exists():
        snapshot.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=snapshot.parent) as draft:
            for key, name in names.items():
                (link := Path(draft, "new", scheme, key)).parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(_cache() / "objects" / name)
            with suppress(OSError):  # another process was first
                Path(draft, "new").rename(snapshot)
    return snapshot


def _copy(store: Any, scheme: str, key: str) -> Path:
    def current() -> Path:
        with store.open_input_file(key) as file:
            tags = [file.metadata().get(name, b"").decode() for name in _VERSION_KEYS]
            return _cache() / "objects" / _digest([scheme, key, file.size(), tags])

    if not (copy := current()).exists():
        copy.parent.mkdir(parents=True, exist_ok=True)
        with writing(copy) as local, store.open_input_stream(key, compression=None) as content:
            shutil.copyfileobj(content, local, _CHUNK_BYTES)
            if current() != copy:
                raise OSError(f"{key} changed during the download")
    return copy


def _cache() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(home, "tfpipe").resolve()


def _snapshot_folder(names: Mapping[str, str]) -> Path:
    return _cache() / "snapshots" / _digest(names)[:16]


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _download_error(url: str, at: Position | None, error: Exception) -> TfpipeError:
    reason = str(error).strip().partition("\n")[0]
    public = url.replace("://", "://anonymous@", 1)
    hint = f"Check the name, the connection, your credentials and the room in {_cache()}."
    hint += "" if "://anonymous@" in url else f" If the bucket is public, write {public}."
    return run_error(at, f"{url} cannot be downloaded: {reason}", hint)
