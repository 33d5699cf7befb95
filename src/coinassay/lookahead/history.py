"""How many earlier bars a value needs, so that live trading gives what the backtest gave."""

import numpy as np

from coinassay.data.listings import previous
from coinassay.errors import InputError
from coinassay.lookahead.trace import Trace

SHORTEST_SETTLING = 32  # bars
MARGIN = 2  # times the longest settling that was seen
LONGEST_SHARE = 1 / 8  # of the bars; a rule that settles more slowly is given all of them
ENTRIES = 3
TIES = 2e-4  # the share of weights that rounding may flip, as when a price equals its own mean


def measure_history(trace: Trace) -> int | None:
    """How many earlier bars a weight needs, with a margin. None if no number is enough.

    The rule is started late, and its weights must settle to those from the whole history.
    """
    bars, settling = len(trace), SHORTEST_SETTLING
    longest = LONGEST_SHARE * bars
    if settling > longest:
        return None
    sides = np.sign(trace.values)
    turns = sides != previous(sides, 0.0)
    # The starts are odd, so that a rule that counts bars from its first is not started in step.
    for start in (bars // 2 | 1, _in_longest_position(sides, turns) | 1):
        wrong = _wrong_when_started(trace, start, bars)
        while wrong is not None and not _settles(wrong, settling):
            settling *= 2
            if settling > longest:
                return None
    # A rule that is warming up stays out of the market, so only a missed entry shows that it is.
    entries = np.flatnonzero((turns & (sides != 0)).any(axis=1))
    entries = entries[entries > longest] if (entries > longest).any() else np.array([bars // 2])
    for entry in np.unique(np.quantile(entries, np.linspace(0, 1, ENTRIES), method="nearest")):
        while not _settles_before(trace, int(entry), settling):
            settling *= 2
            if settling > longest:
                return None
    return MARGIN * settling


def _in_longest_position(sides: np.ndarray, turns: np.ndarray) -> int:
    """The row after it was opened. A rule that holds on until a signal remembers this longest."""
    bars = len(sides)
    stops = turns.T.copy()
    stops[:, 0] = True  # so that no position runs on into the next coin's
    cells = np.flatnonzero(stops)
    coins, rows = np.divmod(cells, bars)
    ages = np.where(sides[rows, coins] != 0, np.diff(cells, append=stops.size) - 1, 0)
    return int(rows[ages == ages.max()].min()) + 1


def _settles_before(trace: Trace, row: int, settling: int) -> bool:
    """Whether the weights are right from `row` on, given as few bars as live trading would give."""
    start = min(row - settling - 1, len(trace) - MARGIN * settling - 1) | 1
    wrong = _wrong_when_started(trace, start, start + MARGIN * settling)
    return wrong is not None and _settles(wrong, settling)


def _wrong_when_started(trace: Trace, start: int, stop: int) -> np.ndarray | None:
    """Which weights are wrong if it is given these bars alone. None if it fails on them."""
    late = trace.attempt(trace.bars(start, stop))
    return None if late is None else trace.differ(late, trace.values[start : start + len(late)])


def _settles(wrong: np.ndarray, settling: int) -> bool:
    later, soon = wrong[settling:], wrong[settling : 4 * settling]
    return all(np.count_nonzero(each) <= TIES * each.size for each in (soon, later))


def check_window(trace: Trace, samples: int) -> None:
    """Refuse a feature whose value needs more than a warm-up's worth of earlier bars."""
    lookback, volume = trace.warmup, trace.frames["volume"].to_numpy()
    for row in np.unique(np.linspace(len(trace) - 1, lookback, samples, endpoint=False, dtype=int)):
        live = trace.function(trace.bars(row - lookback, row + 1))[-1]
        # In an outage prices are flat, and rounding decides what 0 / 0 gives.
        telling = (volume[row] > 0) | ~(volume > 0).any(axis=0)
        if (trace.differ(live, trace.values[row]) & telling).any():
            raise InputError(
                f"{trace.name} depends on bars more than {lookback:,} before {trace.time(row)}, so "
                "a live value would differ from the backtest's. Use a window instead of a running "
                "total (`obv_N` for OBV), or raise a Python feature's `lookback_bars`."
            )
