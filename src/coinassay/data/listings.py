"""When each coin is there to be traded. Every array is (bars, coins), and looks only backward."""

import numpy as np

from coinassay.data.candles import Candles

# A price that jumps this many times higher or lower belongs to another coin.
OPEN_BREAK = 1.8  # from a close to the next open
HALT_BREAK = 3.0  # across a halt, to the first close after it
IMPOSSIBLE_RISE = 50.0  # within one bar; a fall of any size can be real


def previous(values: np.ndarray, first: float | bool) -> np.ndarray:
    """Each row's predecessor, with `first` before the first."""
    return np.concatenate([np.full_like(values[:1], first), values[:-1]])


def trades(candles: Candles) -> np.ndarray:
    """The bars with volume or movement. Exchanges write the others, but nobody traded on them."""
    moved = (candles.high > candles.low) | (
        abs(candles.close - previous(candles.close, np.nan)) > 0
    )
    return candles.traded & ((candles.volume > 0) | moved)


def first_bars(candles: Candles) -> np.ndarray:
    """The first bar of each life of a coin: its listing, and each break in its price.

    A redenomination or a reused ticker shows as a jump across a halt, or between two bars.
    """
    trading = trades(candles)
    seen = np.logical_or.accumulate(trading)
    before = previous(candles.close, np.nan)
    gap, move = candles.open / before, candles.close / before
    # An open may only repeat the last close, and a bar of one price may be a close alone.
    breaks = (np.maximum(gap, 1 / gap) > OPEN_BREAK) & (candles.high > candles.low)
    breaks |= (np.maximum(move, 1 / move) > HALT_BREAK) & ~previous(trading, False)
    breaks |= move > IMPOSSIBLE_RISE
    return trading & (breaks | ~previous(seen, False))


def bars_since(events: np.ndarray) -> np.ndarray:
    """0 on an event, then 1, 2 and so on; −1 before the first."""
    rows = np.arange(len(events), dtype=np.int32)[:, None]
    latest = np.maximum.accumulate(np.where(events, rows, -1))
    return np.where(latest < 0, -1, rows - latest)


def alive(candles: Candles, silence_bars: int) -> np.ndarray:
    """Whether, at a bar's close, the coin has traded within the last `silence_bars`."""
    silence = bars_since(trades(candles))
    return (silence >= 0) & (silence < silence_bars)
