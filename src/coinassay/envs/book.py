"""How the coins' stakes make up a book: sized by volatility and impact, and perhaps balanced."""

from typing import Any

import numpy as np
import pandas as pd

from coinassay.compiling import inlined

# A coin gets a full stake if its volatility is at most this share of the coins' mean. No stake may
# pass `max_weight`, so only those below a full one can differ.
CALM_SHARE = 0.75
# What opening a stake may cost in impact. At a daily volatility of 4.5%, that is an order of 1% of
# a day's volume.
LARGEST_IMPACT = 0.003
FEWEST_RETURNS = 10


def trailing_volatility(close: np.ndarray, bars: int) -> np.ndarray:
    """The mean size of each coin's last returns; NaN until there are enough that moved."""
    sizes = np.abs(np.diff(np.log(np.where(close > 0, close, np.nan)), axis=0, prepend=np.nan))
    mean = pd.DataFrame(sizes, copy=False).rolling(bars, FEWEST_RETURNS).mean().to_numpy()
    return np.where(mean > 0, mean, np.nan).astype(np.float32)


def volatility_shares(volatility: np.ndarray, member: np.ndarray) -> np.ndarray:
    """The share of a full stake at which each coin adds about as much risk as any other.

    A coin whose volatility is unknown is taken to be twice as wild as the mean.
    """
    known = member & np.isfinite(volatility)
    mean = volatility.sum(axis=1, where=known) / np.maximum(known.sum(axis=1), 1)
    shares = np.minimum(CALM_SHARE * mean[:, None] / volatility, 1)
    return np.where(known, shares, CALM_SHARE / 2).astype(np.float32)


@inlined
def stake_share(volatility_share: Any, impact: Any, full_stake: Any) -> Any:
    """A coin's stake, as a share of a full one worth `full_stake`. All may be arrays."""
    excess = (impact / LARGEST_IMPACT) ** 2 * full_stake  # impact grows with the root of an order
    return np.minimum(volatility_share, 1 / np.maximum(excess, 1.0))


def balanced(sides: np.ndarray, stakes: np.ndarray) -> np.ndarray:
    """(rows, coins) sides in [−1, 1], moved so that the longs' stakes equal the shorts'.

    `accounting` does the same to an agent's actions. A coin that may not be held has no stake.
    """
    total = stakes.sum(axis=1, keepdims=True)
    lean = (sides * stakes).sum(axis=1, keepdims=True) / np.where(total > 0, total, 1)
    centred = np.where(stakes > 0, sides - lean, 0.0)
    return centred / np.maximum(np.abs(centred).max(axis=1, keepdims=True), 1)
