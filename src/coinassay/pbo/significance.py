"""Whether a mean return is above zero, when returns are serially correlated and skewed."""

from dataclasses import dataclass
from math import expm1, log1p, sqrt

import numpy as np
from scipy.special import stdtr, stdtrit

from coinassay.metrics import Floats
from coinassay.pbo.batches import batch_sums, independent_batches

ROUNDING = 1e-14
"""Returns that vary by less than this differ only in how they were computed."""


@dataclass(frozen=True)
class MeanTest:
    """A t-statistic and its degrees of freedom."""

    t: float
    freedom: int

    def p_value(self, attempts: int = 1) -> float:
        """The chance that the luckiest of this many attempts with no edge does as well (Šidák)."""
        single = float(stdtr(self.freedom, -self.t))
        return -expm1(attempts * log1p(-single)) if single < 1 else 1.0

    def needed(self, significance: float, attempts: int = 1) -> float:
        """The t at which `p_value` equals `significance`."""
        return -float(stdtrit(self.freedom, -expm1(log1p(-significance) / attempts)))


def mean_test(returns: Floats, *, cross_trained: bool = False) -> MeanTest:
    """Test that the mean of at least two returns is positive, from their sums over batches.

    When periods train one another's agents, a chance likeness between two of them pays off in
    both. That doubles the variance of the mean, unseen by the returns, so t is divided by √2.
    """
    batches = independent_batches(returns)
    sums = batch_sums(returns - returns.mean(), batches)
    if np.ptp(returns) < ROUNDING or not sums.any():
        return MeanTest(0.0, batches - 1)
    t = returns.sum() / (sqrt(batches) * sums.std(ddof=1))
    # Small steady gains with rare large losses overstate t. Hall's (1992) transformation takes
    # that out; skew to the right earns no credit.
    skew = min(0.0, np.mean(sums**3) / sums.std() ** 3) / sqrt(batches)
    if t > 0:
        t = max(0.0, min(t, t + skew * t**2 / 3 + skew**2 * t**3 / 27 + skew / 6))
    return MeanTest(float(t / sqrt(2) if cross_trained else t), batches - 1)
