"""Where a run came from: its commit, its inputs, and the machine and packages that ran it."""

from __future__ import annotations

import platform
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from tfpipe.graph import Plan
from tfpipe.graph.nodes import ImportNode
from tfpipe.runs.git import git_state
from tfpipe.runs.identity import digest
from tfpipe.runs.input_hashes import InputHashes
from tfpipe.runs.keys import version_of
from tfpipe.spec.types import LoadStage

# Those that compute a result, read data or write an export.
PACKAGES = (
    *("tfpipe", "tensorflow", "keras", "numpy", "scipy", "pyarrow", "h5py", "protobuf"),
    *("pillow", "openpyxl", "ai-edge-litert", "tf2onnx", "onnxruntime"),
)


def provenance(
    plan: Plan, fingerprints: Mapping[str, str], hashes: InputHashes | None = None
) -> dict[str, Any]:
    """Fields of `run.json`."""
    return {
        "started": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "git": git_state(plan.loaded.path.resolve().parent),
        "inputs": input_hashes(plan, fingerprints, hashes or InputHashes()),
        "environment": {
            "packages": {name: version for name in PACKAGES if (version := version_of(name))},
            "python": platform.python_version(),
            "platform": f"{platform.system()} {platform.release()} {platform.machine()}",
            "cpu": cpu_model(),
        },
    }


def input_hashes(
    plan: Plan, fingerprints: Mapping[str, str], hashes: InputHashes
) -> dict[str, dict[str, str]]:
    """An input goes by its name in the spec, so no folder is in them."""
    loads = (stage for stage in plan.spec.stages if isinstance(stage, LoadStage))
    return {
        "data": dict(sorted(fingerprints.items())),
        "plugins": dict(sorted(_plugins(plan, hashes))),
        "imports": dict(sorted(_imports(plan, hashes))),
        "loaded": {stage.name: _hash(stage.file.value, hashes) for stage in loads},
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


def _plugins(plan: Plan, hashes: InputHashes) -> Iterator[tuple[str, str]]:
    """Plugins with the same file name share an entry."""
    sources: dict[str, list[Path]] = {}
    for plugin in plan.spec.plugins:
        if plugin.path:
            sources.setdefault(plugin.installed_as or plugin.path.name, []).extend(plugin.sources)
    for name, files in sources.items():
        yield name, _hash(files[0], hashes) if len(files) == 1 else digest(files, hashes)


def _imports(plan: Plan, hashes: InputHashes) -> Iterator[tuple[str, str]]:
    for node in plan.graph.named.values():
        if isinstance(node, ImportNode) and not node.copy_of:
            file = node.decl.path.value if node.decl.path else node.decl.arguments.get("weights")
            if isinstance(file, Path):
                yield node.name, _hash(file, hashes)


def _hash(path: Path, hashes: InputHashes) -> str:
    """That of a single file is what `sha256sum` prints."""
    return hashes.of_file(path) if path.is_file() else digest(path, hashes)
