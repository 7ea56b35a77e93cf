"""What an export did, for the run's record and for the terminal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tfpipe.backend.graphdef.graphs import all_nodes
from tfpipe.backend.graphdef.model import Model
from tfpipe.errors import listing
from tfpipe.export.custom_ops import OpLibrary
from tfpipe.export.state import CALLS
from tfpipe.wording import byte_size


@dataclass(frozen=True)
class Size:
    ops: Counter[str]
    bytes: int  # the graph and its weights

    @classmethod
    def of(cls, model: Model) -> Size:
        ops = Counter(node.op for node in all_nodes(model.graph))
        return cls(ops, model.bytes)


@dataclass(frozen=True)
class Written:
    file: str
    bytes: int
    largest_difference: float | None  # relative to the output's scale; None if none was compared
    tolerance: float
    quantize: str | None
    predictions_changed: Mapping[str, Mapping[str, int]]  # by output: `changed` and `of`


@dataclass(frozen=True)
class ExportReport:
    before: Size
    after: Size
    formats: Mapping[str, Written]
    tolerance: float
    batch_sizes: tuple[int, ...]
    kept_draws: tuple[str, ...]
    uncompared: tuple[str, ...]
    constant_outputs: tuple[str, ...]
    fixed_shapes: Mapping[str, list[int | None]]  # given to inputs of unknown rank
    custom_ops: tuple[OpLibrary, ...]
    state: Mapping[str, str]  # each input of explicit state, and the output that follows it

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(Path(written.file) for written in self.formats.values())

    def to_record(self) -> dict[str, Any]:
        return {
            "nodes_before": self.before.ops.total(),
            "nodes_after": self.after.ops.total(),
            "bytes_before": self.before.bytes,
            "bytes_after": self.after.bytes,
            "ops_removed": dict(sorted((self.before.ops - self.after.ops).items())),
            "formats": {name: asdict(written) for name, written in self.formats.items()},
            "tolerance": self.tolerance,
            "batch_sizes": list(self.batch_sizes),
            "kept_draws": list(self.kept_draws),
            "uncompared_outputs": list(self.uncompared),
            "constant_outputs": list(self.constant_outputs),
            "fixed_shapes": dict(self.fixed_shapes),
            "custom_ops": [asdict(library) for library in self.custom_ops],
        }

    def proofs(self) -> list[str]:
        nodes = f"{self.before.ops.total()} nodes became {self.after.ops.total()}"
        if self.kept_draws:
            lines = [f"{nodes}; randomness is kept in {listing(self.kept_draws)}"]
        else:
            lines = [f"{nodes}, with no training branch or random op"]
        lines += [self._match(written) for written in self.formats.values()]
        lines.append(self._savings())
        lines += [library.requirement() for library in self.custom_ops]
        for name, shape in self.fixed_shapes.items():
            lines.append(f"{name} has no declared shape, so converted files fix it as {shape}")
        if self.constant_outputs:
            lines.append(
                f"every sample row gave the same {listing(self.constant_outputs)}, "
                "so that match shows little"
            )
        if self.uncompared:
            lines.append(
                f"could not compare the values of {listing(self.uncompared)}: "
                "the random values cannot be repeated, so only types and shapes were checked"
            )
        return lines

    def _savings(self) -> str:
        removed = sorted((self.before.ops - self.after.ops).items(), key=lambda op: (-op[1], op[0]))
        before, after = byte_size(self.before.bytes), byte_size(self.after.bytes)
        sizes = f"{before} of graph and weights became {after}"
        counts = listing((f"{count} {op}" for op, count in removed), 5)
        return f"{sizes}; removed {counts}" if removed else sizes

    def _match(self, written: Written) -> str:
        if written.largest_difference is None:
            return f"{written.file} loads and runs"
        sizes = " and ".join(map(str, self.batch_sizes))
        gap = f"(off by {written.largest_difference:.1g}, tolerance {written.tolerance:g})"
        changes = [
            f"; {count['changed']} of {count['of']} predictions changed in {name}"
            + ("" if written.quantize else ", each a tie")
            for name, count in written.predictions_changed.items()
            if written.quantize or count["changed"]
        ]
        return (
            f"{written.file} matches the original "
            + (gap if written.largest_difference else "exactly")
            + (f" at batch size{'s' * (len(self.batch_sizes) > 1)} {sizes}" if sizes else "")
            + (f" over {CALLS} calls in a row" if self.state else "")
            + (", given the same random values" if self.kept_draws else "")
            + f"; {byte_size(written.bytes)}"
            + (f", quantized ({written.quantize})" if written.quantize else "")
            + "".join(changes)
        )
