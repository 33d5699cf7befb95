"""Made-up markets, with or without an edge, for demos and controls."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from coinassay.data.candles import Candles
from coinassay.errors import InputError

NOISE = 0.003  # standard deviation of a bar's unpredictable log return
DRIFT = 0.0008  # standard deviation of its predictable part, at strength 1
DAY_DOLLARS = 1e12  # traded in a day: so much that a million dollars hardly move the price

Shape = tuple[int, int]


def _noise(rng: np.random.Generator, shape: Shape, strength: float = 1.0) -> np.ndarray:
    # Less half the variance, so that holding a coin earns nothing on average.
    return rng.normal(-(NOISE**2) / 2, NOISE, shape)


def _persistent(rng: np.random.Generator, shape: Shape, phi: float) -> np.ndarray:
    """An AR(1) series per coin, with unit variance from the first row."""
    shocks = rng.standard_normal(shape)
    shocks[1:] *= np.sqrt(1 - phi**2)
    return lfilter([1.0], [1.0, -phi], shocks, axis=0)


def _drift(rng: np.random.Generator, shape: Shape, strength: float) -> np.ndarray:
    return _noise(rng, shape) + strength * DRIFT * _persistent(rng, shape, 0.99)


def _regimes(rng: np.random.Generator, shape: Shape, strength: float) -> np.ndarray:
    switches = np.cumsum(rng.random(shape) < 1 / 200, axis=0) + rng.integers(2, size=shape[1])
    return _noise(rng, shape) + strength * DRIFT * np.where(switches % 2, 1.0, -1.0)


def _reversion(rng: np.random.Generator, shape: Shape, strength: float) -> np.ndarray:
    mispricing = strength * 0.025 * _persistent(rng, (shape[0] + 1, shape[1]), 0.97)
    return _noise(rng, shape) + np.diff(mispricing, axis=0)


def _leader(rng: np.random.Generator, shape: Shape, strength: float) -> np.ndarray:
    if shape[1] < 2:
        raise InputError("A market in which one coin leads another needs at least 2 coins.")
    returns = _noise(rng, shape)
    echo_bars = 48
    echo = np.r_[0.0, np.full(echo_bars, 1.5 * strength * DRIFT / NOISE / np.sqrt(echo_bars))]
    returns[:, 1::2] += lfilter(echo, [1.0], returns[:, 0 : shape[1] - 1 : 2], axis=0)
    return returns


def _clusters(rng: np.random.Generator, shape: Shape, strength: float) -> np.ndarray:
    volatility = NOISE * np.exp(0.5 * _persistent(rng, shape, 0.99) - 0.25)
    shocks = rng.standard_t(4, shape) / np.sqrt(2)
    return volatility * shocks - volatility**2 / 2


def _bull(rng: np.random.Generator, shape: Shape, strength: float) -> np.ndarray:
    return _noise(rng, shape) + strength * 5e-5


LogReturns = Callable[[np.random.Generator, Shape, float], np.ndarray]
EDGES: dict[str, LogReturns] = {
    "drift": _drift,
    "regimes": _regimes,
    "reversion": _reversion,
    "leader": _leader,
}
NO_EDGE: dict[str, LogReturns] = {"noise": _noise, "clusters": _clusters, "bull": _bull}


def generate_market(
    kind: str, *, bars: int, coins: int = 10, seed: int = 0, strength: float = 1.0
) -> Candles:
    """Five-minute candles of one of the kinds in `EDGES` or `NO_EDGE`.

    `strength` multiplies the predictable part. At 1, every edge can be traded after a 0.3% fee.
    """
    kinds = EDGES | NO_EDGE
    if kind not in kinds:
        raise InputError(f"There is no market of kind {kind!r}. Use one of: {', '.join(kinds)}.")
    if bars < 2 or coins < 1:
        raise InputError(f"A market needs at least 2 bars and 1 coin, not {bars} and {coins}.")
    rng = np.random.default_rng(seed)
    returns = kinds[kind](rng, (bars, coins), strength)
    return _candles(rng, returns, NOISE, pd.Timedelta(minutes=5))


def lifelike_candles(
    *, years: float, coins: int = 10, seed: int = 0, bar: str | pd.Timedelta = "1h"
) -> Candles:
    """Candles with no edge that move as large coins do: together, in bursts, with fat tails.

    Annual volatility is about 85%, and two coins' returns correlate at about 0.65.
    """
    rng, bar = np.random.default_rng(seed), pd.Timedelta(bar)
    days = bar / pd.Timedelta(days=1)
    shape = (round(years * 365 / days), coins)
    if shape[0] < 2 or coins < 1:
        raise InputError(f"A market needs at least 2 bars and 1 coin, not {shape[0]} and {coins}.")

    def shocks(columns: int) -> np.ndarray:
        return rng.standard_t(4, (shape[0], columns)) / np.sqrt(2)

    mood = 0.35 * _persistent(rng, (shape[0], 1), 0.5 ** (days / 20))
    mood = mood + 0.25 * _persistent(rng, shape, 0.5 ** (days / 3))
    volatility = 0.7 * np.sqrt(days / 365) * rng.uniform(0.7, 1.3, coins) * np.exp(mood)
    moves = volatility * (np.sqrt(0.7) * shocks(1) + np.sqrt(0.3) * shocks(coins))
    return _candles(rng, fair(moves), volatility, bar)


def fair(moves: np.ndarray) -> np.ndarray:
    """Log returns that earn nothing on average, if each move's sign is a toss of a coin."""
    return moves - (np.logaddexp(moves, -moves) - np.log(2))


def _candles(
    rng: np.random.Generator, returns: np.ndarray, volatility: np.ndarray | float, bar: pd.Timedelta
) -> Candles:
    bars, coins = shape = returns.shape
    close = 100 * np.exp(np.cumsum(returns, axis=0))
    open_ = np.vstack([np.full(coins, 100.0), close[:-1]])
    return Candles(
        symbols=tuple(f"COIN{coin:0{len(str(coins - 1))}}" for coin in range(coins)),
        times=pd.date_range("2020-01-01", periods=bars, freq=bar, tz="UTC"),
        bar=bar,
        open=open_,
        high=np.maximum(open_, close) * np.exp(rng.exponential(volatility / 3, shape)),
        low=np.minimum(open_, close) * np.exp(-rng.exponential(volatility / 3, shape)),
        close=close,
        volume=rng.lognormal(np.log(DAY_DOLLARS * (bar / pd.Timedelta(days=1))), 0.5, shape)
        / close,
        traded=np.ones(shape, dtype=bool),
    )
