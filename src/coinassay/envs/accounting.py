"""The one place where money moves: training, validation and backtests all call `advance`.

An order is sized on a bar's close and filled at the next bar's open. A buy is an amount of
cash and a sell a number of coins, as with an exchange's market orders.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from coinassay.errors import DivergedError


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


@njit(cache=True, error_model="numpy", inline="always")
def _weight_change(action: float, weight: float, rules: Rules) -> float:
    """What an action asks of one coin, as a share of the equity."""
    action = min(max(action, -1.0), 1.0)
    if rules.target_weights:
        change = max(action, 0.0) * rules.max_weight - weight
    else:
        change = min(max(action * rules.trade_size, -weight), max(rules.max_weight - weight, 0.0))
    return change if (abs(change) >= rules.min_change) | (change == -weight) else 0.0


@njit(cache=True, error_model="numpy")
def advance(
    prices: Prices, rules: Rules, books: Books, tape: Tape, actions: np.ndarray
) -> np.ndarray:
    """Act, then let one decision interval pass, in every portfolio that has bars left.

    Returns each coin's part of the reward, (portfolios, coins). A row sums to the change in
    equity, or in its log.
    """
    opens, closes, tradable, halted = prices
    holdings = books.holdings
    portfolios, coins = holdings.shape
    recording = tape.cash.shape[1] > 0
    rewards = np.zeros((portfolios, coins))
    buys, sells = np.empty(coins), np.empty(coins)
    for book in range(portfolios):
        decided = books.row[book]
        last = min(decided + rules.decision_bars, books.last_row[book])
        cash = equity = books.cash[book]
        for coin in range(coins):
            if np.isnan(actions[book, coin]):
                raise DivergedError("The policy's action is NaN. Try a lower learning rate.")
            rewards[book, coin] = -holdings[book, coin] * closes[decided, coin]
            equity -= rewards[book, coin]
        for coin in range(coins):
            weight = -rewards[book, coin] / equity
            change = _weight_change(actions[book, coin], weight, rules)
            buys[coin] = max(change, 0.0) * equity
            sells[coin] = holdings[book, coin] * (max(-change, 0.0) / max(weight, 1e-300))

        for row in range(decided + 1, last + 1):
            entry = row - tape.first_row[book]
            fees = 0.0
            if halted[row - 1]:
                for coin in range(coins):
                    buys[coin], sells[coin] = 0.0, holdings[book, coin]
            if halted[row - 1] or row == decided + 1:
                skipped, wanted = 0, 0.0
                for coin in range(coins):
                    value = sells[coin] * opens[row, coin] * (1 - rules.slippage)
                    fills = tradable[row, coin] & (value >= rules.min_order)
                    skipped += (sells[coin] > 0) & ~fills
                    sells[coin] *= fills
                    value *= fills
                    holdings[book, coin] -= sells[coin]
                    rewards[book, coin] += value * (1 - rules.fee)
                    cash += value * (1 - rules.fee)
                    fees += value * rules.fee
                    wanted += buys[coin] * (tradable[row, coin] & (buys[coin] >= rules.min_order))

                budget = cash / (1 + rules.fee)
                shrink = 1.0 if rules.skip_unaffordable or wanted <= budget else budget / wanted
                for coin in range(coins):
                    value = buys[coin] * shrink
                    cost = value * (1 + rules.fee)
                    # The margin is for rounding in a buy that spends the last of the cash.
                    affordable = cost <= cash + 1e-12 * equity
                    fills = tradable[row, coin] & (value >= rules.min_order) & affordable
                    skipped += (buys[coin] > 0) & ~fills
                    value *= fills
                    cost = min(cost * fills, cash)
                    bought = value / max(opens[row, coin] * (1 + rules.slippage), 1e-300)
                    holdings[book, coin] += bought
                    rewards[book, coin] -= cost
                    cash -= cost
                    fees += value * rules.fee
                    if not (cash >= 0 and holdings[book, coin] >= 0):
                        raise ArithmeticError("A balance is negative or NaN.")
                    if recording:
                        tape.fills[book, entry, coin] = bought - sells[coin]
                books.skipped_orders[book] += skipped
            if recording:
                tape.cash[book, entry] = cash
                tape.fees[book, entry] = fees
                for coin in range(coins):
                    tape.holdings[book, entry, coin] = holdings[book, coin]

        profit = 0.0
        for coin in range(coins):
            rewards[book, coin] += holdings[book, coin] * closes[last, coin]
            profit += rewards[book, coin]
        if rules.log_reward:
            per_unit = np.log1p(profit / equity) / profit if profit else 1 / equity
            for coin in range(coins):
                rewards[book, coin] *= per_unit
        books.cash[book] = cash
        books.row[book] = last
    return rewards
