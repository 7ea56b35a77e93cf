"""Examples that are runs of consecutive rows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tfpipe.data.limits import WINDOW_ROWS
from tfpipe.data.table.columns import Array
from tfpipe.errors import input_error
from tfpipe.spec.types import DataSource, InputDecl


def offsets_of(name: str, source: DataSource) -> Array:
    """The rows that an example gives this input, counted from the example's first."""
    if source.window is None:
        return np.array(0)
    ahead = source.inputs[name].ahead if name in source.inputs else None
    span = source.window.length + max(0, *(ahead if isinstance(ahead, tuple) else [ahead or 0]))
    WINDOW_ROWS.check(span, source.window.at, f"a window of {span:,} rows", "Shorten it.")
    if ahead is None:
        return np.arange(source.window.length)
    return np.asarray(np.array(ahead) + source.window.length - 1)


def one_row_of(name: str, decl: InputDecl, source: DataSource) -> InputDecl:
    """The input without its time axis."""
    offsets = offsets_of(name, source)
    if not offsets.ndim:
        return decl
    if not decl.shape or decl.shape[0] not in (None, len(offsets)):
        raise input_error(
            source.inputs[name].at if name in source.inputs else decl.at,
            f"the input {name!r} gets {len(offsets)} rows of each window, "
            f"but its shape does not start with {len(offsets)}",
            f"Change its shape, or take one row with {name}: {{column: COLUMN, ahead: 1}}.",
        )
    return replace(decl, shape=decl.shape[1:])


def unbroken_runs(kept: Array, files: Array, groups: Array | None) -> Array:
    """A number for each kept row, shared by the rows that follow one another in one series."""
    order = np.arange(len(kept)) if groups is None else np.argsort(groups, kind="stable")
    breaks = ~kept[order]
    for codes in (files,) if groups is None else (files, groups):
        breaks[1:] |= np.diff(codes[order]) != 0
    runs = np.empty(len(kept), np.int64)
    runs[order] = np.cumsum(breaks)
    return runs[kept]


def cut_windows(source: DataSource, rows: Array, runs: Array) -> tuple[Array, Array]:
    """These rows run by run, and where among them each window starts."""
    assert source.window
    # From every binding, so that the windows do not depend on which stages run.
    span = max([source.window.length, *(offsets_of(n, source).max() + 1 for n in source.inputs)])
    sequence = rows[np.argsort(runs[rows], kind="stable")]
    _, firsts, lengths = np.unique(runs[sequence], return_index=True, return_counts=True)
    within = np.arange(len(sequence)) - np.repeat(firsts, lengths)
    fits = within + span <= np.repeat(lengths, lengths)
    starts = np.flatnonzero(fits & (within % source.window.stride == 0))
    if not len(starts):
        raise input_error(
            source.window.at,
            f"a window needs {span:,} consecutive rows, but the longest run has {lengths.max():,}",
            "Shorten it. A run ends with a part, a file or a group, and at a row that is left out.",
        )
    return sequence, starts[np.argsort(sequence[starts])]
