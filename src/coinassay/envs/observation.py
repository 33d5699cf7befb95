"""The one place where an observation is built.

It is the cash, then a block for each coin: its `position_inputs` and its scaled features. All of it
is known at the close of the current bar.
"""

from typing import NamedTuple

import numpy as np

from coinassay.compiling import compiled, inlined
from coinassay.envs.costs import TINY
from coinassay.envs.settings import MarketSettings
from coinassay.envs.state import Books
from coinassay.features import Scaler
from coinassay.features.scores import FEATURE_LIMIT, GATE_LIMIT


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
    gates: np.ndarray  # as in `Scaler`
    prices: np.ndarray  # (coins,): the unit of the paper's state
    initial_cash: float
    max_weight: float
    paper_state: bool
    position_size: int

    @classmethod
    def of(
        cls, scaler: Scaler, settings: MarketSettings, feature_count: int, max_weight: float
    ) -> "View":
        deviation = np.where(scaler.deviation > 0, scaler.deviation, np.inf)
        return cls(
            cells=np.ascontiguousarray(scaler.sources * feature_count + scaler.columns, np.uint32),
            centre=np.ascontiguousarray(scaler.centre, np.float32),
            gain=np.ascontiguousarray(1 / deviation, np.float32),
            gates=np.ascontiguousarray(scaler.gates, np.uint32),
            prices=scaler.prices.astype(float),
            initial_cash=settings.initial_cash,
            max_weight=max_weight,
            paper_state=settings.state == "paper",
            position_size=len(position_inputs(settings)),
        )


@inlined
def observe(
    closes: np.ndarray,
    features: np.ndarray,
    view: View,
    books: Books,
    book: int,
    out: np.ndarray,
    with_cash: bool,
) -> None:
    """Write one portfolio's observation to `out`. `features` is (bars, coins × features)."""
    # Unsigned indices spare each read a check for a negative one.
    index, limit = np.uint64, np.float32(FEATURE_LIMIT)
    slots, inputs = books.holdings.shape[1], view.cells.shape[1]
    row, equity = index(books.row[book]), books.cash[book]
    for slot in range(slots):
        equity += books.holdings[book, slot] * closes[row, index(books.coins[book, slot])]
    per_unit = 1 / (view.initial_cash if view.paper_state else max(equity, TINY))
    if with_cash:
        out[0] = books.cash[book] * per_unit
    for slot in range(slots):
        coin, held = index(books.coins[book, slot]), books.holdings[book, slot]
        at = with_cash + slot * (view.position_size + inputs)
        if view.paper_state:
            unit = view.prices[coin]
            out[at] = held * unit * per_unit
            out[at + 1] = closes[row, coin] / unit if unit else 0.0
        else:
            out[index(at)] = held * closes[row, coin] * per_unit / view.max_weight
        for k in range(inputs):
            value = features[row, view.cells[coin, k]]
            value = (value - view.centre[coin, k]) * view.gain[coin, k]
            value = limit if value > limit else value
            value = -limit if value < -limit else value
            out[index(at + view.position_size + k)] = np.float32(0) if np.isnan(value) else value
        first_input, gate_limit = at + view.position_size, np.float32(GATE_LIMIT)
        first_product = first_input + inputs - len(view.gates)
        for k in range(len(view.gates)):
            gate = out[index(first_input + view.gates[k])]
            out[index(first_product + k)] *= min(max(gate, -gate_limit), gate_limit)


@compiled(_nrt=False)
def observe_all(
    closes: np.ndarray, features: np.ndarray, view: View, books: Books, out: np.ndarray
) -> None:
    for book in range(len(out)):
        observe(closes, features, view, books, book, out[book], True)


def split_by_coin(observations: np.ndarray, coins: int) -> np.ndarray:
    """Each coin's block as a row of its own: (portfolios × coins, block)."""
    return observations[:, 1:].reshape(len(observations) * coins, -1)
