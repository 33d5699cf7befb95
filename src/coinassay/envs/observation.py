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

    cells: np.ndarray  # (coins, inputs): where each input is in a flattened row of features
    centre: np.ndarray
    gain: np.ndarray
    price_gain: np.ndarray
    initial_cash: float
    max_weight: float
    paper_state: bool

    @classmethod
    def of(cls, scaler: Scaler, settings: MarketSettings, feature_count: int) -> "View":
        return cls(
            cells=(scaler.sources * feature_count + scaler.columns).astype(np.uint32, order="C"),
            centre=scaler.centre.astype(np.float32, order="C"),
            gain=_reciprocal(scaler.spread).astype(np.float32, order="C"),
            price_gain=_reciprocal(scaler.prices),
            initial_cash=settings.initial_cash,
            max_weight=settings.weight_limit(len(scaler.prices)),
            paper_state=settings.state == "paper",
        )


def _reciprocal(values: np.ndarray) -> np.ndarray:
    return np.divide(1.0, values, out=np.zeros(values.shape), where=values > 0)


@njit(cache=True, error_model="numpy")
def observe(closes: np.ndarray, features: np.ndarray, view: View, books: Books) -> np.ndarray:
    """Observations for every portfolio. `features` is (bars, coins × features)."""
    cells, centre, gain = view.cells, view.centre, view.gain
    holdings = books.holdings
    portfolios, coins = holdings.shape
    inputs = cells.shape[1]
    head = 2 if view.paper_state else 1
    limit = np.float32(FEATURE_LIMIT)
    out = np.empty((portfolios, 1 + coins * (head + inputs)), dtype=np.float32)
    for book in range(portfolios):
        row = books.row[book]
        equity = books.cash[book]
        for coin in range(coins):
            equity += holdings[book, coin] * closes[row, coin]
        out[book, 0] = books.cash[book] / (view.initial_cash if view.paper_state else equity)
        full_position = 1 / (equity * view.max_weight)
        for coin in range(coins):
            at = 1 + coin * (head + inputs)
            if view.paper_state:
                per_coin = view.price_gain[coin]
                units = holdings[book, coin] / per_coin if per_coin else 0.0
                out[book, at] = units / view.initial_cash
                out[book, at + 1] = closes[row, coin] * per_coin
            else:
                out[book, at] = holdings[book, coin] * closes[row, coin] * full_position
            for k in range(inputs):
                value = (features[row, cells[coin, k]] - centre[coin, k]) * gain[coin, k]
                value = np.float32(0) if np.isnan(value) else min(max(value, -limit), limit)
                out[book, np.uint64(at + head + k)] = value
    return out


def split_by_coin(observations: np.ndarray, coins: int) -> np.ndarray:
    """Each coin's block as a row of its own: (portfolios × coins, block)."""
    return observations[:, 1:].reshape(len(observations) * coins, -1)
