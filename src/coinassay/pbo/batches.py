"""Batches of consecutive returns, long enough that their sums are independent."""

from math import isqrt, sqrt

import numpy as np

from coinassay.metrics import Floats
from coinassay.pbo.halves import block_edges

FEWEST_BATCHES = 10


def batch_sums(returns: Floats, batches: int) -> Floats:
    """The sums over consecutive batches of rows that differ in length by at most one."""
    return np.add.reduceat(returns, block_edges(len(returns), batches)[:-1], axis=0)


def independent_batches(returns: Floats) -> int:
    """How many batches to cut one series into: √T, halved while neighbours are correlated."""
    centred = returns - returns.mean()
    batches = max(isqrt(len(returns)), min(len(returns), FEWEST_BATCHES))
    while batches >= 2 * FEWEST_BATCHES:
        sums = batch_sums(centred, batches)
        # The autocorrelation of independent sums is below 1.28/√n nine times in ten.
        if sums[1:] @ sums[:-1] <= 1.28 / sqrt(batches) * (sums @ sums):
            break
        batches //= 2
    return batches
