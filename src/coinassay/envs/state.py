"""What the compiled accounting reads and writes: plain arrays and numbers, in named tuples.

A perpetual is booked like spot, with a short as negative coins, so equity is always the cash plus
the value of the holdings. A *book* is one portfolio, and a *slot* is one of its positions.
"""

from typing import NamedTuple

import numpy as np

from coinassay.compiling import inlined
from coinassay.envs.costs import COSTS, Tariff

# What is recorded of each bar, in cash.
TOTALS = np.dtype(
    [(name, float) for name in ("cash", "equity", "traded", "funding", "interest", *COSTS)]
)

# A trade within a bar, by a stop-loss or a take-profit.
EXITS = np.dtype(
    [
        ("row", np.int64),  # of the market
        ("coin", np.int64),
        ("price", float),  # before costs
        ("side", float),  # 1 buys and −1 sells
        ("stop_loss", bool),  # or else a take-profit
        ("weight_left", float),  # at the close before; not 0 if a committee's others hold on
        ("amount", float),  # in coins, once it has filled; a sale is negative
        ("paid", float),  # for that amount, before the fee
    ],
    align=True,
)


class SizeRule(NamedTuple):
    """What an exchange accepts as an order for one coin. Zero means no rule."""

    step: float = 0.0  # in coins
    min_amount: float = 0.0  # in coins
    min_cost: float = 0.0  # in cash
    closing_exempt: bool = False  # `min_cost` does not bind an order that reduces a position
    max_amount: float = 0.0  # in coins; a larger market order is sent in parts
    contract_size: float = 1.0  # the coins in the unit that the exchange counts orders in


SIZE_RULES = np.dtype(list(SizeRule.__annotations__.items()), align=True)


class Prices(NamedTuple):
    """The arrays of a `Market` that accounting reads."""

    open: np.ndarray
    high: np.ndarray
    low: np.ndarray
    close: np.ndarray
    tradable: np.ndarray
    in_universe: np.ndarray
    ended: np.ndarray
    calm_bars: np.ndarray
    half_spread: np.ndarray
    impact: np.ndarray
    funding: np.ndarray
    halted: np.ndarray
    volatility_shares: np.ndarray  # empty unless the book is sized
    perpetual: np.ndarray  # (coins,)
    other_leg: np.ndarray  # (coins,): the same coin's other column, or else its own
    sizes: np.ndarray  # of dtype `SIZE_RULES`: one for each coin, or none


class Rules(NamedTuple):
    """`MarketSettings` as plain numbers."""

    tariff: Tariff
    min_order: float
    exit_loss: float
    initial_margin: float  # the cash that a perpetual ties up, as a share of its value
    lowest_margin: float  # the maintenance margin of a small position, as a share of its value
    highest_margin: float  # and of a huge one
    liquidation_fee: float
    max_weight: float
    trade_size: float
    min_change: float
    rebalance_band: float
    interest_rate: float  # for one bar
    decision_bars: int
    day_bars: int  # over which orders count as one
    day_offset: int  # the bars of the first day that come before the market's first row
    has_perpetuals: bool
    risk_rule: bool
    target_weights: bool
    sized: bool
    balanced: bool
    skip_unaffordable: bool
    log_reward: bool


class Books(NamedTuple):
    """The state of many independent portfolios: (portfolios,), or (portfolios, slots)."""

    cash: np.ndarray
    coins: np.ndarray  # each slot's column of the market
    holdings: np.ndarray
    row: np.ndarray  # the last bar that has closed
    last_row: np.ndarray
    skipped_orders: np.ndarray
    liquidated: np.ndarray
    closing: np.ndarray  # the pending order's coins toward a flat position; a sale is negative
    opening: np.ndarray  # its value away from one
    flows: np.ndarray  # the cash that each slot has brought in since that order
    equity: np.ndarray  # when that order was made
    morning_holdings: np.ndarray  # as the day began
    next_morning: np.ndarray  # the row on which the next day begins
    exits: np.ndarray  # (portfolios, any) of dtype `EXITS`, by row; unused ones have row 0
    next_exit: np.ndarray  # the first of them that is still to come


class Tape(NamedTuple):
    """Per-bar records, (portfolios, bars, ...). What has no bars is not recorded."""

    first_row: np.ndarray
    totals: np.ndarray  # of dtype `TOTALS`
    holdings: np.ndarray
    fills: np.ndarray
    paid: np.ndarray  # for each fill, before the fee
    targets: np.ndarray  # each order as the weight that it asks for; NaN for none


@inlined
def position_value(prices: Prices, books: Books, book: int, slot: int) -> float:
    """At the last close; negative for a short."""
    return books.holdings[book, slot] * prices.close[books.row[book], books.coins[book, slot]]


@inlined
def equity_of(prices: Prices, books: Books, book: int) -> float:
    """At the last close."""
    total = books.cash[book]
    for slot in range(books.coins.shape[1]):
        total += position_value(prices, books, book, slot)
    return total


@inlined
def exit_is_due(books: Books, book: int, index: int, row: int) -> bool:
    return index < books.exits.shape[1] and books.exits[book, index].row == row


@inlined
def is_recording(tape: Tape) -> bool:
    return tape.totals.shape[1] > 0


@inlined
def bar_totals(tape: Tape, book: int, row: int) -> np.record:
    """The record of a bar's `TOTALS`, to add to."""
    return tape.totals[book, row - tape.first_row[book]]
