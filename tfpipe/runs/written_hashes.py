"""The hashes of the files that tfpipe has written at the top of a run's folder, or as an export.

A hash is appended before its file is put in place, so a process killed at any moment leaves no file
whose hash is unknown.
"""

from __future__ import annotations

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from tfpipe.files import is_plain_file, sha256_of

HASHES = ".tfpipe.sha256"


@dataclass(frozen=True)
class WrittenHashes:
    run: Path

    def hashes(self, name: str) -> set[str]:
        if not is_plain_file(self.run / HASHES):
            return set()
        text = (self.run / HASHES).read_text(encoding="utf-8", errors="replace")
        return set(re.findall(f"([0-9a-f]{{64}})  {re.escape(name)}\n", text))

    def knows(self, name: str) -> bool:
        """Whether the file is as tfpipe wrote it."""
        return is_plain_file(self.run / name) and sha256_of(self.run / name) in self.hashes(name)

    def add(self, name: str, content: bytes) -> None:
        if (self.run / HASHES).is_symlink():
            raise OSError(f"{self.run / HASHES} is a link")
        if (sha256 := hashlib.sha256(content).hexdigest()) not in self.hashes(name):
            with (self.run / HASHES).open("ab") as file:
                file.write(f"{sha256}  {name}\n".encode())
                file.flush()
                os.fsync(file.fileno())
