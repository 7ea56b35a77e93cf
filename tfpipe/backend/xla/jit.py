"""Whether a stage's loop is compiled with XLA. It follows from the traced ops, never from a timing.

XLA removes the cost of dispatching each op, which is most of a small or a recurrent model's step.
It also joins the passes over a tensor. On a CPU its convolutions are slower than TensorFlow's, and
it gains nothing once very large products are the work.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tfpipe.backend.compat import random_state, tracing
from tfpipe.backend.runtime.devices import uses_gpu
from tfpipe.errors import input_error, listing
from tfpipe.spec.types import Located

MOST_MULTIPLICATIONS = 2**27  # in one matrix product
MOST_LSTM_MULTIPLICATIONS = 2**22  # in one time step of an LSTM that has a kernel of its own
MOST_VALUES = 2**20  # in one tensor
FEWEST_OPS = 1_000_000  # over the whole stage; below that, compiling takes longer than it saves
VALUES_AN_OP = 2**14  # an op counts once more for so many values in its result
STEPS_OF_A_LOOP = 8  # what an inner loop counts for

_FAST_OPS = frozenset(
    """
    Abs Acos Acosh Add AddN AddV2 All Any ArgMax ArgMin Asin Asinh Assert AssignAddVariableOp
    AssignSubVariableOp AssignVariableOp Atan Atan2 Atanh BatchMatMulV2 BiasAdd BiasAddGrad Bitcast
    BitwiseAnd BitwiseOr BitwiseXor BlockLSTM BlockLSTMGrad BroadcastArgs BroadcastGradientArgs
    BroadcastTo Cast Ceil ClipByValue ConcatOffset ConcatV2 Const Cos Cosh Cumsum DivNoNan
    DynamicStitch Einsum Elu EluGrad EmptyTensorList EnsureShape Equal Erf Erfc Erfinv Exp
    ExpandDims Expm1 Fill Floor FloorDiv FloorMod GatherNd GatherV2 Greater GreaterEqual Identity
    IdentityN If InTopKV2 InvertPermutation IsFinite IsInf IsNan L2Loss LeakyRelu LeakyReluGrad Less
    LessEqual Log Log1p LogSoftmax LogicalAnd LogicalNot LogicalOr MatMul Max Maximum Mean Min
    Minimum Mul MulNoNan Neg NoOp NotEqual OneHot OnesLike Pack Pad PadV2 Placeholder Pow Prod Range
    Rank ReadVariableOp RealDiv Reciprocal ReciprocalGrad Relu Relu6 Relu6Grad ReluGrad Reshape
    ResourceApplyAdam ResourceApplyGradientDescent ResourceApplyKerasMomentum ResourceGather
    ReverseV2 Round Rsqrt RsqrtGrad ScatterNd Select SelectV2 Selu SeluGrad Shape ShapeN Sigmoid
    SigmoidGrad Sign Sin Sinh Size Slice Softmax SoftmaxCrossEntropyWithLogits Softplus SoftplusGrad
    Softsign SparseSoftmaxCrossEntropyWithLogits Split SplitV Sqrt SqrtGrad Square SquaredDifference
    Squeeze StatelessIf StatelessRandomGetAlg StatelessRandomGetKeyCounter StatelessRandomNormalV2
    StatelessRandomUniformV2 StatelessWhile StopGradient StridedSlice StridedSliceGrad Sub Sum Tan
    Tanh TanhGrad TensorListElementShape TensorListFromTensor TensorListGetItem TensorListLength
    TensorListPopBack TensorListPushBack TensorListReserve TensorListSetItem TensorListStack Tile
    Transpose Unpack UnsortedSegmentSum VariableShape While Xlogy ZerosLike
    """.split()  # noqa: SIM905
)
_UNSUPPORTED = ("PyFunc", "LookupTable", "Unique", "Optional", "ImageProjectiveTransform", "Cudnn")


@dataclass(frozen=True)
class JitChoice:
    xla: bool
    why: str


def choose(
    jit: Located[bool] | None, loop: Any, batch_size: int, steps: int, is_distributed: bool
) -> JitChoice:
    """`loop` is the traced ConcreteFunction, and `jit` is None for `auto`."""
    if jit and not jit.value:
        return JitChoice(False, "`jit: false`")
    counted = list(_ops(loop.graph))
    ops = [op for op, _ in counted]
    unsupported = sorted({op.type for op in ops if _is_unsupported(op)})
    if uses_gpu() and any(variable.dtype == tf.int32 for variable in loop.variables):
        unsupported.append("an int32 variable on a GPU")  # it lives on the host, out of XLA's reach
    if refused := ["on several devices"] if is_distributed else unsupported:
        if jit:
            message = f"XLA cannot compile this stage, which runs {listing(refused, 4)}"
            hint = "Write `jit: auto`, which passes over such a stage."
            if all(name.startswith("MaxPool") for name in refused):
                hint += " XLA takes max pooling's gradient only with `seed.deterministic: false`."
            raise input_error(jit.at, message, hint)
        return JitChoice(False, f"it cannot run {listing(refused, 4)}")
    if jit:
        return JitChoice(True, "`jit: true`")
    if others := sorted({op.type for op in ops} - _FAST_OPS):
        return JitChoice(False, f"it is not known to be faster at {listing(others, 4)}")
    if any(_is_large(op, batch_size) for op in ops):
        return JitChoice(False, "it is no faster on tensors of this size")
    work = sum(times * (1 + _values(op, batch_size) // VALUES_AN_OP) for op, times in counted)
    if steps * work < FEWEST_OPS:
        return JitChoice(False, "the stage is too short to repay compiling")
    return JitChoice(True, "many ops that it can join")


def compiles_whole_loop(loop: Any) -> bool:
    """On a CPU, XLA has fast convolutions only outside its loops and branches."""
    return uses_gpu() or not any(map(_is_convolution, tracing.all_ops(loop.graph)))


def far_slower(loop: Any) -> list[str]:
    """The types of the ops at which XLA is many times slower, even if it gets only the step."""
    if uses_gpu():
        return []
    return sorted({op.type for op in _slow_convolutions(loop.graph)})


def _slow_convolutions(graph: Any, depth: int = 0) -> Iterator[Any]:
    for op in graph.get_operations():
        if _is_convolution(op) and (depth > 1 or op.type.startswith("Depthwise")):
            yield op
        for inner in tracing.inner_graphs(op):
            yield from _slow_convolutions(inner, depth + op.type.endswith(("While", "If", "Case")))


def _is_convolution(op: Any) -> bool:
    return op.type.startswith(("Conv", "DepthwiseConv"))


def _ops(graph: Any, depth: int = 0) -> Iterator[tuple[Any, int]]:
    """Each op that a step runs, and about how often. The outermost loop is that over the steps."""
    for op in graph.get_operations():
        if depth and not op.type.startswith("_"):  # oneDNN's ops stand beside the ordinary ones
            yield op, STEPS_OF_A_LOOP ** (depth - 1) * (op.type not in ("Const", "Placeholder"))
        for inner in tracing.inner_graphs(op):
            yield from _ops(inner, depth + op.type.endswith("While"))


def _is_unsupported(op: Any) -> bool:
    # With determinism on, XLA refuses the gradient of max pooling.
    pooling = (
        op.type.startswith("MaxPool")
        and "Grad" in op.type
        and random_state.is_op_determinism_enabled()
    )
    text = (
        op.type != "Const" and op.type != "Assert" and any(t.dtype == tf.string for t in op.inputs)
    )
    return pooling or text or any(word in op.type for word in _UNSUPPORTED)


def _is_large(op: Any, batch_size: int) -> bool:
    if op.type in ("MatMul", "BatchMatMulV2", "Einsum"):
        sizes = (_size(tensor, batch_size) for tensor in (*op.inputs, *op.outputs))
        # For [a, b] by [b, c], the three sizes multiply to the square of a * b * c.
        return math.prod(sizes) > MOST_MULTIPLICATIONS**2
    if op.type == "BlockLSTM":  # XLA would get Keras's loop in its place
        weights = op.inputs[4]
        return _size(weights, batch_size) * batch_size > MOST_LSTM_MULTIPLICATIONS
    return _values(op, batch_size) > MOST_VALUES


def _values(op: Any, batch_size: int) -> int:
    """In the largest of its results."""
    return max((_size(t, batch_size) for t in op.outputs if _is_of_one_batch(t)), default=0)


def _size(tensor: tf.Tensor, batch_size: int) -> int:
    return math.prod(axis or batch_size for axis in tensor.shape) if tensor.shape.rank else 1


def _is_of_one_batch(tensor: tf.Tensor) -> bool:
    """Whether its size is known, once a free first axis is taken for the batch."""
    return bool(tensor.shape.rank) and None not in tensor.shape.as_list()[1:]
