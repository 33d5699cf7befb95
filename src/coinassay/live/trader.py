"""From recent candles and a portfolio to orders, in one call."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from coinassay.agents import Agent
from coinassay.data import Candles, store_name, timeframe_name
from coinassay.data.bars import Bars, check_bars, merge
from coinassay.data.candles import COLUMNS
from coinassay.data.joining import join
from coinassay.data.naming import time_name
from coinassay.data.sources import utc_now
from coinassay.envs.accounting import SizeRule
from coinassay.errors import InputError
from coinassay.live.desk import Balance, Desk, Order
from coinassay.live.freshness import fresh_rows, missing_candles
from coinassay.tables import parse_time

T = TypeVar("T")


class StaleDataError(InputError):
    """The candles or a series are too old or too few to decide on. Place no order."""


@dataclass(frozen=True)
class Portfolio:
    """Cash in the quote currency, and coins by their pair: `Portfolio(900, {"BTC/USDT": 0.1})`."""

    cash: float
    holdings: Mapping[str, float] = field(default_factory=dict)
    initial_cash: float | None = None
    """What the account began with. Only an agent with the paper's state needs it."""


@dataclass(frozen=True, eq=False)
class Trader:
    """An agent that knows its candles' length. `load_trader` gives one."""

    agent: Agent
    bar: timedelta

    @property
    def timeframe(self) -> str:
        return timeframe_name(pd.Timedelta(self.bar))

    @property
    def history_bars(self) -> int:
        """How many closed candles a decision needs."""
        return self.agent.recipe.features.warmup_bars

    @property
    def interval(self) -> timedelta:
        """The time between decisions in the backtest, and so between calls of `orders`."""
        return self.bar * self.agent.settings.decision_bars

    def orders(
        self,
        candles: Candles | Mapping[str, ArrayLike],
        portfolio: Portfolio,
        sizes: Mapping[str, SizeRule] | None = None,
        *,
        now: datetime | str | None = None,
        decide: bool = True,
    ) -> list[Order]:
        """The market orders to place now, sells first, priced at the last close.

        They are what the backtest would fill if the next bar opened at that price: within the
        cash and the holdings, after fees and under the risk rule. Raises `StaleDataError` unless
        every coin has the candle that closed last.

        Parameters
        ----------
        candles
            `Candles`, or ccxt's `fetch_ohlcv` rows by pair. Orders spell each pair the same way.
            Candles that have not closed by `now` are ignored.
        sizes
            The exchange's rule for each pair, from `size_rules`.
        now
            By default, the clock's time.
        decide
            False applies the risk rule alone, as the backtest does between decisions.
        """
        time = utc_now() if now is None else parse_time(now)
        rows = _as_rows(candles) if isinstance(candles, Candles) else candles
        spellings = self._by_coin({pair: pair for pair in rows}, "candles")
        closed = self._closed({pair: rows[pair] for pair in spellings}, time)
        row = len(closed) - 1
        fresh, reason = fresh_rows(self.agent.recipe, closed)
        if fresh <= row or (reason := missing_candles(closed, row, self.history_bars)):
            raise StaleDataError(f"No orders, as {reason}. Bring the data up to date.")

        balance = self._balance(portfolio)
        if self.agent.settings.state == "paper" and not (portfolio.initial_cash or 0) > 0:
            raise InputError("This agent sees amounts, so give the portfolio its `initial_cash`.")
        rules = None if sizes is None else self._by_coin(sizes, "size rule")
        desk = Desk(self.agent, closed, portfolio.initial_cash or 1.0, rules)
        action = desk.decide(row, balance) if decide else None
        return list(desk.orders(row, balance, action).fills)

    def _by_coin(self, given: Mapping[str, T], what: str) -> list[T]:
        named = {store_name(pair): value for pair, value in given.items()}
        if absent := [symbol for symbol in self.agent.symbols if symbol not in named]:
            raise InputError(f"Give the {what} of {', '.join(absent)} too: the agent trades them.")
        return [named[symbol] for symbol in self.agent.symbols]

    def _closed(self, rows: Mapping[str, ArrayLike], now: datetime) -> Candles:
        coins = {}
        for pair, values in rows.items():
            bars = _as_bars(pair, values)
            opened_by = np.datetime64((now - self.bar).replace(tzinfo=None), "ms")
            coins[pair] = bars[bars.times <= opened_by]
            if len(coins[pair]) < 2:
                raise StaleDataError(f"Give {self.history_bars:,} closed candles of {pair}.")
        candles = join(coins)
        if candles.bar != self.bar:
            raise InputError(
                f"The agent trades {self.timeframe} candles, and these are "
                f"{timeframe_name(candles.bar)}. Give {self.timeframe} ones."
            )
        if (closed_at := candles.times[-1] + self.bar) + self.bar <= now:
            raise StaleDataError(
                f"No orders, as the last candle closed at {time_name(closed_at)} and it is "
                f"{time_name(now)}. Give newer candles, or for a past moment give `now`."
            )
        return candles[-max(self.history_bars, 2) :]

    def _balance(self, portfolio: Portfolio) -> Balance:
        held = {store_name(pair): amount for pair, amount in portfolio.holdings.items()}
        if others := held.keys() - set(self.agent.symbols):
            raise InputError(
                f"The agent does not trade {', '.join(sorted(others))}. Name holdings by their "
                f"pair, among {', '.join(self.agent.symbols)}."
            )
        holdings = tuple(held.get(symbol, 0.0) for symbol in self.agent.symbols)
        amounts = (portfolio.cash, *holdings)
        if not (all(0 <= amount < math.inf for amount in amounts) and any(amounts)):
            raise InputError(
                f"Cash and holdings must be finite, not negative and not all zero: {portfolio}."
            )
        return Balance(portfolio.cash, holdings)


def _as_rows(candles: Candles) -> dict[str, np.ndarray]:
    times = candles.times.as_unit("ms").asi8
    return {
        symbol: np.column_stack([times, *(getattr(candles, name)[:, coin] for name in COLUMNS)])[
            candles.traded[:, coin]
        ]
        for coin, symbol in enumerate(candles.symbols)
    }


def _as_bars(pair: str, rows: ArrayLike) -> Bars:
    try:
        table = np.array(rows, dtype=np.float64, ndmin=2)
        table = table.reshape(-1, 6) if not table.size else table[:, np.arange(6)]
    except (ValueError, TypeError, IndexError) as error:
        raise InputError(
            f"Give the candles of {pair} as ccxt does: rows of the open's time in milliseconds, "
            "open, high, low, close and volume."
        ) from error
    bars = Bars(table[:, 0].astype("datetime64[ms]"), table[:, 1:].T, pair)
    check_bars(bars)
    return merge([bars])
