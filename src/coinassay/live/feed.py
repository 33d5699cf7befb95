"""A moving window of closed candles from an exchange. Each is asked for once."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import reduce

import numpy as np
import pandas as pd

from coinassay.data import Candles
from coinassay.data.bars import Bars, as_time
from coinassay.data.exchange import Exchange
from coinassay.data.joining import join
from coinassay.errors import InputError


class Feed:
    """The bars of each coin that are still needed."""

    def __init__(self, exchange: Exchange, symbols: Sequence[str], bar: pd.Timedelta) -> None:
        self._exchange, self._bar = exchange, bar
        empty = np.empty(0, "datetime64[ms]"), np.empty((5, 0))
        self._coins = {symbol: Bars(*empty, f"{exchange.name} {symbol}") for symbol in symbols}

    def poll(self, start: datetime, end: datetime) -> Candles | None:
        """The closed candles from `start`, up to the last before `end` that every coin has.

        A candle that is late cannot be told from one that will never come, until a later one
        arrives. Only then is it a gap. `start` must not move back between calls.
        """
        for symbol, known in self._coins.items():
            since = _aware(known.times[-1]) + self._bar if known else start
            bars = self._joined(known, *self._fetch(symbol, since, end))
            if not known and bars and bars.times[0] > as_time(start):
                # The window opens in an outage, which the backtest fills from the close before.
                with suppress(InputError):  # some exchanges keep nothing older
                    bars = self._joined(*self._fetch(symbol, start - 1000 * self._bar, start), bars)
            at_start = int(bars.times.searchsorted(as_time(start), side="right")) - 1
            self._coins[symbol] = bars[max(at_start, 0) :]
        shared = reduce(np.intersect1d, (bars.times for bars in self._coins.values()))
        if len(shared) < 2:
            return None
        return join(self._coins, end=_aware(shared[-1]) + self._bar)

    def lacking(self, time: datetime) -> list[str]:
        """The coins that have no candle at `time`."""
        return [symbol for symbol, bars in self._coins.items() if as_time(time) not in bars.times]

    def _fetch(self, symbol: str, start: datetime, end: datetime) -> list[Bars]:
        return [page.bars for page in self._exchange.pages(symbol, self._bar, start, end)]

    @staticmethod
    def _joined(*parts: Bars) -> Bars:
        times = np.concatenate([part.times for part in parts])
        return Bars(times, np.hstack([part.values for part in parts]), parts[0].source)


def _aware(time: np.datetime64) -> pd.Timestamp:
    return pd.Timestamp(time, tz="UTC")
