"""Experiments on a rule: does it read the future, and how much of the past does it need?

A rule is causal if removing later bars changes none of its weights. Running it on every prefix
would take quadratic time, so it runs on a few long prefixes, which expose statistics of the whole
sample, and on many short windows that end where a glimpse ahead would show or would pay.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
import pandas as pd

from coinassay.errors import InputError

TOLERANCE = 1e-6  # of a weight; far above rounding, and far below any position
FIRST_WINDOW = 128
COMPARED_BARS = 32  # a window that gives this many last weights right was long enough
CALL_BARS = 1_500  # what a call costs in itself, in bars: pandas' overhead
TIES = 2e-4  # the share of weights that rounding may flip, as when a price equals its own mean


@dataclass(frozen=True)
class Effort:
    """How hard to look."""

    prefixes: tuple[float, ...]  # shares of the bars
    windows: int
    starts: int  # the most late starts with which to measure the history
    passes: int  # the windows stop once they have cost this many runs over all the bars


QUICK = Effort(prefixes=(0.002, 0.03, 0.25), windows=12, starts=8, passes=1)
THOROUGH = Effort(
    prefixes=(0.0005, 0.002, 0.01, 0.03, 0.1, 0.3, 0.6, 0.9), windows=300, starts=32, passes=40
)


@dataclass(frozen=True)
class Trace:
    """A rule's weights on all the bars, and the means to run it on fewer."""

    name: str
    run: Callable[[int, int], np.ndarray]  # the weights, given only the bars from start to stop
    weights: np.ndarray  # (bars, coins)
    close: np.ndarray  # (bars, coins); 0 before a listing
    times: pd.DatetimeIndex
    symbols: tuple[str, ...]

    def check(self, rows: range, effort: Effort) -> None:
        """Refuse the rule if it reads the future. The windows end within `rows`."""
        bars = len(self.weights)
        stops = sorted({max(1, int(share * bars)) for share in effort.prefixes})
        if not [self._check_prefix(stop) for stop in stops][-1]:
            self._check_longer_prefix(stops[-1])
        length, budget = FIRST_WINDOW, effort.passes * bars + effort.windows * CALL_BARS
        for row in self._telling_rows(rows, effort.windows):
            stop = row + 1
            while length < stop and not self._window_agrees(stop - length, stop):
                budget -= length + CALL_BARS
                length *= 4
            if length >= stop:
                self._check_prefix(stop)
            budget -= min(length, stop) + CALL_BARS
            if budget < 0:
                return

    def history(self, effort: Effort) -> int | None:
        """How many earlier bars a weight needs, with a margin. None if no number is enough.

        The rule is started late, on several bars, and its weights must come to agree with those
        from the whole history, and then go on agreeing.
        """
        bars, length = len(self.weights), FIRST_WINDOW
        # A rule that is warming up holds still, so only following a change shows anything.
        changes = 1 + np.flatnonzero(self.weights[1:] != self.weights[:-1]) // len(self.symbols)
        while length <= bars // 2:
            settled = length // 4
            firsts = changes - settled - 2
            firsts = firsts[(firsts >= bars // 8) & (firsts < bars - length)]
            firsts = firsts if len(firsts) else np.arange(bars // 8, bars - length)
            count = np.clip(effort.passes * bars // (length + CALL_BARS), 3, effort.starts)
            # Odd, so that a rule that counts bars from its first is not started in step.
            firsts = np.unique(firsts[np.linspace(0, len(firsts) - 1, count).astype(int)] | 1)
            if (
                all(self._settles(first, first + length, settled) for first in firsts.tolist())
                and self._settles(bars // 2 | 1, bars, settled)
                and self._attempt(bars - length // 2, bars) is not None
            ):
                return length // 2
            length *= 2
        return None

    def _settles(self, start: int, stop: int, settled: int) -> bool:
        late, expected = self._attempt(start, stop), self.weights[start + settled : stop]
        return late is not None and bool(_differ(late[settled:], expected).mean() <= TIES)

    def _attempt(self, start: int, stop: int) -> np.ndarray | None:
        """A rule may rightly fail on too few bars."""
        try:
            return self.run(start, stop)
        except InputError:
            return None

    def _window_agrees(self, start: int, stop: int) -> bool:
        weights = self._attempt(start, stop)
        expected = self.weights[stop - COMPARED_BARS : stop]
        return weights is not None and not _differ(weights[-COMPARED_BARS:], expected).any()

    def _check_longer_prefix(self, stop: int) -> None:
        last = len(self.weights) - 1
        while stop < last - 1:
            stop = (stop + last) // 2
            if self._check_prefix(stop):
                return
        try:
            self.run(0, last)
        except InputError as error:
            raise InputError(
                f"{self.name} cannot be checked for look-ahead, because it fails without the last "
                f"bar. Compute its weights from the candles that it is given. {error}"
            ) from error
        self._check_prefix(last)

    def _check_prefix(self, stop: int) -> bool:
        """False if the rule does not run on so few bars."""
        weights = self._attempt(0, stop)
        if weights is None:
            return False
        changed = np.argwhere(_differ(weights, self.weights[:stop]))
        if not len(changed):
            return True
        if _differ(weights, self.run(0, stop)).any():
            raise InputError(
                f"{self.name} gives different weights for the same candles. Seed its random "
                "numbers inside it, and keep nothing between calls."
            )
        row, coin = changed[0]
        raise InputError(
            f"{self.name} reads the future: its weight in {self.symbols[coin]} on the bar of "
            f"{self.times[row]:%Y-%m-%d %H:%M} is {self.weights[row, coin]:.6g}, but "
            f"{weights[row, coin]:.6g} without the bars after {self.times[stop - 1]:%Y-%m-%d %H:%M}"
            ". Use only the current and earlier bars: no negative shift, centred window, backward "
            "fill, or mean, rank or maximum of the whole series."
        )

    def _telling_rows(self, rows: range, count: int) -> list[int]:
        """Where look-ahead would show, the most telling first."""
        start, stop = max(rows.start, 1), min(rows.stop, len(self.weights) - 1)
        if start >= stop:
            return []
        # Only where a weight changes can the rule have acted on news.
        moved = self.weights[start:stop] != self.weights[start - 1 : stop - 1]
        row, coin = np.divmod(np.flatnonzero(moved), moved.shape[1])
        row += start
        trade = self.weights[row, coin] - self.weights[row - 1, coin]

        def luckiest(horizon: int) -> np.ndarray:
            now = self.close[row, coin]
            later = self.close[np.minimum(row + horizon, len(self.close) - 1), coin]
            return row[_largest(trade * (later - now) / np.maximum(later + now, 1e-300), count)]

        listings = start + np.flatnonzero(np.diff((self.close[start - 1 : stop] > 0).sum(axis=1)))
        # A fixed seed, and not even steps, which could keep in step with the hour of the day.
        generator = np.random.default_rng(0)
        kinds: tuple[np.ndarray, ...] = (
            luckiest(1),
            generator.choice(row, count) if len(row) else row,
            luckiest(24),
            generator.permutation(listings),
            generator.integers(start, stop, count),
        )
        mixed = (int(each) for group in zip_longest(*kinds) for each in group if each is not None)
        return list(dict.fromkeys(mixed))[:count]


def _differ(weights: np.ndarray, expected: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # infinite weights, in bars that are not traded
        return np.abs(weights - expected) > TOLERANCE


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    top = np.argpartition(-values, count)[:count] if len(values) > count else np.arange(len(values))
    return top[np.argsort(-values[top], kind="stable")]
