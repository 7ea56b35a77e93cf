"""Where a run came from: its commit, its inputs, and the machine and packages that ran it."""

from __future__ import annotations

import os
import platform
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

from tfpipe.gpus import visible_gpus
from tfpipe.graph import Plan
from tfpipe.graph.nodes import ImportNode, LayerNode
from tfpipe.runs.cache.digest import digest
from tfpipe.runs.cache.input_hashes import InputHashes
from tfpipe.runs.cache.stage_keys import presets_of, version_of
from tfpipe.runs.folder import RECORD, RUNS, read_json

_GIT_TIMEOUT = 10  # seconds
# Looking must neither start a program that the repository names as a hook, nor write its index.
_GIT = ("git", "--no-optional-locks", "-c", "core.fsmonitor=", "-c", f"core.hooksPath={os.devnull}")
# Set inside a hook, where they may point to another repository than the spec's.
_REDIRECTS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
# Those that compute a result, read data or write an export.
PACKAGES = (
    *("tfpipe", "tensorflow", "keras", "numpy", "scipy", "pyarrow", "h5py", "protobuf"),
    *("pillow", "openpyxl", "ai-edge-litert", "tf2onnx", "onnxruntime", "keras-hub", "tokenizers"),
    "soundfile",
)


def git_state(folder: Path) -> dict[str, Any] | None:
    """None without git, a repository or a commit. `dirty` is None if git could not tell."""
    if not (head := _git(folder, "rev-parse", "--show-toplevel", "HEAD")):
        return None
    root, _, commit = head.rstrip("\n").rpartition("\n")
    status = _git(folder, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all")
    return {"commit": commit, "dirty": None if status is None else _is_dirty(Path(root), status)}


def _is_dirty(root: Path, status: str) -> bool:
    runs = RUNS.resolve()

    @cache
    def is_run(folder: Path) -> bool:
        return {"format", "stages"} <= read_json(root / folder / RECORD).keys()

    def is_output(entry: str) -> bool:
        path = Path(entry[3:])
        is_new_in_runs = entry.startswith("??") and (root / path).is_relative_to(runs)
        return is_new_in_runs or any(map(is_run, path.parents[:-1]))

    return not all(is_output(entry) for entry in status.split("\0") if entry)


def _git(folder: Path, *arguments: str) -> str | None:
    try:
        done = subprocess.run(
            [*_GIT, *arguments],
            cwd=folder,
            env={name: value for name, value in os.environ.items() if name not in _REDIRECTS},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_TIMEOUT,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return os.fsdecode(done.stdout)


def provenance(
    plan: Plan, fingerprints: Mapping[str, str], hashes: InputHashes | None = None
) -> dict[str, Any]:
    """Fields of `run.json`."""
    gpus = ", ".join(gpu.name for gpu in visible_gpus())
    return {
        "started": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "git": git_state(plan.loaded.path.resolve().parent),
        "inputs": input_hashes(plan, fingerprints, hashes or InputHashes()),
        "environment": {
            "packages": {name: version for name in PACKAGES if (version := version_of(name))},
            "python": platform.python_version(),
            "platform": f"{platform.system()} {platform.release()} {platform.machine()}",
            "cpu": cpu_model(),
            **({"gpu": gpus} if gpus else {}),
        },
    }


def input_hashes(
    plan: Plan, fingerprints: Mapping[str, str], hashes: InputHashes
) -> dict[str, Any]:
    """An input goes by its name in the spec, so no folder is in them."""
    presets = [{"name": str(p), "part": p.part, **hashes.of_preset(p)} for p in presets_of(plan)]
    return {
        "data": dict(sorted(fingerprints.items())),
        "plugins": plugin_hashes(plan, hashes),
        "imports": dict(sorted(import_hashes(plan, hashes))),
        **({"presets": presets} if presets else {}),
        "loaded": {s.name: _hash(s.input_files, hashes) for s in plan.spec.stages if s.input_files},
    }


def cpu_model() -> str:
    with suppress(OSError, subprocess.SubprocessError):
        if sys.platform == "darwin":
            command = ["sysctl", "-n", "machdep.cpu.brand_string"]
            return subprocess.check_output(command, text=True).strip()
        with Path("/proc/cpuinfo").open(errors="replace") as lines:
            for line in lines:
                if line.startswith("model name"):
                    return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def plugin_hashes(plan: Plan, hashes: InputHashes) -> dict[str, str]:
    """Plugins with the same file name share an entry."""
    sources: dict[str, list[Path]] = {}
    for plugin in plan.spec.plugins:
        if plugin.path:
            sources.setdefault(plugin.installed_as or plugin.path.name, []).extend(plugin.files)
    return {name: _hash(sources[name], hashes) for name in sorted(sources)}


def import_hashes(plan: Plan, hashes: InputHashes) -> Iterator[tuple[str, str]]:
    for node in plan.graph.named.values():
        if isinstance(node, LayerNode) and node.vectors and not node.copy_of:
            yield node.name, hashes.of_file(node.vectors.value)
        if isinstance(node, ImportNode) and not node.copy_of:
            file = node.decl.path.value if node.decl.path else node.decl.arguments.get("weights")
            if isinstance(file, Path):
                weights = [node.decl.checkpoint.value] if node.decl.checkpoint else []
                yield node.name, _hash([file, *weights], hashes)


def _hash(paths: list[Path], hashes: InputHashes) -> str:
    """That of a single file is what `sha256sum` prints."""
    if len(paths) != 1:
        return digest(paths, hashes)
    return hashes.of_file(paths[0]) if paths[0].is_file() else digest(paths[0], hashes)
