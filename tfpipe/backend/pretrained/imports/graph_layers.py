"""The layers that run the parts of an imported graph."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfpipe.backend.compat import imported_ops, random_state, tracing
from tfpipe.backend.core.values import is_batched
from tfpipe.backend.graphdef.graphs import all_nodes, ancestors
from tfpipe.backend.graphdef.model import Arrays, to_array
from tfpipe.backend.pretrained.imports.rewriting import GRADIENT_OVERRIDE, SEED
from tfpipe.backend.pretrained.imports.splitting import Subgraph
from tfpipe.backend.pretrained.imports.wrappers import input_adapter
from tfpipe.backend.pretrained.sources.source import Source
from tfpipe.errors import InputError, Position, input_error

# These run as a function of their own. A trace would order the ops of Switch and Merge wrongly,
# and `jit: auto` passes over a call, so no index or assertion goes unchecked.
_IN_A_FUNCTION = re.compile(r"^Switch$|Gather|^Assert$")
_SIZE_FOLLOWS_VALUES = re.compile(
    r"Where|Unique|NonMax|String|Sparse|Ragged|Decode|Parse|Segment|Partition$|Bincount|CTC|Diff$"
)
_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Original:
    """The graph as it was stored, to compare the import with."""

    source: Source
    inputs: Sequence[str]  # the source's names, in the order of the import's inputs
    outputs: Mapping[str, str]  # the source's name for each node
    defaults: Arrays  # of the inputs that `in` leaves out
    batch_size: int | None
    behind_custom_gradients: Sequence[str] = ()  # inputs and weights, named within the import


class GraphLayer(keras.layers.Layer):
    """It has no training mode. `combines_examples` is None until that is known."""

    def __init__(self, parameters: int = 0) -> None:
        super().__init__()
        self.built = True
        self.parameters_read = parameters
        self.combines_examples: bool | None = None

    def __call__(self, /, *given: Any, training: bool = False, **named: Any) -> Any:
        # Not Keras's own, which would cast the values.
        with tf.name_scope(self.name):
            return self.call(given[0] if given else named)


class GraphInputs(GraphLayer):
    def __init__(self, specs: Mapping[str, tf.TensorSpec], original: Original | None) -> None:
        super().__init__()
        self._adapt = input_adapter(specs).call
        self.original = original
        self.combines_examples = False

    def call(self, given: Any) -> Any:
        return self._adapt(given)


class SignatureCall(GraphLayer):
    """A loaded function, which reads the layer's own variables."""

    def __init__(self, function: Callable[[list[tf.Tensor]], list[tf.Tensor]], size: int) -> None:
        super().__init__(size)
        self._function = function
        self._is_tried = False

    def call(self, given: Any) -> Any:
        operands = tf.nest.flatten(given)
        results = self._function(operands)
        if not self._is_tried and all(r.shape[1:].is_fully_defined() for r in results):
            self._is_tried = True
            with tracing.outside_the_trace():
                before = [variable.numpy() for variable in self.weights]
                trial = _Trial.of(self._function, operands, {})
                # State that moves between the trial's calls would pass for mixing of rows.
                if trial and all(map(_is_same, self.weights, before)):
                    self.combines_examples = trial.combines_examples
                for variable, value in zip(self.weights, before, strict=True):
                    variable.assign(value)
        return results[0] if len(results) == 1 else results


class SubgraphCall(GraphLayer):
    """It is given the subgraph's operands, weights included, but for the `seeds`.

    `batch_shapes` is set if the graph has a fixed `batch_size`: its operands' shapes at that size.
    """

    def __init__(
        self,
        part: Subgraph,
        weights: Arrays,
        seeds: Sequence[str],
        batch_size: int | None,
        batch_shapes: Mapping[str, tf.TensorShape],
        node: tuple[str, Position],
    ) -> None:
        self._part, self._batch_size = part, batch_size
        super().__init__(sum(weights[name].size for name in part.operands if name in weights))
        names = [name for name in part.operands if name not in seeds]
        drawn = [name for name in part.operands if name in seeds]
        self._names = (*names, *drawn)
        self._seeds = len(drawn)
        stored = {place: weights[name] for place, name in enumerate(names) if name in weights}
        self._known = _Known(stored, batch_shapes, *node)

    def call(self, given: Any) -> tf.Tensor:
        operands = tf.nest.flatten(given)[: len(self._names) - self._seeds]
        generator = random_state.global_seed_generator()
        operands += [tf.cast(generator.next(), SEED.dtype) for _ in range(self._seeds)]
        if tf.executing_eagerly():
            return tf.function(self._ops, autograph=False)(operands)
        in_chunks, trial = self._tried(operands)
        compute = self._chunked if in_chunks else self._ops
        result = imported_ops.recorded(compute, operands, _backward)
        if result.dtype.is_floating and (refusal := self._why_not_differentiable()):
            result = _raising_if_differentiated(result, refusal)
        ops = (node.op for node in all_nodes(self._part.graph))
        shape = trial.shapes[0] if trial else None
        if shape is None or result.shape.is_subtype_of(shape):
            return result
        # TensorFlow often loses a size, and a layer that comes after needs it.
        is_steady = not any(map(_SIZE_FOLLOWS_VALUES.search, ops))
        return tf.ensure_shape(result, shape) if is_steady else result

    def _tried(self, operands: list[tf.Tensor]) -> tuple[bool, _Trial | None]:
        """Whether it must be run a fixed batch at a time, and what it then does with rows."""
        key = str([operand.shape for operand in operands])
        if key not in self._known.trials:
            size = self._batch_size if any(map(is_batched, operands)) else None
            with tracing.outside_the_trace():
                trial = _Trial.of(self._ops, operands, self._known.stored, size or 2)
                in_chunks = bool(size and (not trial or trial.combines_examples))
                if in_chunks:
                    trial = _Trial.of(self._chunked, operands, self._known.stored, size or 2)
            if trial:
                self.combines_examples = self.combines_examples or trial.combines_examples
            self._known.trials[key] = in_chunks, trial
        return self._known.trials[key]

    def _ops(self, operands: Sequence[tf.Tensor]) -> tf.Tensor:
        graph = self._part.graph

        def imported(*tensors: tf.Tensor) -> tf.Tensor:
            fed = {f"{n}:0": tf.identity(t) for n, t in zip(self._names, tensors, strict=True)}
            return imported_ops.import_ops(graph, fed, f"{self._part.result}:0")

        if not any(_IN_A_FUNCTION.search(node.op) for node in graph.node):
            return imported(*operands)
        specs = [tf.TensorSpec(each.shape, each.dtype) for each in operands]
        return tf.compat.v1.wrap_function(imported, specs)(*operands)

    def _chunked(self, operands: Sequence[tf.Tensor]) -> tf.Tensor:
        """The last chunk is filled up with the first rows, whose results are dropped."""
        size = self._batch_size or 1
        places = [place for place, operand in enumerate(operands) if is_batched(operand)]
        rows = tf.shape(operands[places[0]])[0]
        picked = tf.reshape(tf.range((rows + size - 1) // size * size) % rows, [-1, size])

        def of_chunk(chunk: list[tf.Tensor]) -> tf.Tensor:
            given = list(operands)
            for place, tensor in zip(places, chunk, strict=True):
                stored = self._known.batch_shapes.get(self._names[place])
                lacks_rows = stored is not None and stored.rank == tensor.shape.rank - 1
                given[place] = tensor[0] if lacks_rows else tensor
            result = self._ops(given)
            if result.shape.rank != 0 and result.shape[:1].is_compatible_with([size]):
                return result
            if size > 1:
                raise ValueError(f"the model takes {size} rows, and this has no row for each")
            return result[None]

        chunks = [tf.gather(operands[place], picked) for place in places]

        results = tf.map_fn(of_chunk, chunks, fn_output_signature=self._part.dtype)
        joined = tf.reshape(results, tf.concat([[-1], tf.shape(results)[2:]], 0))[:rows]
        joined.set_shape(tf.TensorShape([None]).concatenate(results.shape[2:]))
        return joined

    def _why_not_differentiable(self) -> InputError | None:
        name, at = self._known.node, self._known.at
        path = ancestors(self._part.graph, [self._part.result], control=False)
        hint = f"Add `hold: [{name}]` to the stage, and train what comes after it."
        for node in (node for node in path if GRADIENT_OVERRIDE in node.attr):
            if not imported_ops.has_gradient(override := node.attr[GRADIENT_OVERRIDE].s.decode()):
                message = f"{node.name!r} has the gradient {override!r}, which is not in the file"
                return input_error(at, message, hint)
        for op, kind, more in (
            ("Exit", "loop", ""),
            ("Merge", "conditional", " Or decide its condition with `constants`."),
        ):
            if found := next((node.name for node in path if node.op == op), None):
                scope = found.rpartition("/")[0] or found
                message = f"the TensorFlow 1 {kind} {scope!r} in {name!r} cannot be differentiated"
                return input_error(at, message, hint + more)
        return None


def _backward(
    result: tf.Tensor, watched: list[tf.Tensor], upstream: tf.Tensor
) -> list[tf.Tensor | None]:
    found = tf.gradients(result, watched, upstream)
    return [None if each is None else tf.convert_to_tensor(each) for each in found]


def _raising_if_differentiated(tensor: tf.Tensor, error: InputError) -> tf.Tensor:
    """Whether by a tape or by `tf.gradients`, which `grad` and the SciPy fits use."""

    def backward(upstream: tf.Tensor) -> tf.Tensor:
        raise error

    return tf.custom_gradient(lambda x: (tf.identity(x), backward))(tensor)


@dataclass(frozen=True, eq=False)
class _Known:
    """Kept apart from the layer, as Keras copies and searches the containers that a layer holds."""

    stored: Mapping[int, np.ndarray]  # the weights, by their places among the operands
    batch_shapes: Mapping[str, tf.TensorShape]
    node: str
    at: Position
    trials: dict[str, tuple[bool, _Trial | None]] = field(default_factory=dict)  # by shapes


@dataclass(frozen=True)
class _Trial:
    """What a function did with made-up rows, which shape inference cannot tell."""

    combines_examples: bool
    shapes: Sequence[tf.TensorShape | None]  # of the results that have a row for each example

    @classmethod
    def of(
        cls,
        function: Callable[[list[tf.Tensor]], Any],
        operands: Sequence[tf.Tensor],
        stored: Mapping[int, np.ndarray],
        size: int = 2,
    ) -> _Trial | None:
        """Runs `size + 1` rows, and then the first and the last `size`. None if it cannot."""
        batched = [is_batched(operand) for operand in operands]
        known = (each.shape[int(b) :].is_fully_defined() for each, b in zip(operands, batched))  # noqa: B905
        if not (any(batched) and all(known)):
            return None
        values = [
            stored[i] if i in stored else _made_up(t, size + 1) for i, t in enumerate(operands)
        ]
        specs = [tf.TensorSpec(each.shape, each.dtype) for each in operands]
        with suppress(ValueError, tf.errors.OpError):
            traced = tf.function(function, autograph=False).get_concrete_function(specs)

            def run(rows: slice) -> list[np.ndarray]:
                given = zip(values, batched, specs, strict=True)
                results = traced([tf.constant(v[rows] if b else v, s.dtype) for v, b, s in given])
                return [to_array(each) for each in tf.nest.flatten(results)]

            whole, first, last = (run(s) for s in (slice(None), slice(-1), slice(1, None)))
            inferred = [each.shape for each in tf.nest.flatten(traced.structured_outputs)]
            shapes = [
                tf.TensorShape([None, *a.shape[1:]])
                if a.shape[:1] == (size + 1,)
                and b.shape == (size, *a.shape[1:])
                and (shape.rank is None or shape[0] is None)
                else None
                for a, b, shape in zip(whole, first, inferred, strict=True)
            ]
            alone = all(shape is not None for shape in shapes) and all(
                _agree(a[:-1], b) and _agree(a[1:], c)
                for a, b, c in zip(whole, first, last, strict=True)
            )
            return cls(not alone, shapes)
        return None


def _is_same(variable: keras.Variable, value: np.ndarray) -> bool:
    return bool(np.array_equal(variable.numpy(), value))


def _made_up(like: tf.Tensor, rows: int) -> np.ndarray:
    """Floats on another scale in each row, so that any statistic of a batch moves with its rows."""
    if not is_batched(like):
        fixed = tf.get_static_value(like)
        return np.ones(like.shape, like.dtype.as_numpy_dtype) if fixed is None else fixed
    values = np.random.default_rng(0).random([rows, *like.shape[1:]])
    if like.dtype.is_floating:
        return (values.T * np.linspace(0.5, 2, rows)).T.astype(like.dtype.as_numpy_dtype)
    bits = values.round().astype(int)  # valid as an index into any table
    return bits.astype(str if like.dtype == tf.string else like.dtype.as_numpy_dtype)


def _agree(first: np.ndarray, second: np.ndarray) -> bool:
    if first.shape != second.shape or first.dtype.kind != "f":
        return np.array_equal(first, second)
    scale = np.abs(first[np.isfinite(first)]).max(initial=0)
    return np.allclose(first, second, rtol=0, atol=_TOLERANCE * scale, equal_nan=True)
