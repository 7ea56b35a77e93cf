"""What sets a stored run apart from its rerun. Files are compared, not their recorded hashes."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

from tfpipe.files import sha256_of
from tfpipe.graph.class_order import stored_orders
from tfpipe.runs.artifacts.npz import read_arrays, same_values, write_arrays
from tfpipe.runs.folder import BUILD, WEIGHTS
from tfpipe.runs.reader import StoredRun
from tfpipe.runs.record import revision_of

# How a stage came by its result, and the metrics, which are compared as numbers.
_NOT_RESULTS = {"status", "seconds", "ran_because", "resumed_from_step", "metrics"}
_PROVENANCE = ("environment", "inputs", "id")
_CAUSES_FIRST = ("variable", "output", "metric", "file", "field")


@dataclass(frozen=True)
class Difference:
    stage: str
    kind: Literal["variable", "output", "metric", "file", "field"]
    name: str
    how: str
    by: float | None = None  # the largest absolute difference, where there is a finite one


@dataclass(frozen=True)
class Change:
    """Something around the run, by its path in `run.json`. None where it is absent."""

    what: str
    was: Any
    now: Any


def differences(stored: StoredRun, rerun: StoredRun, stage: str) -> list[Difference]:
    was, now = _entry(stored, stage), _entry(rerun, stage)
    metrics = _in_metrics(stage, was.get("metrics", {}), now.get("metrics", {}))
    if (was.get("status") == "failed") != (now.get("status") == "failed"):
        how = f"was {was['status']}, is {now['status']}"
        return [Difference(stage, "field", "status", how), *metrics]
    if any(_predates_class_order(stored, rerun, name) for name in _with_weights(stored, was)):
        was = {**was, "weights_sha256": now.get("weights_sha256")}
    found = [*_in_folder(stored, rerun, stage), *metrics, *_in_fields(stage, was, now)]
    return sorted(found, key=lambda difference: _CAUSES_FIRST.index(difference.kind))


def changes(stored: Mapping[str, Any], rerun: Mapping[str, Any]) -> list[Change]:
    known = [name for name in _PROVENANCE if name in stored]
    known += ["git"] if stored.get("git") and rerun.get("git") else []
    was, now = (
        {"results_revision": revision_of(record)} | _flat({name: record[name] for name in known})
        for record in (stored, rerun)
    )
    return [Change(k, was.get(k), now.get(k)) for k in was | now if was.get(k) != now.get(k)]


def _with_weights(run: StoredRun, entry: Mapping[str, Any]) -> list[str]:
    """The stages that ended with the same weights as this one."""
    weights = entry.get("weights_sha256")
    return [e["name"] for e in run.record["stages"] if weights and e["weights_sha256"] == weights]


def _predates_class_order(stored: StoredRun, rerun: StoredRun, stage: str) -> bool:
    """Whether the weights differ only by the class order, which the first release left out."""
    old, new = stored.path / stage / WEIGHTS, rerun.path / stage / WEIGHTS
    if not (stored_orders(new) and old.is_file()):
        return False
    with tempfile.TemporaryDirectory() as folder:
        write_arrays(bare := Path(folder) / WEIGHTS, read_arrays(new))
        return sha256_of(bare) == sha256_of(old) == _hashes(stored, stage).get(WEIGHTS)


def _entry(run: StoredRun, stage: str) -> dict[str, Any]:
    return next((entry for entry in run.record["stages"] if entry["name"] == stage), {})


def _flat(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        path = prefix + key
        flat |= _flat(value, f"{path}.") if isinstance(value, dict) else {path: value}
    return flat


def _in_fields(stage: str, was: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[Difference]:
    """A later release may add fields, so only the stored ones count."""
    again = _flat(now)
    for path, value in _flat({k: v for k, v in was.items() if k not in _NOT_RESULTS}).items():
        if value != again.get(path):
            yield Difference(stage, "field", path, "differs in run.json")


def _in_metrics(stage: str, was: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[Difference]:
    for name in {**was, **now}:
        old, new = was.get(name, "absent"), now.get(name, "absent")
        if old != new:
            numbers = isinstance(old, int | float) and isinstance(new, int | float)
            by = _finite(abs(old - new)) if numbers else None
            old, new = ("not finite" if value is None else value for value in (old, new))
            how = f"was {old}, is {new}" + (f" (off by {by:.3g})" if by else "")
            yield Difference(stage, "metric", name, how, by)


def _in_folder(stored: StoredRun, rerun: StoredRun, stage: str) -> Iterator[Difference]:
    recorded, written = _hashes(stored, stage), _hashes(rerun, stage)
    # The build's other files describe the graph in the order in which the spec was written.
    for name in [WEIGHTS] if stage == BUILD else sorted(recorded | written):
        old, new = stored.path / stage / name, rerun.path / stage / name
        if name not in written:
            yield Difference(stage, "file", name, "is missing from the rerun")
        elif not old.is_file():
            yield Difference(stage, "file", name, "is missing from the run")
        elif (actual := sha256_of(old)) != written[name]:
            if name == WEIGHTS and _predates_class_order(stored, rerun, stage):
                continue
            edited = recorded.get(name, actual) != actual
            note = f"; {name} was changed after the run wrote it" if edited else ""
            yield from (replace(d, how=d.how + note) for d in _in_file(stage, name, old, new))


def _hashes(run: StoredRun, stage: str) -> dict[str, Any]:
    files = run.manifest(stage).get("files")
    return files if isinstance(files, dict) else {}


def _in_file(stage: str, name: str, old: Path, new: Path) -> list[Difference]:
    sizes = old.stat().st_size, new.stat().st_size
    how = (
        "has other bytes"
        if sizes[0] == sizes[1]
        else "has {:,} bytes in the run, {:,} in the rerun".format(*sizes)
    )
    whole = [Difference(stage, "file", name, how)]
    if not name.endswith(".npz"):
        return whole
    try:
        was = read_arrays(old)
    except Exception:  # zipfile and NumPy raise many kinds on a broken file
        return [Difference(stage, "file", name, "is damaged")]
    now = read_arrays(new)
    kind: Literal["variable", "output"] = "variable" if name == WEIGHTS else "output"
    gaps = ((key, _gap(was.get(key), now.get(key))) for key in sorted(was | now))
    return [Difference(stage, kind, key, *gap) for key, gap in gaps if gap] or whole


def _gap(
    old: npt.NDArray[Any] | None, new: npt.NDArray[Any] | None
) -> tuple[str, float | None] | None:
    if old is None or new is None:
        return f"is missing from the {'run' if old is None else 'rerun'}", None
    if object in (old.dtype, new.dtype):  # long text, which older files hold padded
        old, new = (each.astype(object) if each.dtype.kind == "U" else each for each in (old, new))
    if (old.dtype, old.shape) != (new.dtype, new.shape):
        return f"was {old.dtype}{list(old.shape)}, is {new.dtype}{list(new.shape)}", None
    if same_values(old, new):
        return None
    # By their bytes, so that a NaN equals itself and 0.0 is not -0.0.
    old, new, raw = old.ravel(), new.ravel(), f"V{old.itemsize}"
    unequal = old != new if old.dtype == object else old.view(raw) != new.view(raw)
    how = f"differs in {unequal.sum():,} of {old.size:,} values"
    if old.dtype.kind not in "iufc":
        return how, None
    wide = np.result_type(old.dtype, np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        largest = float(np.abs(old[unequal].astype(wide) - new[unequal].astype(wide)).max())
    return f"{how}, by up to {largest:.3g}", _finite(largest)


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
