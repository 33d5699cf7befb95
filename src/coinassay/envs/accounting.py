"""The one place where money moves: training, backtests and dry runs all call `advance`.

An order is sized on a bar's close and filled at the next bar's open. A buy is an amount of
cash and a sell a number of coins, as with an exchange's market orders.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from coinassay.errors import DivergedError

TINY = 1e-300  # stands in for a divisor of 0 where the dividend is 0 too
ROUNDING = 1e-12

# The helpers multiply by conditions instead of branching on them, since in training it is close
# to random whether a coin trades. They allocate nothing, so they need no reference counts, and
# `advance` looks for NaN, so that their `min` and `max` need not.
_INLINED: dict[str, Any] = {"cache": True, "forceinline": True, "_nrt": False}
_helper = njit(error_model="numpy", fastmath={"nnan", "nsz"}, **_INLINED)


class Prices(NamedTuple):
    open: np.ndarray
    close: np.ndarray
    tradable: np.ndarray
    halted: np.ndarray


class Rules(NamedTuple):
    """`MarketSettings` as plain numbers."""

    fee: float
    slippage: float
    min_order: float
    max_weight: float
    trade_size: float
    min_change: float
    decision_bars: int
    target_weights: bool
    skip_unaffordable: bool
    log_reward: bool


class SizeRule(NamedTuple):
    """What an exchange accepts as an order for one coin. Zero means no rule."""

    step: float = 0.0  # in coins
    min_amount: float = 0.0  # in coins
    min_cost: float = 0.0  # in cash


class Books(NamedTuple):
    """The state of many independent portfolios, a row each."""

    cash: np.ndarray
    holdings: np.ndarray
    row: np.ndarray  # the last bar that has closed
    last_row: np.ndarray
    skipped_orders: np.ndarray


class Tape(NamedTuple):
    """Per-bar records, (portfolios, bars, ...). With no bars, nothing is recorded."""

    first_row: np.ndarray
    cash: np.ndarray
    holdings: np.ndarray
    fills: np.ndarray
    fees: np.ndarray


@njit(cache=True, error_model="numpy")
def advance(
    prices: Prices,
    rules: Rules,
    books: Books,
    tape: Tape,
    actions: np.ndarray,
    sizes: np.ndarray | None,
) -> np.ndarray:
    """Act, then let one decision interval pass, in every portfolio that has bars left.

    Returns each coin's part of the reward, (portfolios, coins). A row sums to the change in
    equity, or in its log. `sizes` has a `SizeRule` for each coin; given None, numba compiles
    those branches away.
    """
    if _has_nan(actions):
        raise DivergedError("The policy's action is NaN. Try a lower learning rate.")
    scratch = np.empty((4, *actions.shape))
    before, after, buys, sells = scratch[0], scratch[1], scratch[2], scratch[3]
    flows, equity = np.zeros(actions.shape), np.empty((2, len(actions)))
    _appraise(prices, books, before, equity[0])
    _size_orders(rules, books, actions, before, equity[0], buys, sells)
    sound = _pass_bars(prices, rules, sizes, books, tape, buys, sells, flows)
    _appraise(prices, books, after, equity[1])
    if not sound or _has_nan(equity):
        raise ArithmeticError("A balance is negative or NaN.")
    for book in range(len(actions)):
        gain, per_unit = equity[1, book] / equity[0, book] - 1, 1.0
        if rules.log_reward:
            per_unit = (np.log1p(gain) / gain if gain else 1.0) / equity[0, book]
        for coin in range(actions.shape[1]):
            flows[book, coin] += after[book, coin] - before[book, coin]
            flows[book, coin] *= per_unit
    return flows


@njit(cache=True)
def _has_nan(values: np.ndarray) -> bool:
    flat, found = values.ravel(), False
    for at in range(len(flat)):
        found |= np.isnan(flat[at])
    return found


@njit(**_INLINED)
def _appraise(prices: Prices, books: Books, values: np.ndarray, equity: np.ndarray) -> None:
    """Fill in each position's value at the current close, and each portfolio's equity."""
    for book in range(len(values)):
        row, total = np.uint64(books.row[book]), books.cash[book]
        for coin in range(values.shape[1]):
            values[book, coin] = value = books.holdings[book, coin] * prices.close[row, coin]
            total += value
        equity[book] = total


@_helper
def _size_orders(
    rules: Rules,
    books: Books,
    actions: np.ndarray,
    values: np.ndarray,
    equity: np.ndarray,
    buys: np.ndarray,
    sells: np.ndarray,
) -> None:
    for book in range(len(actions)):
        limit, largest = rules.max_weight * equity[book], rules.trade_size * equity[book]
        smallest = rules.min_change * equity[book]
        for coin in range(actions.shape[1]):
            action, held = min(max(actions[book, coin], -1.0), 1.0), values[book, coin]
            if rules.target_weights:
                change = max(action, 0.0) * limit - held
            else:
                change = min(max(action * largest, -held), max(limit - held, 0.0))
            change *= (abs(change) >= smallest) | (change == -held)
            buys[book, coin] = max(change, 0.0)
            sells[book, coin] = books.holdings[book, coin] * (max(-change, 0.0) / max(held, TINY))


@_helper
def _pass_bars(
    prices: Prices,
    rules: Rules,
    sizes: np.ndarray | None,
    books: Books,
    tape: Tape,
    buys: np.ndarray,
    sells: np.ndarray,
    flows: np.ndarray,
) -> bool:
    """Fill the orders and apply the risk rule, bar by bar; False if a balance is negative."""
    sound, recording = True, tape.cash.shape[1] > 0
    for book in range(len(buys)):
        held, buy, sell, flow = books.holdings[book], buys[book], sells[book], flows[book]
        first, cash = books.row[book] + 1, books.cash[book]
        last = min(first + rules.decision_bars - 1, books.last_row[book])
        for row in range(first, last + 1):
            entry, halted = row - tape.first_row[book], prices.halted[row - 1]
            if halted:
                for coin in range(len(held)):
                    buy[coin], sell[coin] = 0.0, held[coin]
            if halted or row == first:
                opens, tradable = prices.open[row], prices.tradable[row]
                sold, unsold = _sell(opens, tradable, rules, sizes, sell, flow, held)
                cash += sold * (1 - rules.fee)
                spent, unbought = _buy(opens, tradable, rules, sizes, buy, flow, cash)
                cash -= spent * (1 + rules.fee)
                if -ROUNDING * spent < cash < 0:
                    cash = 0.0
                sound &= cash >= 0
                for coin in range(len(held)):
                    held[coin] += buy[coin] - sell[coin]
                    sound &= held[coin] >= 0
                books.skipped_orders[book] += unsold + unbought
                if recording:
                    tape.fees[book, entry] = (sold + spent) * rules.fee
                    for coin in range(len(held)):
                        tape.fills[book, entry, coin] = buy[coin] - sell[coin]
            if recording:
                tape.cash[book, entry] = cash
                for coin in range(len(held)):
                    tape.holdings[book, entry, coin] = held[coin]
        books.cash[book], books.row[book] = cash, last
    return sound


@_helper
def _sell(
    opens: np.ndarray,
    tradable: np.ndarray,
    rules: Rules,
    sizes: np.ndarray | None,
    orders: np.ndarray,
    flows: np.ndarray,
    held: np.ndarray,
) -> tuple[float, int]:
    """Replace each order with the coins sold; return their value and the orders skipped."""
    total, skipped = 0.0, 0
    for coin in range(len(orders)):
        price, amount = opens[coin] * (1 - rules.slippage), orders[coin]
        if sizes is not None:
            # Rounding in a sum of whole steps must not leave the last one unsold.
            amount = min(_accepted(amount + 1e-4 * sizes[coin, 0], price, sizes[coin]), held[coin])
        amount *= tradable[coin] & (amount * price >= rules.min_order)
        skipped += (orders[coin] > 0) & (amount == 0)
        orders[coin] = amount
        flows[coin] += amount * price * (1 - rules.fee)
        total += amount * price
    return total, skipped


@_helper
def _buy(
    opens: np.ndarray,
    tradable: np.ndarray,
    rules: Rules,
    sizes: np.ndarray | None,
    orders: np.ndarray,
    flows: np.ndarray,
    cash: float,
) -> tuple[float, int]:
    """Replace each order with the coins bought; return their value and the orders skipped."""
    budget, wanted = cash / (1 + rules.fee), TINY
    for coin in range(len(orders)):
        wanted += orders[coin] * (tradable[coin] & (orders[coin] >= rules.min_order))
    shrink = 1.0 if rules.skip_unaffordable else min(budget / wanted, 1.0)
    total, skipped = 0.0, 0
    for coin in range(len(orders)):
        price, value = max(opens[coin] * (1 + rules.slippage), TINY), orders[coin] * shrink
        if sizes is not None:
            value = _accepted(value / price, price, sizes[coin]) * price
        value *= tradable[coin] & (value >= rules.min_order)
        if rules.skip_unaffordable:
            value *= total + value <= budget
        skipped += (orders[coin] > 0) & (value == 0)
        orders[coin] = value / price
        flows[coin] -= value * (1 + rules.fee)
        total += value
    return total, skipped


@_helper
def _accepted(amount: float, price: float, rule: np.ndarray) -> float:
    """The most of `amount` coins that a `SizeRule` lets through."""
    step, min_amount, min_cost = rule[0], rule[1], rule[2]
    if step > 0:
        amount = np.floor(amount / step) * step
    return amount * ((amount * (1 + ROUNDING) >= min_amount) & (amount * price >= min_cost))
