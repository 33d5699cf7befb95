"""The one place where an observation is built.

It is the cash, then a block for each coin: its `position_inputs` and its scaled features. All of it
is known at the close of the current bar.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from coinassay.data.features import Scaler
from coinassay.envs.accounting import TINY, Books
from coinassay.envs.settings import MarketSettings

FEATURE_LIMIT = 5.0  # scaled features are clipped to this many standard deviations


def cash_input(settings: MarketSettings) -> str:
    """The name of an observation's first number."""
    return "cash_per_initial_cash" if settings.state == "paper" else "cash_per_equity"


def position_inputs(settings: MarketSettings) -> tuple[str, ...]:
    """The names of the numbers with which each coin's block starts."""
    return (
        ("coins_per_initial_cash", "close") if settings.state == "paper" else ("value_per_equity",)
    )


class View(NamedTuple):
    """A scaler and the state's settings, laid out for `observe`."""

    cells: np.ndarray  # (coins, inputs): each input's place in a flattened row of features
    centre: np.ndarray
    gain: np.ndarray
    prices: np.ndarray  # (coins,): the unit of the paper's state
    initial_cash: float
    max_weight: float
    paper_state: bool
    position_size: int

    @classmethod
    def of(
        cls, scaler: Scaler, settings: MarketSettings, feature_count: int, max_weight: float
    ) -> "View":
        spread = np.where(scaler.spread > 0, scaler.spread, np.inf)
        return cls(
            cells=np.ascontiguousarray(scaler.sources * feature_count + scaler.columns, np.uint32),
            centre=np.ascontiguousarray(scaler.centre, np.float32),
            gain=np.ascontiguousarray(1 / spread, np.float32),
            prices=scaler.prices.astype(float),
            initial_cash=settings.initial_cash,
            max_weight=max_weight,
            paper_state=settings.state == "paper",
            position_size=len(position_inputs(settings)),
        )


@njit(cache=True, error_model="numpy")
def observe(closes: np.ndarray, features: np.ndarray, view: View, books: Books) -> np.ndarray:
    """Observations for every portfolio. `features` is (bars, coins × features)."""
    portfolios, slots = books.holdings.shape
    inputs, limit = view.cells.shape[1], np.float32(FEATURE_LIMIT)
    block = view.position_size + inputs
    out = np.empty((portfolios, 1 + slots * block), dtype=np.float32)
    for book in range(portfolios):
        row, equity = books.row[book], books.cash[book]
        for slot in range(slots):
            equity += books.holdings[book, slot] * closes[row, books.coins[book, slot]]
        per_unit = 1 / (view.initial_cash if view.paper_state else max(equity, TINY))
        out[book, 0] = books.cash[book] * per_unit
        for slot in range(slots):
            coin, held, at = books.coins[book, slot], books.holdings[book, slot], 1 + slot * block
            if view.paper_state:
                unit = view.prices[coin]
                out[book, at] = held * unit * per_unit
                out[book, at + 1] = closes[row, coin] / unit if unit else 0.0
            else:
                out[book, at] = held * closes[row, coin] * per_unit / view.max_weight
            for k in range(inputs):
                value = features[row, view.cells[coin, k]]
                value = (value - view.centre[coin, k]) * view.gain[coin, k]
                value = np.float32(0) if np.isnan(value) else min(max(value, -limit), limit)
                out[book, at + view.position_size + k] = value
    return out


def split_by_coin(observations: np.ndarray, coins: int) -> np.ndarray:
    """Each coin's block as a row of its own: (portfolios × coins, block)."""
    return observations[:, 1:].reshape(len(observations) * coins, -1)
