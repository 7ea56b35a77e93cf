"""The export stage: traces the outputs with the constants in place, and hands that on."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from math import prod
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.backend.compat import tracing
from tfpipe.backend.lowering.forward_pass import ForwardPass, constant
from tfpipe.backend.runtime.devices import on_cpu
from tfpipe.backend.runtime.failures import op_scope
from tfpipe.backend.runtime.rng import RngContext
from tfpipe.data.rows import Rows
from tfpipe.errors import Position
from tfpipe.events import Noted
from tfpipe.export import export_function
from tfpipe.export.divergence import Locate
from tfpipe.export.exporter import check_exportable, check_format
from tfpipe.export.functional.builder import check_reloads, functional_model
from tfpipe.export.samples import seeded_samples
from tfpipe.export.state import dropped_state
from tfpipe.files import write_atomically
from tfpipe.graph.nodes import IS_TRAINING, InputNode, Node, PlaceholderNode
from tfpipe.graph.stages import StagePlan
from tfpipe.runs.artifacts.npz import Arrays
from tfpipe.spec.types import Constant, ExportStage, InputDecl, shape_of
from tfpipe.stages.context import Context, Outcome, Prepared, StageIO
from tfpipe.stages.tokenizer_files import tokenizer_files

# The proof runs its rows as one batch, so large rows mean fewer of them.
MOST_SAMPLES = 1024
FEWEST_SAMPLES = 32
MOST_VALUES = 2**20  # in the inputs
MOST_COMPUTED = 2**22  # in any one tensor


@on_cpu()
def prepare(plan: StagePlan[ExportStage], context: Context) -> Prepared:
    stage, model, mode = plan.stage, context.model, plan.mode
    for format in stage.formats:
        check_format(format.value, format.at)
    needed = [model.graph.nodes[name] for name in model.graph.ancestors(plan.roots, mode)]
    baked = {n.name: n.decl for n in needed if isinstance(n, InputNode) and n.name in stage.feed}
    defaults = {
        node.name: constant(node.default, node.dtype).numpy()
        for node in needed
        if isinstance(node, PlaceholderNode) and node.name not in (IS_TRAINING, *stage.feed)
    }

    def serve(inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        given = dict(inputs)
        for name, decl in baked.items():
            rows = tf.shape(inputs[plan.inputs[0]])[0] if plan.inputs else 1
            given[name] = _for_each_row(mode.constants[name], decl, rows)
        forward = ForwardPass(model, mode, RngContext(stage.name, exported=True), given)
        return {label: forward.tensor(node) for label, node in plan.outputs.items()}

    signature = {
        name: tf.TensorSpec(spec.shape, spec.dtype, name)
        for name, spec in model.signature([*plan.inputs, *defaults]).items()
    }
    function = tf.function(serve, autograph=False).get_concrete_function(signature)
    origins = {node.origin for node in needed}
    adapters = [a for kernel, a in model.adapters.items() if model.info[kernel].node in origins]

    def merged() -> Any:
        """The function to export, which holds the adapters' values as they are now."""
        if not adapters:
            return function
        with ExitStack() as stack:
            for adapter in adapters:
                stack.enter_context(adapter.merged())
            traced = tf.function(serve, autograph=False).get_concrete_function(signature)
            traced.keep_alive = traced.variables  # a trace refers to its variables only weakly
            return traced

    formats = [format.value for format in stage.formats]
    locate = _locator(needed)
    check_exportable(merged(), formats, stage.at, locate)
    if "keras" in formats:
        check_reloads(plan, model)
    dropped = dropped_state(function, stage.at)
    for warning in dropped:
        context.listener(Noted(warning))
    tokenizers = tokenizer_files(context.plan, plan.inputs)

    @on_cpu()
    def run(stage_io: StageIO) -> Outcome:
        samples = {**_samples(plan, context, MOST_COMPUTED // _widest(function)), **defaults}
        report = export_function(
            merged(),
            reference=function,
            formats=formats,
            folder=stage_io.folder,
            samples=samples,
            at=stage.at,
            quantize=stage.quantize,
            tolerance=stage.tolerance,
            calibration={**_samples(plan, context, MOST_SAMPLES), **defaults},
            locate=locate,
            functional=functional_model(plan, model) if "keras" in formats else None,
        )
        for name, content in tokenizers.items():
            write_atomically(stage_io.folder / name, content)
        proofs = (*report.proofs(), *(warning.message for warning in dropped))
        if adapters:
            kernels = "1 kernel" if len(adapters) == 1 else f"{len(adapters)} kernels"
            proofs += (f"LoRA is merged into {kernels}; the original is the unmerged graph",)
        return Outcome(details={"export": report.to_record()}, proofs=proofs)

    return Prepared(run, {"inputs": list(signature), "formats": formats})


def _locator(nodes: Sequence[Node]) -> Locate:
    """An op belongs to the node whose scope is the longest start of its name."""
    by_scope = {op_scope(node.name): node for node in nodes}

    def locate(op: str) -> tuple[str, Position] | None:
        scope = op_scope(op)
        while scope and scope not in by_scope:
            scope = scope.rpartition("/")[0]
        return (by_scope[scope].name, by_scope[scope].at) if scope else None

    return locate


def _for_each_row(value: Constant, decl: InputDecl, rows: Any) -> tf.Tensor:
    shape = shape_of(value) or decl.shape
    return tf.broadcast_to(constant(value, decl.dtype), [rows, *shape])


def _widest(function: Any) -> int:
    """The most values that a tensor has for one row. A few ids can become very many numbers."""
    shapes = (tensor.shape for op in tracing.all_ops(function.graph) for tensor in op.outputs)
    rows = (shape[1:] for shape in shapes if shape.rank and shape[0] is None)
    return max((prod(axis or 1 for axis in row) for row in rows), default=1)


def _samples(plan: StagePlan[ExportStage], context: Context, most: int) -> Arrays:
    """The stage's own rows; else an earlier stage's, whose values the graph is known to take."""
    names = [stage.name for stage in context.plan.spec.stages]
    for name in reversed(names[: names.index(plan.stage.name) + 1]):
        rows = context.rows.get(name)
        if rows and rows.inputs.keys() >= set(plan.inputs):
            return _spread(rows, plan.inputs, most)
    return seeded_samples(context.model.signature(plan.inputs))


def _spread(rows: Rows, names: Sequence[str], most: int) -> Arrays:
    width = sum(prod(rows.inputs[name].shape) for name in names) or 1
    rows = rows.sample(min(MOST_SAMPLES, max(FEWEST_SAMPLES, min(most, MOST_VALUES // width))))
    return rows.take(np.arange(rows.count), names)
