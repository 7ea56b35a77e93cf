"""Asks Optuna for the next setting. The answer depends on the arguments alone, so it repeats."""

from __future__ import annotations

from collections.abc import Sequence

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.samplers import RandomSampler, TPESampler
from optuna.trial import TrialState, create_trial

from tfpipe.engine.sweep.space import Choice, Dimension, Observation
from tfpipe.runs.cache.digest import digest

_RANDOM_AT_FIRST = 5
_MOST_REPEATS = 1000


def draw(space: Sequence[Dimension], seen: Sequence[Observation], seed: object) -> list[float]:
    """A setting that has not been seen. Empty if none is left."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    distributions = {str(index): _distribution(each) for index, each in enumerate(space)}
    own_seed = int(digest([seed, len(seen)])[:8], 16)
    sampler = TPESampler(seed=own_seed, n_startup_trials=_RANDOM_AT_FIRST, constant_liar=True)
    study = optuna.create_study(sampler=sampler)
    for each in seen:
        # TPE avoids what was pruned, but would return to what failed.
        ended = TrialState.PRUNED if each.cost is None else TrialState.COMPLETE
        trial = create_trial(
            state=TrialState.RUNNING if each.is_running else ended,
            value=each.cost,
            params=dict(zip(distributions, each.drawn, strict=True)),
            distributions=distributions,
        )
        study.add_trial(trial)
    tried = {tuple(each.drawn) for each in seen}
    at_random = RandomSampler(own_seed)
    for _ in range(_MOST_REPEATS):
        params = study.ask(distributions).params
        drawn = [each.rounded(params[str(index)]) for index, each in enumerate(space)]
        if tuple(drawn) not in tried:
            return drawn
        study.sampler = at_random  # a repeat is the same run, and would teach TPE nothing
    return []


def _distribution(dimension: Dimension) -> BaseDistribution:
    if isinstance(dimension, Choice):
        return CategoricalDistribution(dimension.probes)
    if dimension.kind == "int":
        return IntDistribution(int(dimension.low), int(dimension.high))
    return FloatDistribution(dimension.low, dimension.high, log=dimension.kind == "log")
