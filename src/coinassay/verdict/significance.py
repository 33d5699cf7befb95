"""Whether a mean return is above zero, allowing for serial correlation and for rare large losses.

The variance of the mean is the equal-weighted cosine estimate (Lazarus, Lewis, Stock and Watson,
"HAR Inference: Recommendations for Practice", 2018). The returns are projected on ν slow cosine
waves. Those projections are nearly independent, and each varies as much as √T times the mean does,
so the statistic has Student's t distribution with ν degrees of freedom.

Every step is continuous in the returns: two series that are nearly the same get nearly the same t.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from math import sqrt

import numpy as np
import scipy

from coinassay.metrics import Floats, ratio
from coinassay.pbo.batches import batch_sums
from coinassay.verdict.constants import (
    CROSS_TRAINING,
    FEWEST_COSINES,
    LEAST_ERROR,
    MOST_COSINES,
    SKEW_ALLOWANCE,
)

ROUNDING = 1e-14  # returns that vary by less differ only in how they were computed
MOST_ROWS = 16 * MOST_COSINES  # longer series are first summed into this many batches, for speed
BLOCK_CELLS = 2_000_000  # tested at once, so that a large matrix is never copied whole
SMALLEST_P = 1e-300


@dataclass(frozen=True, eq=False)
class MeanTest:
    """One series' mean, and what is needed to test it."""

    mean: float
    error: float
    """The standard error of the mean; 0 for a series that never moves."""
    skew: float
    """How far the mean's distribution leans toward losses; 0 if it does not."""
    cosines: Floats
    """The ν projections. Their correlation between two series is that of the two means."""
    cross_trained: bool = False

    @property
    def freedom(self) -> int:
        return len(self.cosines)

    @property
    def t(self) -> float:
        """The t-statistic, after the allowances for skew and for cross-training."""
        if not self.error:
            return 0.0
        if self.cross_trained:  # a worst case, which has room for the skew's allowance too
            return (
                _without_skew(self.mean / self.error * CROSS_TRAINING, self.skew) / CROSS_TRAINING
            )
        return _without_skew(self.mean / self.error, SKEW_ALLOWANCE * self.skew)

    @property
    def p_value(self) -> float:
        """The chance that one attempt with no edge does as well."""
        return self.tail(self.t)

    def tail(self, t: float) -> float:
        return max(float(scipy.special.stdtr(self.freedom, -t)), SMALLEST_P)

    def needed(self, level: float) -> float:
        """The t at which `p_value` equals `level`."""
        return -float(scipy.special.stdtrit(self.freedom, level))

    def plus(self, gain: float) -> "MeanTest":
        """The test of the same returns with `gain` added to each."""
        return replace(self, mean=self.mean + gain)


def mean_test(returns: Floats, *, cross_trained: bool = False) -> MeanTest:
    """Test that the mean of at least two returns is positive."""
    return mean_tests(returns[:, None], cross_trained=cross_trained)[0]


def mean_tests(returns: Floats, *, cross_trained: bool = False) -> list[MeanTest]:
    """`mean_test` for each column of a (T, H) matrix."""
    width = max(1, BLOCK_CELLS // max(len(returns), 1))
    blocks = (returns[:, start : start + width] for start in range(0, returns.shape[1], width))
    return [test for block in blocks for test in _tests_of(block, cross_trained)]


def _tests_of(returns: Floats, cross_trained: bool) -> list[MeanTest]:
    bars, means = len(returns), returns.mean(axis=0)
    centred = returns - means
    centred[:, np.ptp(returns, axis=0) < ROUNDING] = 0.0
    if bars > MOST_ROWS:
        centred = batch_sums(centred, MOST_ROWS)

    # ν grows as T^(2/3), the rate that Lazarus et al. derive. They take 0.4 of that; the waves
    # beyond it add power, and `_long_run_variance` falls back on the slowest where it must.
    count = min(max(int(bars ** (2 / 3)), FEWEST_COSINES), MOST_COSINES, bars - 1)
    cosines = _projections(centred, count)
    errors = np.sqrt(_long_run_variance(cosines) * len(centred)) / bars
    errors = np.maximum(errors, LEAST_ERROR * np.linalg.norm(centred, axis=0) / bars)
    if cross_trained:
        errors *= CROSS_TRAINING
    skews = _left_skew(centred, window=len(centred) // count)
    return [
        MeanTest(float(mean), float(error), float(skew), column, cross_trained)
        for mean, error, skew, column in zip(means, errors, skews, cosines.T, strict=True)
    ]


def z_score(p_value: float) -> float:
    """The normal score that has this one-sided p-value."""
    return -float(scipy.special.ndtri(np.clip(p_value, SMALLEST_P, 1 - 1e-9)))


def _projections(centred: Floats, count: int) -> Floats:
    """The projections, shape (count, H), each raised to what it would be at frequency zero.

    With positive autocorrelation the faster waves carry less variance than the mean does. An AR(1)
    fit says how much less (the prewhitening of Andrews and Monahan, 1992).
    """
    rows = len(centred)
    lagged = np.einsum("th,th->h", centred[1:], centred[:-1])
    memory = ratio(lagged, np.einsum("th,th->h", centred, centred)).clip(0, 1 - 1 / rows)
    frequencies = np.pi * np.arange(1, count + 1)[:, None] / rows
    gain = np.sqrt(1 + 2 * memory * (1 - np.cos(frequencies)) / (1 - memory) ** 2)
    return gain * (_cosine_waves(rows, count) @ centred)


@lru_cache(maxsize=8)
def _cosine_waves(rows: int, count: int) -> Floats:
    phases = np.outer(np.arange(1, count + 1), (np.arange(rows) + 0.5) / rows)
    return sqrt(2 / rows) * np.cos(np.pi * phases)


def _long_run_variance(cosines: Floats) -> Floats:
    """The mean square of all projections, or of the slowest half, quarter and so on.

    Slow swings that the AR(1) fit misses show in the slowest waves. Each such estimate is lowered
    by its own standard error, so that chance alone rarely makes it the largest.
    """
    squares, count = cosines**2, len(cosines)
    variance, slowest = squares.mean(axis=0), count // 2
    while slowest >= FEWEST_COSINES:
        log_error = sqrt(2 / slowest - 2 / count)
        variance = np.maximum(variance, squares[:slowest].mean(axis=0) * np.exp(-log_error))
        slowest //= 2
    return variance


def _left_skew(centred: Floats, window: int) -> Floats:
    """Minus the skewness of the mean, from sums over `window` rows. Right skew earns no credit."""
    totals = np.vstack([np.zeros(centred.shape[1]), centred.cumsum(axis=0)])
    sums = totals[window:] - totals[:-window]
    squares = sums * sums
    skewness = ratio((squares * sums).mean(axis=0), squares.mean(axis=0) ** 1.5)
    return np.maximum(0.0, -skewness) * sqrt(window / len(centred))


def _without_skew(t: float, skew: float) -> float:
    """The normal score of a t that steady gains with rare large losses have overstated.

    It is the signed root of the likelihood ratio for 1 / skew² Poisson losses. That agrees with
    Hall's (1992) transformation for a small t, but has no plateau that a large one cannot pass.
    """
    leaning = skew * t
    if leaning < 1e-6:
        return t
    return max(0.0, sqrt(2 * (leaning - np.log1p(leaning))) / skew - skew / 6)
