"""Where ops run when TensorFlow has a GPU. Without one, nothing here changes anything."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import tensorflow as tf

from tfpipe.backend.compat import tf_kernels, tracing
from tfpipe.errors import Diagnostic
from tfpipe.gpus import visible_gpus

CPU = "/device:CPU:0"
# With determinism on, their GPU kernels raise an error.
NONDETERMINISTIC_ON_GPU = frozenset(
    """
    AdjustContrastv2 Bincount CropAndResizeGradBoxes CropAndResizeGradImage DenseBincount
    FakeQuantWithMinMaxVarsGradient FakeQuantWithMinMaxVarsPerChannelGradient
    ResizeNearestNeighborGrad SparseTensorDenseMatMul
    """.split()  # noqa: SIM905
)
_kept_on_cpu = ContextVar("kept_on_cpu", default=False)


def uses_gpu() -> bool:
    return not _kept_on_cpu.get() and bool(tf.config.get_visible_devices("GPU"))


@contextmanager
def on_cpu() -> Iterator[None]:
    """For tracing and proving a model that any machine must load, to float32's full precision."""
    with ExitStack() as undo:
        if uses_gpu():
            undo.callback(_kept_on_cpu.reset, _kept_on_cpu.set(True))
            undo.enter_context(tf.device(CPU))
            undo.enter_context(tf_kernels.without_cudnn())
            undo.enter_context(without_tf32())  # an op may still follow its variable to the GPU
        yield


@contextmanager
def without_tf32() -> Iterator[None]:
    """By default, a recent GPU keeps only 10 bits of each factor in a float32 product."""
    was_on = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(was_on)


def deterministic_placement() -> AbstractContextManager[None]:
    """Puts the ops traced in the block on the CPU, if a GPU has no deterministic kernel."""
    return tracing.on_each_op(_place) if uses_gpu() else nullcontext()


def _place(op: Any) -> None:
    is_frozen_norm = op.type.startswith("FusedBatchNormGrad") and not op.get_attr("is_training")
    if op.type in NONDETERMINISTIC_ON_GPU or is_frozen_norm:
        device = tf.DeviceSpec.from_string(op.device)  # a worker's job and task stay
        tracing.set_device(op, device.replace(device_type="CPU", device_index=0).to_string())


def device_name() -> str:
    if not (gpus := tf.config.get_visible_devices("GPU")):
        return "CPU"
    name = tf.config.experimental.get_device_details(gpus[0]).get("device_name")
    return f"GPU ({name})" if name else "GPU"


def unused_gpu() -> Diagnostic | None:
    """TensorFlow's own warning is among the messages that start-up hides."""
    if uses_gpu() or not (gpus := visible_gpus()):
        return None
    return Diagnostic(
        None,
        f"this machine has a GPU ({gpus[0].name}), but TensorFlow does not use it",
        'Install the extra `cuda`: `pip install ".[cuda]"` in the clone (on Windows, under WSL2). '
        "TF_CPP_MIN_LOG_LEVEL=0 shows TensorFlow's reason, and CUDA_VISIBLE_DEVICES=-1 chooses "
        "the CPU.",
        severity="note",
    )
