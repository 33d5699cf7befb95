"""Choosing and scaling the agent's inputs, from training rows alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numba import njit

from coinassay.data.features.builtin import COIN_UNITS
from coinassay.data.features.settings import FeatureSettings
from coinassay.errors import InputError

SAMPLE_CELLS = 250_000  # bars × coins; beyond this, more rows no longer change the estimates
LEADER_T = 4.0  # a coin leads another only with a t-statistic above this


@dataclass(frozen=True, eq=False)
class Scaler:
    """Input k of coin c is `(features[row, sources[c, k], columns[k]] − centre) / spread`."""

    names: tuple[str, ...]
    columns: np.ndarray  # (inputs,)
    sources: np.ndarray  # (coins, inputs): the coin itself, or its leader
    centre: np.ndarray  # (coins, inputs)
    spread: np.ndarray  # (coins, inputs); 0 turns the input off
    prices: np.ndarray  # (coins,): mean close, the unit of the paper's state

    def __post_init__(self) -> None:
        # Compiled code indexes with these unchecked, and they may come from a file.
        coins, inputs = shape = len(self.prices), len(self.names)
        shapes = {self.sources.shape, self.centre.shape, self.spread.shape}
        if (
            (shapes, self.columns.shape) != ({shape}, (inputs,))
            or np.any((self.sources < 0) | (self.sources >= coins))
            or np.any(self.columns < 0)
        ):
            raise InputError(f"The scaler's arrays do not fit {coins} coins and {inputs} inputs.")

    @classmethod
    def blind(cls, coins: int) -> "Scaler":
        """No inputs, for a policy that looks only at its portfolio."""
        empty = np.zeros((coins, 0))
        return cls((), np.zeros(0, np.int64), empty.astype(np.int64), empty, empty, np.ones(coins))

    @classmethod
    def fit(
        cls,
        features: np.ndarray,
        close: np.ndarray,
        ranges: Sequence[range],
        settings: FeatureSettings,
    ) -> "Scaler":
        """Apply the correlation filter, find leaders and measure scales, on the rows in `ranges`.

        `features` is (bars, coins, features); `close` is (bars, coins), and 0 before a listing.
        """
        coins = close.shape[1]
        rows = sample_rows(ranges, coins)
        sample = features[rows]
        index = settings.columns.index
        candidates = [index(name) for name in settings.names + settings.custom]
        own = _uncorrelated(correlations(sample), candidates, settings.max_correlation)
        borrowed = [index(name) for name in settings.leader]
        leaders = np.arange(coins)
        if borrowed:
            leaders = _leaders(sample[:, :, borrowed], log_returns(close, rows + 1))
        led = leaders != np.arange(coins)
        borrowed = borrowed if led.any() else []

        # A ratio has one scale for all coins, so that a shared network can weigh it against fees.
        by_coin = np.isin(settings.columns, COIN_UNITS + settings.custom)
        each = _moments(sample.reshape(len(rows), -1)).reshape(2, coins, -1)
        pooled = _moments(sample.reshape(len(rows) * coins, -1))[:, None]
        centre, spread = np.where(by_coin, each, pooled)
        columns = np.array(own + borrowed, dtype=np.int64)
        is_borrowed = np.arange(len(columns)) >= len(own)
        sources = np.where(is_borrowed, leaders[:, None], np.arange(coins)[:, None])
        return cls(
            names=tuple(settings.columns[column] for column in own)
            + tuple(f"leader_{settings.columns[column]}" for column in borrowed),
            columns=columns,
            sources=sources,
            centre=centre[sources, columns],
            spread=spread[sources, columns] * (led[:, None] | ~is_borrowed),
            prices=_moments(np.where(close[rows] > 0, close[rows], np.nan))[0],
        )


def sample_rows(ranges: Sequence[range], coins: int) -> np.ndarray:
    """Evenly spaced rows of `ranges`, each with the next row in its range too."""
    rows = np.concatenate([np.arange(part.start, part.stop - 1) for part in ranges])
    return rows[:: max(1, -(-len(rows) * coins // SAMPLE_CELLS))]


def log_returns(close: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Each coin's log return on each of `rows`; NaN until it has a previous close."""
    before = close[rows - 1]
    return np.log(close[rows] / np.where(before > 0, before, np.nan))


def correlations(sample: np.ndarray) -> np.ndarray:
    """Correlations between the features of (rows, coins, features), within each coin."""
    scores = _standardise(sample).reshape(-1, sample.shape[2])
    products = scores.T @ scores
    norms = np.sqrt(np.diag(products))
    return products / np.maximum(np.outer(norms, norms), 1e-300)


@njit(cache=True)
def _moments(table: np.ndarray) -> np.ndarray:
    """The mean and standard deviation of each column's known values; 0 where there are none."""
    count, mean, squares = np.zeros((3, table.shape[1]))
    for row in table:
        for column, value in enumerate(row):
            if not np.isnan(value):
                count[column] += 1
                step = value - mean[column]
                mean[column] += step / count[column]
                squares[column] += step * (value - mean[column])
    return np.stack((mean, np.sqrt(squares / np.maximum(count, 1))))


def _standardise(sample: np.ndarray) -> np.ndarray:
    """Scores along the first axis, with 0 for what is unknown or constant."""
    table = sample.reshape(len(sample), -1)
    mean, deviation = _moments(table)
    scores = table - mean
    scores /= np.where(deviation > 0, deviation, np.inf)
    scores[np.isnan(scores)] = 0
    return scores.reshape(sample.shape)


def _uncorrelated(matrix: np.ndarray, candidates: list[int], limit: float) -> list[int]:
    kept: list[int] = []
    for candidate in candidates:
        if np.all(np.abs(matrix[candidate, kept]) <= limit + 1e-12):
            kept.append(candidate)
    return kept


def _leaders(signals: np.ndarray, next_returns: np.ndarray) -> np.ndarray:
    """For each coin, the other whose signals best predict what its own do not; else itself."""
    signals, next_returns = _standardise(signals), _standardise(next_returns)
    rows, coins, count = signals.shape
    for coin in range(coins):
        own = signals[:, coin]
        slopes = np.linalg.lstsq(own.T @ own, own.T @ next_returns[:, coin])[0]
        next_returns[:, coin] -= own @ slopes
    flat = signals.reshape(rows, -1)
    # White's standard errors: in a crash every signal and return is large at once.
    errors = np.sqrt(np.square(next_returns).T @ np.square(flat))
    t = (next_returns.T @ flat / np.maximum(errors, 1e-12)).reshape(coins, coins, count).max(2)
    np.fill_diagonal(t, LEADER_T)
    return t.argmax(axis=1)
