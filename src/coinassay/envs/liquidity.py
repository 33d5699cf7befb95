"""Each coin's spread and depth, as its candles show them.

Row t rests on bars up to t, and prices the next bar's fills.
"""

from datetime import timedelta

import numpy as np
import pandas as pd

from coinassay.data import Candles
from coinassay.data.listings import previous
from coinassay.data.naming import some_of
from coinassay.errors import InputError
from coinassay.threads import in_threads
from coinassay.trailing import trailing_count, trailing_mean, trailing_min, trailing_sum

IMPACT_LAW = 2 / 3  # an order's mean price, as a share of the σ√(size / volume) that it moves it
LOWEST_DAILY_VOLATILITY = 0.01  # so that a price which has stood still is not endlessly deep
ROLL_ERRORS = 3.0  # a bounce counts as far as it exceeds this many standard errors
THIN_DAILY_VOLUME = 10_000.0  # where none is known; Binance's thinnest coins trade 50,000
CHUNK_CELLS = 100_000  # so that the temporary arrays stay in the cache


def window_bars(bar: timedelta) -> int:
    """The bars that an estimate looks back over: a week, but from 30 to 288."""
    return int(np.clip(timedelta(days=7) / bar, 30, 288))


def estimate(
    candles: Candles, assumed_volume: float | None = None, needed: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Half the spread, and the impact of an order worth 1, as shares of the price.

    Both are (bars, coins), and 0 outside `needed`. An order worth Q pays half the spread plus the
    impact times √Q.
    """
    half_spread, impact = np.zeros((2, *candles.close.shape), dtype=np.float32)
    needed = np.ones(candles.close.shape, bool) if needed is None else needed
    coins, listings = np.flatnonzero(needed.any(axis=0)), candles.listings
    # Coins that list at about the same time share a chunk, which leaves out the bars before that.
    first_rows = np.isfinite(candles.close).argmax(axis=0)
    coins = coins[np.argsort(first_rows[coins], kind="stable")]
    width = max(1, CHUNK_CELLS // len(candles))

    def fill_in(columns: np.ndarray) -> None:
        rows = slice(first_rows[columns[0]], None)
        part, trading = candles[rows].of(columns), listings.trades[rows, columns]
        continues = trading & ~listings.first_bars[rows, columns]
        before = np.where(continues, previous(part.close, np.nan), np.nan)
        half_spread[rows, columns] = _half_spread(part, trading, before)
        impact[rows, columns] = _impact(part, trading, before, assumed_volume or THIN_DAILY_VOLUME)

    in_threads(fill_in, (coins[start : start + width] for start in range(0, len(coins), width)))
    half_spread[~needed] = impact[~needed] = 0
    return half_spread, impact


def require_volume(candles: Candles, needed: np.ndarray) -> None:
    """Refuse a coin without any volume, if it is `needed` (bars, coins) on some bar."""
    unknown = needed.any(axis=0) & ~(candles.volume > 0).any(axis=0)
    if unknown.any():
        symbols = [candles.symbols[coin] for coin in np.flatnonzero(unknown)]
        raise InputError(
            f"There is no volume for {some_of(symbols)}, so nothing says how far your orders would "
            "move the price. Import candles with volume, or set market.assumed_volume to the value "
            "that the thinnest of these coins trades in a day on your exchange."
        )


def _half_spread(candles: Candles, trading: np.ndarray, before: np.ndarray) -> np.ndarray:
    """The largest of four estimates, since each is blind on some exchanges' candles."""
    open_, high, low, close = candles.open, candles.high, candles.low, candles.close
    bars = window_bars(candles.bar)
    steps = np.abs([close - before, open_ - before, close - open_, high - close, close - low])
    smallest = np.fmin.reduce(np.where(trading & (steps > 0), steps, np.nan))
    half_tick = _carried(trailing_min(smallest, bars)) / close / 2

    # Two trades in a row are a spread apart half the time. A bar of one price may be a close alone.
    consecutive = previous(trading, False) & (high > low)
    gap = trailing_mean(np.where(consecutive, abs(np.log(open_ / before)), np.nan), bars)

    # Roll (1984): closes that bounce between bid and ask have a covariance of −(half spread)².
    returns = np.log(close / before)
    bounce = _proved_root(-returns * previous(returns, np.nan), bars)

    # Abdi and Ranaldo (2017): a close lies half a spread off the middle of the bars on both sides
    # of it. This also holds where closes stay at the bid for many bars, which Roll's does not.
    middle = np.sqrt(high * low)
    aside = _proved_root(np.log(before / previous(middle, np.nan)) * np.log(before / middle), bars)
    return np.nan_to_num(np.fmax.reduce([half_tick, gap, bounce, aside]))


def _proved_root(products: np.ndarray, bars: int) -> np.ndarray:
    """The root of their trailing mean, as far as chance does not explain it."""
    error = np.sqrt(trailing_sum(products**2, bars))
    proved = trailing_sum(products, bars) - ROLL_ERRORS * error
    return np.sqrt(proved.clip(min=0) / trailing_count(products, bars).clip(min=1))


def _impact(
    candles: Candles, trading: np.ndarray, before: np.ndarray, assumed_volume: float
) -> np.ndarray:
    """The square-root law. Variance and volume both grow with the bar, so its length cancels."""
    move = np.log(np.where(np.isnan(before), candles.high / candles.low, candles.close / before))
    bars, days = window_bars(candles.bar), candles.bar / timedelta(days=1)
    variance = trailing_mean(np.where(trading, move**2, np.nan), bars)
    variance = variance.clip(min=LOWEST_DAILY_VOLATILITY**2 * days)
    volume = trailing_mean(np.where(candles.volume > 0, candles.dollar_volume, np.nan), bars)
    volume[np.isnan(volume)] = assumed_volume * days
    impact = _carried(IMPACT_LAW * np.sqrt(variance / volume))
    return np.where(np.isnan(impact), 0.0, impact)


def _carried(table: np.ndarray) -> np.ndarray:
    """With the last known value in place of each NaN."""
    return pd.DataFrame(table, copy=False).ffill().to_numpy()
