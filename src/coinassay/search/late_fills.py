"""A shorter delay for the check on late orders, where the store has finer candles than the run.

A real edge on daily bars may be gone a day later, and still be there an hour later.
"""

from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pandas as pd

from coinassay.data.bars import Bars, bar_length
from coinassay.envs import Market

SHORTEST_DELAY = 1 / 24  # of a bar. A wrong price that lasts less is rarely the bar's open.


def with_late_fills(market: Market, finer: Mapping[str, Bars]) -> tuple[Market, timedelta | None]:
    """The market with the price of each bar shortly after its open, and how long after."""
    candles = market.candles
    if candles.symbols[0] not in finer:
        return market, None

    fine = pd.Timedelta(bar_length(finer[candles.symbols[0]].times))
    delay = fine * np.ceil(candles.bar * SHORTEST_DELAY / fine)
    times = (candles.times + delay).tz_localize(None).to_numpy()
    late_open = market.close.copy()
    for column, symbol in enumerate(candles.symbols):
        if symbol in finer:
            prices = _first_trade_from(finer[symbol], times, (candles.bar - delay).to_numpy())
            np.copyto(late_open[:, column], prices, where=~np.isnan(prices))
    return replace(market, late_open=late_open), delay.to_pytimedelta()


def _first_trade_from(bars: Bars, times: np.ndarray, within: np.timedelta64) -> np.ndarray:
    """The open of the first bar with a trade at or after each time; NaN if none comes in time."""
    traded = (bars.volume > 0) | (bars.high > bars.low)
    opens, prices = bars.times[traded], bars.open[traded]
    if not len(opens):
        return np.full(len(times), np.nan)
    rows = np.minimum(np.searchsorted(opens, times), len(opens) - 1)
    found = (opens[rows] >= times) & (opens[rows] < times + within)
    return np.where(found, prices[rows], np.nan)
