import math

import numpy as np
import pytest

from coinassay.config import SearchSettings
from coinassay.search.sampling import batches, propose

SPACE = {"rate": {"low": 1e-4, "high": 1.0, "log": True}, "depth": {"low": 1, "high": 4}}


def sample(seed=0, objective=lambda values: -abs(math.log10(values["rate"]) + 1), **settings):
    search = SearchSettings(**{"space": SPACE, **settings})
    trials, scores = [], []
    for batch in batches(search):
        trials += propose(search, seed, trials, scores, batch.stop)
        scores += [objective(trials[number]) for number in batch]
    return trials, scores


@pytest.mark.parametrize("sampler", ["random", "tpe"])
def test_a_grid_is_exhausted_without_a_repeat(sampler):
    space = {"rate": [0.1, 0.01], "depth": {"low": 1, "high": 3}}
    trials, _ = sample(space=space, trials=50, sampler=sampler, batch_trials=2)
    assert sorted((trial["rate"], trial["depth"]) for trial in trials) == [
        (rate, depth) for rate in (0.01, 0.1) for depth in (1, 2, 3)
    ]


@pytest.mark.parametrize("sampler", ["random", "tpe"])
def test_a_longer_search_begins_with_the_shorter_one(sampler):
    short, scores = sample(trials=13, sampler=sampler)
    longer, _ = sample(trials=20, sampler=sampler)
    search = SearchSettings(space=dict(reversed(SPACE.items())), sampler=sampler)
    assert short + propose(search, 0, short, scores[:10], 20) == longer
    assert sample(seed=1, trials=13, sampler=sampler)[0] != short


def test_tpe_learns_from_the_scores_and_random_does_not():
    _, tpe = sample(trials=60, sampler="tpe")
    _, random = sample(trials=60)
    assert tpe[:10] == random[:10]
    assert np.mean(tpe[30:]) > np.mean(random[30:]) + 0.3


def test_tpe_carries_on_past_diverged_trials():
    trials, _ = sample(objective=lambda values: math.nan, trials=6, sampler="tpe", batch_trials=2)
    assert len({trial["rate"] for trial in trials}) == 6
