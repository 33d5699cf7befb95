"""Where look-ahead would show, and candles whose future is different there."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from coinassay.lookahead.trace import Frames, Trace, true_cells

LONG_GLIMPSE = 24  # bars

# Turned upside down, a bar's high is its low.
_MIRRORED_PRICES = {"open": "open", "high": "low", "low": "high", "close": "close"}


class Probe(NamedTuple):
    """A value that must stay the same when the next few bars change."""

    row: int
    coin: int
    horizon: int  # how many bars change


class _Changes(NamedTuple):
    """Each value that differs from the one before it. Only there can news have been acted on."""

    row: np.ndarray
    coin: np.ndarray
    step: np.ndarray
    close: np.ndarray  # (bars, coins)

    @classmethod
    def of(cls, trace: Trace, rows: range) -> Self:
        now = trace.values[rows.start : rows.stop]
        before = trace.values[rows.start - 1 : rows.stop - 1]
        row, coin = true_cells((now > before) | (now < before))
        steps = now[row, coin] - before[row, coin]
        return cls(rows.start + row, coin, steps, trace.frames["close"].to_numpy())

    def move(self, bars: int) -> np.ndarray:
        """A coin with no price then has listed or ended, which is the largest move of all."""
        now = self.close[self.row, self.coin]
        then = self.close[np.minimum(self.row + bars, len(self.close) - 1), self.coin]
        return np.nan_to_num((then - now) / (then + now), nan=-1.0)


def choose_probes(trace: Trace, rows: range, horizons: Sequence[int], count: int) -> list[Probe]:
    """Up to `count` probes within `rows`, the most telling first.

    A glimpse ahead that pays shows among the changes that were luckiest over one of the
    `horizons`. Any other is looked for beside unusual bars, and at random.
    """
    rows = _with_a_future(trace, rows)
    if not rows:
        return []
    changes = _Changes.of(trace, rows)
    row, coin, step, move = changes.row, changes.coin, changes.step, changes.move

    def largest(scores: np.ndarray, horizon: int) -> list[Probe]:
        chosen = _largest(scores, max(1, count * shortest // horizon))  # long ones take more room
        return [Probe(int(row[n]), int(coin[n]), horizon) for n in chosen]

    shortest = 2 * min(horizons)
    kinds = [largest(step * move(horizon), 2 * horizon) for horizon in horizons]
    kinds += [
        largest(np.abs(move(1)), shortest),
        largest(np.abs(move(-1)), shortest),
        # Not at even steps, which could keep in step with the hour of the day.
        largest(np.random.default_rng(0).random(len(row)), shortest),
        largest(np.abs(step), shortest)[: count // 8],
        _in_outages(trace, rows, shortest)[: count // 8],
    ]
    mixed = [probe for group in zip_longest(*kinds) for probe in group if probe]
    # With bars to spare, a gap keeps one probe from moving the next, which would cost a call.
    return _apart(mixed, count, gap=len(rows) // (4 * count))


def choose_cuts(trace: Trace, rows: range, count: int = 300) -> list[int]:
    """Up to `count` rows within `rows` after which to cut the bars off, the most telling first.

    They are the luckiest changes, the bars on which a coin lists, and some at random.
    """
    rows = _with_a_future(trace, rows)
    if not rows:
        return []
    changes = _Changes.of(trace, rows)
    listed = trace.frames["close"].iloc[: rows.stop].notna().cummax().sum(axis=1).to_numpy()
    listings = rows.start + np.flatnonzero(np.diff(listed[rows.start - 1 :]))
    generator = np.random.default_rng(0)
    kinds = [
        changes.row[_largest(changes.step * changes.move(1), count)],
        generator.choice(changes.row, count) if len(changes.row) else changes.row,
        changes.row[_largest(changes.step * changes.move(LONG_GLIMPSE), count)],
        generator.permutation(listings),
        generator.integers(rows.start, rows.stop, count),
    ]
    mixed = [int(row) for group in zip_longest(*kinds) for row in group if row is not None]
    return list(dict.fromkeys(mixed))[:count]


def _with_a_future(trace: Trace, rows: range) -> range:
    """Those that have a bar before them and a bar after."""
    return range(max(rows.start, 1), min(rows.stop, len(trace) - 1))


def _apart(probes: list[Probe], count: int, gap: int) -> list[Probe]:
    """The first that can share a call, since no two of them change the same bar."""
    longest: dict[tuple[int, int], int] = {}
    for row, coin, horizon in probes:
        longest[row, coin] = max(horizon, longest.get((row, coin), 0))
    kept: list[Probe] = []
    taken: set[int] = set()
    for (row, coin), horizon in longest.items():
        own = range(row, row + max(horizon, gap) + 1)
        if len(kept) < count and taken.isdisjoint(own):
            taken.update(own)
            kept.append(Probe(row, coin, horizon))
    return kept


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    top = np.argpartition(-values, count)[:count] if len(values) > count else np.arange(len(values))
    return top[np.argsort(-values[top], kind="stable")]


def _in_outages(trace: Trace, rows: range, horizon: int) -> list[Probe]:
    """The last bars of gaps in the trading, which are often filled from the bar after."""
    volume = trace.frames["volume"].to_numpy()[rows.start : rows.stop + 1]
    cells = true_cells((volume[:-1] == 0) & (volume[1:] > 0))
    return [Probe(rows.start + int(row), int(coin), horizon) for row, coin in np.transpose(cells)]


def with_other_futures(frames: Frames, probes: Sequence[Probe]) -> Frames:
    """The bars up to the end of the last probe, with those after each probe changed.

    There every price moves the other way from the probe's close, and all else stands still.
    """
    stop = min(max(probe.row + probe.horizon for probe in probes) + 1, len(frames["close"]))
    source = np.arange(stop)
    for probe in probes:
        source[probe.row + 1 : probe.row + 1 + probe.horizon] = probe.row
    changed = np.flatnonzero(source != np.arange(stop))
    pivot = frames["close"].to_numpy()[source[changed]]
    altered = {}
    for name, frame in frames.items():
        table = frame.to_numpy()[:stop].copy(order="F")
        table[changed] = table[source[changed]]
        if name in _MIRRORED_PRICES:
            mirrored = pivot**2 / frames[_MIRRORED_PRICES[name]].to_numpy()[changed]
            table[changed] = np.where(np.isnan(mirrored), table[changed], mirrored)
        altered[name] = pd.DataFrame(table, frame.index[:stop], frame.columns, copy=False)
    return altered
