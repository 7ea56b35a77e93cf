"""Runs a written model beside the original, and measures how far apart they are."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace

import numpy as np
import tensorflow as tf

from tfpipe.backend.compat import random_state
from tfpipe.backend.graphdef.graphs import all_nodes
from tfpipe.backend.graphdef.model import Arrays, Model, Runner
from tfpipe.export import randomness, ties
from tfpipe.export.samples import batched_inputs, extreme_batch

# The largest difference allowed, as a fraction of the output's largest magnitude.
TOLERANCES = {"bfloat16": 5e-2, "float16": 1e-2, "float32": 1e-4, "float64": 1e-9}
QUANTIZED_TOLERANCES = {"float16": 1e-2, "dynamic": 1e-1, "int8": 2e-1}


class ProofFailure(Exception):
    """Its text ends a sentence that begins with the model's name."""


class Mismatch(ProofFailure):
    """An output's values are too far from the original's."""

    def __init__(self, text: str, output: str, difference: float, batch: Arrays) -> None:
        super().__init__(text)
        self.output, self.difference, self.batch = output, difference, batch


@dataclass(frozen=True)
class Match:
    difference: float | None  # the largest of any output; None if none could be compared
    changed: Mapping[str, tuple[int, int]]  # by output: predictions that changed, and of how many


@dataclass(frozen=True)
class Proof:
    """The original model's outputs, to compare with any number of written files."""

    batches: Sequence[Arrays]
    batch_sizes: tuple[int, ...]  # empty if no input has a batch axis
    expected: Sequence[Arrays]
    tolerance: float
    has_random_ops: bool
    uncompared: Collection[str]  # outputs of which only type and shape can be checked
    extremes: Proof | None = None  # the same on large and negative integers
    # Where the batches are calls in a row: each input of state, and the output that it comes from.
    carried: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def prepare(
        cls, original: Model, run: Runner, samples: Arrays, *, any_batch: bool = False
    ) -> Proof:
        whole, other, sizes = _batches(original, samples)
        has_random_ops = bool(randomness.kept_draws(original))
        batches, expected = [whole], _results(run, [whole], has_random_ops)
        if other:
            # An old graph may declare a free axis and still reshape to one size.
            with nullcontext() if any_batch else suppress(tf.errors.InvalidArgumentError):
                expected += _results(run, [other], has_random_ops)
                batches.append(other)
        _check_finite(expected)
        uncompared = randomness.unrepeatable_outputs(original)
        tolerance = _tolerance(original)
        proof = cls(batches, sizes[: len(batches)], expected, tolerance, has_random_ops, uncompared)
        if batch := extreme_batch(original, whole, any_batch=len(batches) > 1):
            with suppress(tf.errors.InvalidArgumentError):  # such as a division by zero
                extremes = replace(
                    proof, batches=[batch], expected=_results(run, [batch], has_random_ops)
                )
                return replace(proof, extremes=extremes)
        return proof

    @classmethod
    def of_calls(
        cls, model: Model, first: Arrays, expected: Sequence[Arrays], carried: Mapping[str, str]
    ) -> Proof:
        """For explicit state. After the first call, a file is fed the state that it returned."""
        _check_finite(expected)
        later = [{**first, **{i: call[o] for i, o in carried.items()}} for call in expected[:-1]]
        has_random_ops = bool(randomness.kept_draws(model))
        uncompared = randomness.unrepeatable_outputs(model)
        if set(uncompared) & set(carried.values()):
            uncompared = list(model.outputs)
        calls, tolerance = [first, *later], _tolerance(model)
        return cls(calls, (), expected, tolerance, has_random_ops, uncompared, carried=carried)

    @property
    def constant_outputs(self) -> list[str]:
        """Those that are the same for every sample row, which makes their match weak evidence."""
        rows = self.batch_sizes[0] if self.batch_sizes else 0
        return [
            name
            for name, values in self.expected[0].items()
            if rows > 1 and values.shape[:1] == (rows,) and (values == values[0]).all()
        ]

    def check(self, run: Runner, model: Model, tolerance: float, *, lossy: bool = False) -> Match:
        """`model` is the graph that was written, and tells how close each decision was."""
        actual = _results(run, self.batches, self.has_random_ops, self.carried)
        for wanted, got in zip(self.expected, actual, strict=True):
            if _layout(got) != _layout(wanted):
                raise ProofFailure(
                    f"gives {_layout(got)} where the original gives {_layout(wanted)}"
                )
        differences = {
            name: self._difference(name, actual, model, lossy)
            for name in self.expected[0]
            if name not in self.uncompared
        }
        for name, difference in differences.items():
            if difference == np.inf:
                text = f"differs from the original in {name!r}, where it must be exact"
                raise Mismatch(text, name, difference, self.batches[0])
            if difference > tolerance:
                raise Mismatch(
                    f"differs from the original in {name!r} by {difference:.1e} of its scale, "
                    f"beyond the tolerance of {tolerance:g}",
                    name,
                    difference,
                    self.batches[0],
                )
        if self.extremes and not lossy:
            try:
                self.extremes.check(run, model, tolerance)
            except ProofFailure as failure:
                failure.args = (f"{failure}, on large or negative integers",)
                raise
        changed = {}
        for name in (name for name in differences if name not in self.carried.values()):
            before, after = (_predictions(model, name, r[0][name]) for r in (self.expected, actual))
            if before is not None and (lossy or ties.is_decision(model, name)):
                changed[name] = (int(np.sum(before != after)), before.size)
        return Match(max(differences.values(), default=None), changed)

    def _difference(self, name: str, actual: Sequence[Arrays], model: Model, lossy: bool) -> float:
        if ties.is_decision(model, name):
            return max(
                ties.widest_margin(model, name, batch, wanted[name], got[name])
                for batch, wanted, got in zip(self.batches, self.expected, actual, strict=True)
            )
        wanted, got = _joined(self.expected, name), _joined(actual, name)
        if lossy and not _is_float(wanted):
            return float(np.mean(wanted != got))
        return relative_difference(wanted, got)


def _predictions(model: Model, name: str, values: np.ndarray) -> np.ndarray | None:
    """The classes that an output stands for, if it can be read as a classifier's."""
    if not _is_float(values) or ties.is_decision(model, name):
        return values
    if ties.producer(model, name).op == "Sigmoid":
        return values > 0.5
    return values.argmax(-1) if values.ndim > 1 and values.shape[-1] > 1 else None


def relative_difference(expected: np.ndarray, actual: np.ndarray) -> float:
    """Never NaN. Infinite where only equality will do: integers, text, NaNs and infinities."""
    if not _is_float(expected):
        return 0.0 if np.array_equal(expected, actual) else np.inf
    wide = np.complex128 if np.iscomplexobj(expected) else np.float64
    expected, actual = expected.astype(wide), actual.astype(wide)
    finite = np.isfinite(expected) & np.isfinite(actual)
    if not np.array_equal(expected[~finite], actual[~finite], equal_nan=True):
        return np.inf
    gap = float(np.abs(expected[finite] - actual[finite]).max(initial=0))
    scale = float(np.abs(expected[finite]).max(initial=0))
    if gap == 0:
        return 0.0
    return gap / scale if scale else np.inf


def _batches(model: Model, samples: Arrays) -> tuple[Arrays, Arrays | None, tuple[int, ...]]:
    """The samples, then another number of rows, to show that the batch axis is free."""
    whole = {name: np.asarray(samples[name]) for name in model.inputs}
    if not (batched := batched_inputs(model, whole)):
        return whole, None, ()
    size = len(whole[batched[0]])
    if size == 0:
        raise ProofFailure("has no sample rows to run on")
    rows = [0] if size > 1 else [0, 0]
    return whole, whole | {name: whole[name][rows] for name in batched}, (size, len(rows))


def _results(
    run: Runner,
    batches: Sequence[Arrays],
    has_random_ops: bool,
    carried: Mapping[str, str] | None = None,
) -> list[Arrays]:
    results: list[Arrays] = []
    for batch in batches:
        state = {i: results[-1][o] for i, o in carried.items()} if carried and results else {}
        if has_random_ops:
            random_state.restart_random_ops()
        results.append(run({**batch, **state}))
    return results


def _check_finite(expected: Sequence[Arrays]) -> None:
    for name in expected[0]:
        values = _joined(expected, name)
        if not (np.isfinite(values).any() if _is_float(values) else values.size):
            raise ProofFailure(
                f"gives no finite value for {name!r}, so there is nothing to compare"
            )


def _tolerance(model: Model) -> float:
    """That of the coarsest float type that the graph computes in."""
    types = {node.attr["T"].type for node in all_nodes(model.graph) if "T" in node.attr}
    names = {tf.as_dtype(dtype).real_dtype.name for dtype in types if dtype}
    return max((TOLERANCES[name] for name in names if name in TOLERANCES), default=0.0)


def _is_float(values: np.ndarray) -> bool:
    return values.dtype.kind in "fc" or values.dtype.name in TOLERANCES


def _joined(results: Sequence[Arrays], name: str) -> np.ndarray:
    return np.concatenate([result[name].ravel() for result in results])


def _layout(arrays: Arrays) -> str:
    return ", ".join(f"{n}: {arrays[n].dtype}{list(arrays[n].shape)}" for n in sorted(arrays))
