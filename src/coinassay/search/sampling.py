"""Proposing trials with Optuna, so that trial n depends only on the seed and on earlier batches."""

import math
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.storages import BaseStorage
from optuna.trial import TrialState, create_trial

from coinassay.config.search import Dimension, Interval, SearchSettings

Values = dict[str, Any]


def batches(search: SearchSettings) -> list[range]:
    """The trial numbers, in the groups that are proposed together and awaited as a whole."""
    trials = range(search.distinct_trials)
    size = search.batch_trials if search.sampler == "tpe" else len(trials)
    return [trials[start : start + size] for start in trials[::size]]


def propose(
    search: SearchSettings, seed: int, known: Sequence[Values], scores: Sequence[float], stop: int
) -> list[Values]:
    """Trials `len(known)` to `stop`, each unlike every earlier one.

    `scores` belong to the trials of earlier batches, NaN for one that diverged. Known trials
    beyond those count as still running, so extending a search gives the trials that a longer
    one would have had.
    """
    space = dict(sorted(search.space.items()))
    distributions = {name: distribution(dimension) for name, dimension in space.items()}
    study = quiet_study()
    seen = set()

    def remember(point: Values, score: float | None) -> None:
        seen.add(tuple(point[name] for name in space))
        if score is None or math.isfinite(score):
            state = TrialState.RUNNING if score is None else TrialState.COMPLETE
            study.add_trial(
                create_trial(state=state, value=score, params=point, distributions=distributions)
            )

    def draw(number: int) -> Values:
        for attempt in count():
            # Optuna does not store a sampler's random state, so each draw gets its own.
            state = int(
                np.random.SeedSequence(seed, spawn_key=(number, attempt)).generate_state(1)[0]
            )
            if search.sampler == "tpe" and attempt == 0 and scores:
                study.sampler = optuna.samplers.TPESampler(
                    seed=state, n_startup_trials=1, multivariate=True, constant_liar=True
                )
            else:
                study.sampler = optuna.samplers.RandomSampler(state)
            trial = study.ask(distributions)
            study.tell(trial, state=TrialState.FAIL)  # only what `remember` adds is history
            if tuple(trial.params[name] for name in space) not in seen:
                break
        return trial.params

    for number, values in enumerate(known):
        remember(_encode(space, values), scores[number] if number < len(scores) else None)
    proposed = []
    for number in range(len(known), stop):
        point = draw(number)
        remember(point, None)
        proposed.append(_decode(space, point))
    return proposed


def quiet_study(storage: BaseStorage | None = None, name: str | None = None) -> optuna.Study:
    """A study that maximises, made or opened without Optuna's announcement."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(
        storage=storage, study_name=name, direction="maximize", load_if_exists=True
    )
    optuna.logging.set_verbosity(verbosity)
    return study


def distribution(dimension: Dimension) -> BaseDistribution:
    if not isinstance(dimension, Interval):
        return CategoricalDistribution(range(len(dimension)))  # by position: a choice may be a list
    if dimension.is_integer:
        return IntDistribution(int(dimension.low), int(dimension.high), log=dimension.log)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)


def _encode(space: Mapping[str, Dimension], values: Values) -> Values:
    return {
        name: values[name] if isinstance(dimension, Interval) else dimension.index(values[name])
        for name, dimension in space.items()
    }


def _decode(space: Mapping[str, Dimension], point: Values) -> Values:
    return {
        name: point[name] if isinstance(dimension, Interval) else dimension[point[name]]
        for name, dimension in space.items()
    }
