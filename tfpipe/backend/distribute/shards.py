"""Runs a forward and a backward pass on every replica, each on its shard of the batch.

The variables are ordinary ones. All replicas read them, and only the first of a process writes.
"""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

import tensorflow as tf

from tfpipe.backend.compat import keras_layers, random_state, tracing
from tfpipe.backend.core.values import Gradients, Value
from tfpipe.backend.distribute.exchange import Exchange
from tfpipe.backend.distribute.replica_lowering import ReplicaLowering
from tfpipe.backend.distribute.strategy import BatchShard, worker_shard
from tfpipe.backend.lowering import rowwise
from tfpipe.backend.lowering.expressions import Lowering
from tfpipe.backend.lowering.forward_pass import ForwardPass
from tfpipe.errors import Diagnostic
from tfpipe.graph import nodes

Pass: TypeAlias = tuple[tf.Tensor, Gradients]  # the reported means, and the gradients
T = TypeVar("T")

_thread = threading.local()  # each replica is traced in a thread of its own


class ReplicaShard(ForwardPass):
    """One replica's forward pass. Without rows of its own, it takes one at a weight of zero.

    `whole` was given this process's shard of the batch, under the names in `batch`.
    """

    def __init__(
        self, whole: ForwardPass, batch: Iterable[str], rows: tf.Tensor, replica: int
    ) -> None:
        count = tf.distribute.get_replica_context().num_replicas_in_sync
        self._exchange = exchange = Exchange(BatchShard(replica, count), rows)
        first = worker_shard().taken(rows).start
        self.batch = {name: exchange.cut(whole.values[name], first) for name in batch}
        self.fraction = exchange.fraction
        self.warnings: list[Diagnostic] = []
        self._own_rng_context = replace(whole.rng_context, replica=replica)
        self._paired: set[str] = set()
        self._layer_in_call: Any = None
        self._given: Value = None  # to the layer of the current node
        self._cuts_result = False  # that layer takes all rows, and gives one for each
        given = whole.values | self.batch
        super().__init__(whole.model, whole.mode, whole.rng_context, given, writes_state=True)

    def summed(self, means: tf.Tensor, gradients: Gradients) -> Pass:
        """From this shard's means, and the gradients of its loss times its `fraction`."""
        dense = {name: tf.convert_to_tensor(gradient) for name, gradient in gradients.items()}
        total = self._exchange.total
        return total(means * self.fraction), total(dense) if dense else {}

    def pair_by_row(self, names: Iterable[str]) -> None:
        """These nodes will be multiplied, so `tensor` must give the same rows of each."""
        self._paired.update(names)

    def tensor(self, name: str) -> tf.Tensor:
        tensor, exchange = super().tensor(name), self._exchange
        cuts = name in self._paired and exchange.has_common_rows(tensor)
        return exchange.cut(tensor) if cuts else tensor

    def all_gather(self, value: Value) -> Value:
        return self._exchange.whole(value)

    def lowering(self, name: str) -> Lowering:
        plain = super().lowering(name)
        next_own_seed = self._own_rng_context.seed_source(
            self.graph.seed_of(name, self.model.seed), name
        )

        def next_seed() -> tf.Tensor:
            """A layer on the replica's own rows gets its own seeds; all else, one device's."""
            common, own = plain.next_seed(), next_own_seed()
            return own if self._exchange.is_own(self._given) else common

        return ReplicaLowering(**vars(replace(plain, next_seed=next_seed)), exchange=self._exchange)

    def compute(self, ordered: Iterable[str]) -> None:
        for name in ordered:
            self._given, self._cuts_result = None, False
            super().compute([name])
            if self._cuts_result:
                self.values[name] = tf.nest.map_structure(self._exchange.cut, self.values[name])
            elif self._exchange.is_own(self._given):
                self._check_own_code(name, self.activity_losses.get(name, []))

    def layer(
        self, node: nodes.LayerNode, arguments: list[Value], keywords: dict[str, Value]
    ) -> Any:
        """If the layer needs all rows, they are put into `arguments` and `keywords`."""
        self._layer_in_call = layer = super().layer(node, arguments, keywords)
        exchange, given = self._exchange, [arguments, keywords]
        if exchange.is_own(given):
            specs, training = self.model.specs[node.name], node.name in self.mode.training
            combines = not rowwise.layer(layer, given, specs, training=training)
            self._cuts_result = not combines and (
                exchange.has_common_rows(given)
                or rowwise.pads_to_longest(layer)
                or rowwise.has_batch_regularizer(layer)
            )
            if combines or self._cuts_result:
                arguments[:] = exchange.whole(arguments)
                keywords.update(exchange.whole(keywords))
        self._given = given
        return layer

    def _check_own_code(self, name: str, losses: list[tf.Tensor]) -> None:
        """A layer of the user's has had only own rows. Its ops show if it may need the others."""
        if not rowwise.runs_user_code(self._layer_in_call):
            return
        # The mean of a loss comes out right, as the shards are weighted.
        summed = [loss.op.inputs[0] if loss.op.type == "Mean" else loss for loss in losses]
        traced = rowwise.traced_between(self._given, [self.values[name], summed])
        if any(self._exchange.is_own(each) and rowwise.mixes_rows(each) for each in traced):
            self.warnings.append(_sees_one_shard(self.graph.nodes[name]))

    def wait_for_the_others(self) -> None:
        """Within a layer's call: every replica is traced up to here before any goes on."""
        with random_state.preserving_call_state(self._layer_in_call):
            tf.distribute.get_replica_context().merge_call(lambda strategy: None)

    def moments(self, inputs: tf.Tensor, mask: Any, axes: list[int]) -> tuple[tf.Tensor, tf.Tensor]:
        """The mean and the variance over the whole batch."""
        counted = tf.ones_like(inputs) * tf.cast(self.fraction > 0, inputs.dtype)
        if mask is not None:
            (channels,) = set(range(inputs.shape.rank)).difference(axes)
            counted *= tf.expand_dims(tf.cast(mask, inputs.dtype), channels)

        def total(values: tf.Tensor) -> tf.Tensor:
            own = tf.reduce_sum(values * counted, axes, keepdims=True)
            with random_state.preserving_call_state(self._layer_in_call):
                return tf.ensure_shape(self._exchange.total(own), own.shape)

        count = tf.maximum(total(tf.ones_like(inputs)), 1)
        mean = total(inputs) / count
        # A second round, since the mean of squares loses a small variance to rounding.
        variance = total(tf.square(inputs - mean)) / count
        return tf.squeeze(mean, axes), tf.squeeze(variance, axes)


def on_every_replica(
    strategy: Any,
    whole: ForwardPass,
    batch: Mapping[str, Any],
    rows: tf.Tensor,
    work: Callable[[ReplicaShard], T],
) -> T:
    """`work` must give the same on every replica."""
    numbers = strategy.experimental_distribute_values_from_function(
        lambda each: each.replica_id_in_sync_group
    )
    first = strategy.experimental_local_results(numbers)[0]
    with tracing.outside_the_trace():
        generator = random_state.global_seed_generator()
    context = contextvars.copy_context()  # a new thread would know no plugins

    def run(replica: int) -> T:
        random_state.adopt_seed_generator(generator)
        _thread.writes = replica == first
        _thread.shard = shard = ReplicaShard(whole, batch, rows, replica)
        return context.copy().run(work, shard)

    with (
        keras_layers.replica_overrides(_moments, lambda: getattr(_thread, "writes", True)),
        # Renormalization reads its statistics after the moments, and all must read the old ones.
        keras_layers.before_renorm_update(lambda: _thread.shard.wait_for_the_others()),
    ):
        return strategy.experimental_local_results(strategy.run(run, (numbers,)))[0]


def _moments(layer: Any, inputs: tf.Tensor, mask: Any) -> Any:
    return _thread.shard.moments(inputs, mask, keras_layers.reduction_axes(layer))


def _sees_one_shard(node: nodes.Node) -> Diagnostic:
    return Diagnostic(
        node.at,
        f"the layer {node.name!r} seems to combine examples, "
        "and each replica gives it only its own shard",
        "For the result of one device, move that part into an expression or a plugin's function.",
        "warning",
    )
