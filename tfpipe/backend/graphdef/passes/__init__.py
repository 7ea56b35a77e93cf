"""Rewrites of a model, each `Model -> Model`, and the order that they run in."""

from tfpipe.backend.graphdef.model import Model, Pass
from tfpipe.backend.graphdef.passes.activations import join_leaky_relus
from tfpipe.backend.graphdef.passes.arguments import pass_constants_in
from tfpipe.backend.graphdef.passes.batch_norm import fold_batch_norms
from tfpipe.backend.graphdef.passes.branches import remove_dead_branches
from tfpipe.backend.graphdef.passes.canonical import make_canonical
from tfpipe.backend.graphdef.passes.dropout import remove_inactive_dropout
from tfpipe.backend.graphdef.passes.fold import fold_constants
from tfpipe.backend.graphdef.passes.freeze import freeze_variables
from tfpipe.backend.graphdef.passes.inline import inline_calls
from tfpipe.backend.graphdef.passes.names import name_endpoints
from tfpipe.backend.graphdef.passes.neutral import remove_neutral_ops
from tfpipe.backend.graphdef.passes.portable import drop_placement, make_portable
from tfpipe.backend.graphdef.passes.prune import prune
from tfpipe.backend.graphdef.passes.seeds import randomize_advancing_seeds
from tfpipe.backend.graphdef.passes.switches import remove_dead_switches
from tfpipe.backend.graphdef.passes.tables import embed_tables
from tfpipe.backend.graphdef.passes.updates import drop_updates

_MOST_ROUNDS = 20  # each round is correct by itself, so stopping early costs only size

# These leave a graph that holds all its state.
FREEZING: tuple[Pass, ...] = (
    drop_placement,
    embed_tables,
    prune,
    inline_calls,
    randomize_advancing_seeds,
    drop_updates,
    freeze_variables,
    name_endpoints,
)

# Each of these can give the others more to do.
SIMPLIFYING: tuple[Pass, ...] = (
    inline_calls,
    pass_constants_in,
    remove_dead_branches,
    remove_dead_switches,
    remove_inactive_dropout,
    remove_neutral_ops,
    fold_batch_norms,
    join_leaky_relus,
)


def simplify(model: Model, rewrites: tuple[Pass, ...] | None = None) -> Model:
    """Folds constants and rewrites by turns, until the rewrites find nothing."""
    model = prune(remove_dead_switches(model))
    for _ in range(_MOST_ROUNDS):
        folded = fold_constants(model)
        model = apply(rewrites or SIMPLIFYING, folded)
        if model.graph == folded.graph:
            break
        model = prune(model)
    return prune(model)


PASSES: tuple[Pass, ...] = (*FREEZING, simplify, make_portable, make_canonical)


def optimize(model: Model) -> Model:
    return apply(PASSES, model)


def apply(rewrites: tuple[Pass, ...], model: Model) -> Model:
    for rewrite in rewrites:
        model = rewrite(model)
    return model
