"""The one place where an observation is built.

It is the cash, then a block per coin: the position, the price (in the paper's state only), and
the scaled features. All of it is known at the close of the current bar.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from coinassay.data.features import Scaler
from coinassay.envs.accounting import Books
from coinassay.envs.settings import MarketSettings

FEATURE_LIMIT = 5.0  # scaled features are clipped to this many standard deviations


class View(NamedTuple):
    """A scaler and the state's settings, laid out for `observe`."""

    cells: np.ndarray  # for each number observed, its place in a flattened row of features
    centre: np.ndarray
    gain: np.ndarray
    prices: np.ndarray  # (coins,): the unit of the paper's state
    initial_cash: float
    max_weight: float
    paper_state: bool

    @classmethod
    def of(cls, scaler: Scaler, settings: MarketSettings, feature_count: int) -> "View":
        paper_state = settings.state == "paper"

        def laid_out(inputs: np.ndarray, dtype: type) -> np.ndarray:
            """With zeros where the portfolio goes."""
            blocks = np.pad(inputs, ((0, 0), (2 if paper_state else 1, 0)))
            return np.r_[0, blocks.ravel()].astype(dtype)

        spread = np.where(scaler.spread > 0, scaler.spread, np.inf)
        return cls(
            cells=laid_out(scaler.sources * feature_count + scaler.columns, np.uint32),
            centre=laid_out(scaler.centre, np.float32),
            gain=laid_out(1 / spread, np.float32),
            prices=scaler.prices.copy(),
            initial_cash=settings.initial_cash,
            max_weight=settings.weight_limit(len(scaler.prices)),
            paper_state=paper_state,
        )


@njit(cache=True, error_model="numpy")
def observe(closes: np.ndarray, features: np.ndarray, view: View, books: Books) -> np.ndarray:
    """Observations for every portfolio. `features` is (bars, coins × features)."""
    portfolios, coins = books.holdings.shape
    size, limit = len(view.cells), np.float32(FEATURE_LIMIT)
    out = np.empty((portfolios, size), dtype=np.float32)
    # Fetching and scaling are separate loops so that the second can use vector instructions.
    for book in range(portfolios):
        row = np.uint64(books.row[book])
        for at in range(size):
            out[book, at] = features[row, view.cells[at]]
    for book in range(portfolios):
        for at in range(size):
            value = (out[book, at] - view.centre[at]) * view.gain[at]
            value = limit if value > limit else value
            value = -limit if value < -limit else value
            out[book, at] = np.float32(0) if np.isnan(value) else value

    block = (size - 1) // coins
    for book in range(portfolios):
        row, equity = np.uint64(books.row[book]), books.cash[book]
        if view.paper_state:
            out[book, 0] = books.cash[book] / view.initial_cash
            for coin, unit in enumerate(view.prices):
                out[book, 1 + coin * block] = books.holdings[book, coin] * unit / view.initial_cash
                out[book, 2 + coin * block] = closes[row, coin] / unit if unit else 0.0
        else:
            for coin in range(coins):
                equity += books.holdings[book, coin] * closes[row, coin]
            out[book, 0] = books.cash[book] / equity
            per_value = 1 / (equity * view.max_weight)
            for coin in range(coins):
                value = books.holdings[book, coin] * closes[row, coin]
                out[book, np.uint64(1 + coin * block)] = value * per_value
    return out


def split_by_coin(observations: np.ndarray, coins: int) -> np.ndarray:
    """Each coin's block as a row of its own: (portfolios × coins, block)."""
    return observations[:, 1:].reshape(len(observations) * coins, -1)
