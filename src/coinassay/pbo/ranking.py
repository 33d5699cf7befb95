"""For each half, where its best trial ranks on the other half. Serves every metric."""

import numpy as np

from coinassay.errors import InputError
from coinassay.metrics import Floats
from coinassay.pbo.halves import Integers, Scorer

SCORES_PER_CHUNK = 1 << 15  # small enough to stay in the processor's cache


def rank_winners(score: Scorer, masks: Integers, trials: int) -> tuple[Floats, Floats]:
    """Score each half once, and use it both in sample and as its complement's out of sample.

    Returns
    -------
    outcomes
        Shape (4, C). For each half: the winner's score on it, its score and rank on the other
        half, and the mean score of all trials there. Tied winners are averaged.
    rank_counts
        How often the winner's rank was i/2, for i from 0 to 2H. Tied winners share one count.
    """
    outcomes = np.empty((4, len(masks)))
    rank_counts = np.zeros(2 * trials + 1)
    pairs, step = len(masks) // 2, max(1, SCORES_PER_CHUNK // trials)
    for start in range(0, pairs, step):
        halves = np.arange(start, min(start + step, pairs))
        first, second = score(masks[halves]), score(masks[~halves])
        if np.isnan(first).any() or np.isnan(second).any():
            raise InputError("The metric gave NaN. Make it give a number for flat returns too.")
        outcomes[:, halves] = _select(first, second, rank_counts)
        outcomes[:, ~halves] = _select(second, first, rank_counts)
    return outcomes, rank_counts


def _select(inside: Floats, outside: Floats, rank_counts: Floats) -> list[Floats]:
    best = inside.max(axis=1)
    half, winner = np.nonzero(inside == best[:, None])
    score = outside[half, winner]
    if len(half) == len(best):
        below = (outside < score[:, None]).sum(axis=1)
        up_to = (outside <= score[:, None]).sum(axis=1)
    else:
        # Complex numbers sort by real part first, so one search ranks within every half.
        keys = np.empty(outside.shape, dtype=complex)
        keys.real, keys.imag = np.arange(len(best))[:, None], np.sort(outside, axis=1)
        wanted = np.empty(len(half), dtype=complex)
        wanted.real, wanted.imag = half, score
        earlier = half * outside.shape[1]
        below = np.searchsorted(keys.ravel(), wanted, side="left") - earlier
        up_to = np.searchsorted(keys.ravel(), wanted, side="right") - earlier
    twice_rank = below + up_to + 1
    tied = np.bincount(half)
    rank_counts += np.bincount(twice_rank, 1 / tied[half], minlength=len(rank_counts))
    averaged = [np.bincount(half, value) / tied for value in (score, twice_rank / 2)]
    return [best, *averaged, outside.mean(axis=1)]
