"""The hashes of the files that a run reads, each taken once, and whether they still hold."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from glob import escape
from pathlib import Path

from tfpipe.files import sha256_of
from tfpipe.spec.hub import Preset, fetch
from tfpipe.spec.paths import files_in, matches

_COARSEST_CLOCK = 2 * 10**9  # ns; within one tick, a second write may leave a file's times alone


@dataclass(frozen=True)
class _Hashed:
    sha256: str
    stat: tuple[int, ...]  # tells of a file that was changed and then changed back
    is_settled: bool = field(compare=False)  # whether any later write must show in `stat`


class InputHashes:
    """A run's ID, record and stage keys all get the same answer for a path, whenever they ask.

    With `earlier`, a file that has not been written to since is not read again.
    """

    def __init__(self, earlier: InputHashes | None = None) -> None:
        self._earlier: dict[Path, _Hashed] = earlier._files if earlier else {}
        self._files: dict[Path, _Hashed] = {}
        self._contents: dict[Path, object] = {}

    @property
    def files(self) -> list[Path]:
        return list(self._files)

    def of_file(self, path: Path) -> str:
        if path not in self._files:
            now, found = time.time_ns(), path.stat()
            stat = (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
            known = self._earlier.get(path)
            if not (known and known.is_settled and known.stat == stat):
                known = _Hashed(sha256_of(path), stat, found.st_ctime_ns < now - _COARSEST_CLOCK)
            self._files[path] = known
        return self._files[path].sha256

    def of_path(self, path: Path) -> object:
        """Of a file, a folder, a glob, or the prefix of a checkpoint."""
        if path not in self._contents:
            self._contents[path] = self._content(path)
        return self._contents[path]

    def of_preset(self, preset: Preset) -> dict[str, object]:
        """Its commit, and the hash of each file that is read. It is downloaded if need be."""
        snapshot = fetch(preset)
        files = {name: self.of_file(file) for name, file in snapshot.files.items()}
        return {"commit": snapshot.commit, "files": files}

    def changed_since(self, earlier: InputHashes) -> list[Path]:
        """Those that came or went too."""
        old, new = earlier._files, self._files
        return sorted(path for path in old | new if old.get(path) != new.get(path))

    def _content(self, path: Path) -> object:
        if path.is_file():
            return self.of_file(path)
        if path.is_dir():
            return {f.relative_to(path).as_posix(): self.of_file(f) for f in files_in(path)}
        found = matches(path) or matches(path.with_name(f"{escape(path.name)}.*"))
        return [*map(self.of_path, found)]
