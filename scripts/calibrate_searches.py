"""Searches through the real splitter and samplers, with ridge regression standing in for RL.

The market rises and trading is free, so beating cash is easy and only passive holding stands
between the learner and acceptance. Checks 3 and 4, which could only reject more, are left out.
"""

import numpy as np
import pandas as pd
from calibrate_matrices import BARS, TRIALS, UNIT_T, VOLATILITY, autoregressive

from coinassay.config.search import SearchSettings
from coinassay.cv import CvSettings
from coinassay.metrics import sharpe
from coinassay.pbo import Evidence, calendar_matrix, position_matrix
from coinassay.search.sampling import batches, propose

FEATURES = 8
SPACE = {f"feature_{number}": [False, True] for number in range(FEATURES)} | {
    "ridge": {"low": 0.01, "high": 10.0, "log": True}
}


def search(rng, sampler="random", method="cpcv", signal_t=0.0) -> Evidence:
    """Search feature subsets on one market, where the first feature predicts with this t."""
    features = autoregressive(rng.standard_normal((BARS, FEATURES)), 0.9)
    market = UNIT_T * (6 + signal_t * features[:, 0]) + VOLATILITY * rng.standard_normal(BARS)
    splits = CvSettings(method=method).splits(range(BARS), purge_bars=1, embargo_bars=64)
    learners = [Learner(features, market, split) for split in splits]

    settings = SearchSettings(trials=TRIALS, sampler=sampler, space=SPACE)
    seed, trials, scores, weights = int(rng.integers(2**32)), [], [], []
    for batch in batches(settings):
        trials += propose(settings, seed, trials, scores, batch.stop)
        held = np.array([learner.weights(trials[batch.start :]) for learner in learners])
        earned = held * np.array([market[split.validation_rows] for split in splits])[:, None]
        scores += list(sharpe(earned.T).mean(axis=1))
        weights += list(held.swapaxes(0, 1))
    return evidence(market, splits, weights, int(np.argmax(scores)), method != "walk_forward")


class Learner:
    """Fits any number of trials on one split from the same sums of products."""

    def __init__(self, features, market, split):
        train = features[split.train_rows] - features[split.train_rows].mean(axis=0)
        self.gram = train.T @ train / len(train)
        self.moment = train.T @ market[split.train_rows] / len(train)
        self.validation = features[split.validation_rows]

    def weights(self, trials):
        """For each trial, the share of its value in the market on every validation bar."""
        used = np.array([[trial[f"feature_{n}"] for n in range(FEATURES)] for trial in trials])
        ridge = np.array([trial["ridge"] for trial in trials])[:, None, None] * np.eye(FEATURES)
        gram = self.gram * used[:, :, None] * used[:, None, :] + ridge
        slopes = np.linalg.solve(gram, (self.moment * used)[:, :, None])[:, :, 0]
        return np.clip(0.5 + slopes @ self.validation.T / (20 * UNIT_T), 0, 1)


def evidence(market, splits, weights, winner, cross_trained, price_levels=False) -> Evidence:
    """The evidence of a search, given each trial's (splits, bars) weights."""
    rows = [split.validation_rows for split in splits]
    moves = market[np.array(rows)]
    returns = {str(trial): held * moves for trial, held in enumerate(weights)}
    calendar = calendar_matrix(returns, rows)
    passive = np.outer(market[calendar.index], [held.mean() for held in weights])
    return Evidence(
        matrix=position_matrix(returns),
        calendar=calendar,
        passive=pd.DataFrame(passive, *calendar.axes),
        winner=str(winner),
        attempts=len(weights),
        cross_trained=cross_trained,
        price_levels=price_levels,
    )
