"""The yardstick for learning: the best simple threshold rule, tuned on the training period.

A rule buys a coin when a signal rises above one threshold and sells it when the signal falls
below another. It has accounting of its own, so it is also independent of the simulator.
"""

from itertools import product

import numpy as np
import pandas as pd
import talib
from numba import njit

from coinassay.data import Candles

WINDOWS = (7, 14, 28, 48, 96, 192)
ENTRIES = (0.0, 0.25, 0.5, 0.75, 1.0, 1.5)  # in standard deviations of the signal
EXITS = (-1.0, -0.5, -0.25, 0.0, 0.25)


@njit(cache=True)
def _log_return(close, signal, enter, leave, stake, fee):
    """Trade at each close, putting `stake` of the equity into a coin while the cash lasts."""
    cash, held = 1.0, np.zeros(close.shape[1])
    for row in range(len(close) - 1):
        equity = cash
        for coin in range(len(held)):
            equity += held[coin] * close[row, coin]
            if held[coin] and signal[row, coin] < leave:
                cash += held[coin] * close[row, coin] * (1 - fee)
                held[coin] = 0.0
        for coin in range(len(held)):
            if not held[coin] and signal[row, coin] > enter and cash > 0.5 * stake * equity:
                spent = min(stake * equity, cash)
                held[coin] = spent / (1 + fee) / close[row, coin]
                cash -= spent
    return np.log(cash + (held * close[-1]).sum())


def _signals(close: np.ndarray, train: slice):
    """RSI and past returns: the coin's own, reversed, and those of the coin that best leads it."""
    log_close = pd.DataFrame(np.log(close))
    following = log_close.diff().shift(-1).fillna(0).to_numpy()[train]
    for window in WINDOWS:
        rsi = np.column_stack([talib.RSI(coin, window) - 50 for coin in close.T.copy()])
        for signal in map(np.nan_to_num, (rsi, log_close.diff(window).to_numpy())):
            signal = signal / signal[train].std()
            yield signal
            yield -signal
            t = following.T @ signal[train] / following.std(0)[:, None] / len(following) ** 0.5
            if (led := t.max(axis=1) > 4).any():
                yield np.where(led, signal[:, t.argmax(axis=1)], -np.inf)


def rule_return(candles: Candles, train: slice, test: slice, stake: float, fee: float) -> float:
    """The net test-period log return of the rule that did best on the training period."""
    close = candles.close
    rules = (
        (signal, enter, leave)
        for signal in map(np.ascontiguousarray, _signals(close, train))
        for enter, leave in product(ENTRIES, EXITS)
        if leave <= enter
    )
    signal, *levels = max(
        rules, key=lambda rule: _log_return(close[train], rule[0][train], *rule[1:], stake, fee)
    )
    return _log_return(close[test], signal[test], *levels, stake, fee)
