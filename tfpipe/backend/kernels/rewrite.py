"""The rewrites of a traced step that make its convolutions faster on a CPU, in their order."""

from __future__ import annotations

from tfpipe.backend.kernels import runs_on_cpu_kernels
from tfpipe.backend.kernels.onednn import use_onednn
from tfpipe.backend.kernels.pooling import pool_first
from tfpipe.backend.kernels.traced_ops import TracedOps


def rewrite_for_cpu(traced: TracedOps) -> None:
    """Call it last: a tape does not see the new ops, and oneDNN's have no gradient."""
    if not runs_on_cpu_kernels():
        return
    pool_first(traced)
    use_onednn(traced)
