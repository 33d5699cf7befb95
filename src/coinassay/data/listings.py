"""When each coin is there to be traded. Every array is (bars, coins), and looks only backward."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

# A price that jumps this many times higher or lower belongs to another coin.
OPEN_BREAK = 1.8  # from a close to the next open
HALT_BREAK = 3.0  # across a halt, to the first close after it
IMPOSSIBLE_RISE = 50.0  # within one bar; a fall of any size can be real
BLOCK_CELLS = 50_000  # so that the temporary arrays stay in the cache
LOOKED_BACK = 2  # bars: a break rests on whether the last bar traded, and that on the one before


@dataclass(frozen=True, eq=False)
class Listings:
    """`Candles.listings`, which is worked out once."""

    trades: np.ndarray
    """The bars with volume or movement. Exchanges write the others, but nobody traded on them."""
    first_bars: np.ndarray
    """The first bar of each life of a coin: its listing, and each break in its price."""

    @classmethod
    def of(cls, columns: Mapping[str, np.ndarray], traded: np.ndarray) -> "Listings":
        trades, breaks = np.empty((2, *traded.shape), dtype=bool)
        length = max(1, BLOCK_CELLS // max(traded.shape[1], 1))
        for start in range(0, len(traded), length):
            first = max(start - LOOKED_BACK, 0)
            rows, own = slice(first, start + length), slice(start, start + length)
            block = {name: table[rows] for name, table in columns.items()}
            found = _trades_and_breaks(block, traded[rows])
            trades[own], breaks[own] = (each[start - first :] for each in found)
        listed_before = previous(np.logical_or.accumulate(trades), False)
        return cls(trades, trades & (breaks | ~listed_before))

    def until(self, stop: int, coins: np.ndarray) -> "Listings":
        """Those of these coins' bars before row `stop`."""
        return Listings(*(each[:stop].take(coins, 1) for each in (self.trades, self.first_bars)))

    def alive(self, silence_bars: int) -> np.ndarray:
        """Whether, at a bar's close, the coin has traded within the last `silence_bars`."""
        return (self._silent_bars >= 0) & (self._silent_bars < silence_bars)

    @cached_property
    def _silent_bars(self) -> np.ndarray:
        return bars_since(self.trades)


def _trades_and_breaks(
    columns: Mapping[str, np.ndarray], traded: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    close = columns["close"]
    last_close = previous(close, np.nan)
    has_range = columns["high"] > columns["low"]
    moved = has_range | (abs(close - last_close) > 0)
    trades = traded & ((columns["volume"] > 0) | moved)

    # A redenomination or a reused ticker shows as a jump across a halt, or between two bars.
    # An open may only repeat the last close, and a bar of one price may be a close alone.
    gap, move = columns["open"] / last_close, close / last_close
    breaks = (np.maximum(gap, 1 / gap) > OPEN_BREAK) & has_range
    breaks |= (np.maximum(move, 1 / move) > HALT_BREAK) & ~previous(trades, False)
    breaks |= move > IMPOSSIBLE_RISE
    return trades, breaks


def previous(values: np.ndarray, first: float | bool) -> np.ndarray:
    """Each row's predecessor, with `first` before the first."""
    return np.concatenate([np.full_like(values[:1], first), values[:-1]])


def bars_since(events: np.ndarray) -> np.ndarray:
    """0 on an event, then 1, 2 and so on; −1 before the first."""
    rows = np.arange(len(events), dtype=np.int32)[:, None]
    latest = np.maximum.accumulate(np.where(events, rows, -1))
    return np.where(latest < 0, -1, rows - latest)
