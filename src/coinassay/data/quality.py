"""The health of each coin's candles."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from coinassay.data.candles import Candles
from coinassay.data.naming import time_name

FLAT_BARS = 12
OUTLIER_MOVE = 0.2  # a log return
OUTLIER_MULTIPLE = 20


@dataclass(frozen=True)
class CoinHealth:
    """What a coin's candles lack, and what in them looks wrong."""

    symbol: str
    first: pd.Timestamp | None  # the open of its first bar
    last: pd.Timestamp | None
    bars: int
    coverage: float  # its share of the bars on the common grid
    late_bars: int  # on the grid before its first bar
    ended_early_bars: int  # on the grid after its last
    gaps: int
    missing_bars: int  # inside the gaps
    longest_gap_bars: int
    longest_gap_start: pd.Timestamp | None
    longest_flat_bars: int  # in a row, with every price at the previous close
    outliers: int  # bars that reach far from the previous close, see `health`
    worst_outlier: pd.Timestamp | None

    @property
    def notes(self) -> list[str]:
        """A sentence on each fault, with what a run does about it."""
        if not self.bars:
            return [f"{self.symbol} has no bars in this period and cannot be traded."]
        sentences = [
            self.late_bars
            and f"starts {self.late_bars:,} bars late, at {time_name(self.first)}, and cannot be "
            "traded before that",
            self.gaps
            and f"misses {_count(self.missing_bars, 'bar')} in {_count(self.gaps, 'gap')} (the "
            f"longest, of {self.longest_gap_bars:,}, from {time_name(self.longest_gap_start)}), "
            "where it cannot be traded and is valued at its last close",
            self.ended_early_bars
            and f"ends {self.ended_early_bars:,} bars early, at {time_name(self.last)}, after "
            "which it cannot be traded and is valued at its last close",
            self.longest_flat_bars >= FLAT_BARS
            and f"does not move for {self.longest_flat_bars:,} bars in a row, which may be an "
            "outage that its source filled in",
            self.outliers
            and f"has {_count(self.outliers, 'outlier')} (the largest at "
            f"{time_name(self.worst_outlier)}), kept as given",
        ]
        return [f"{self.symbol} {sentence}." for sentence in sentences if sentence]


def health(candles: Candles) -> list[CoinHealth]:
    """Each coin's coverage, gaps, flat runs and outliers.

    An outlier is a bar whose high or low is further from the previous close than a log return of
    0.2, and than 20 times the median of that distance.
    """
    return [_coin_health(candles, coin) for coin in range(len(candles.symbols))]


def health_frame(candles: Candles) -> pd.DataFrame:
    """`health` as a table of text, one row a coin."""
    return pd.DataFrame(
        {
            "Coin": coin.symbol,
            "First bar": time_name(coin.first),
            "Last bar": time_name(coin.last),
            "Coverage": f"{np.floor(coin.coverage * 1e4) / 1e4:.2%}",  # 100% only if whole
            "Gaps": f"{coin.gaps:,}",
            "Flat run": f"{coin.longest_flat_bars:,}",
            "Outliers": f"{coin.outliers:,}",
        }
        for coin in health(candles)
    )


def _coin_health(candles: Candles, coin: int) -> CoinHealth:
    rows = np.flatnonzero(candles.traded[:, coin])
    times = candles.times[rows]
    gaps = np.diff(rows) - 1
    previous = np.log(candles.close[rows[:-1], coin])
    high, low = np.log(candles.high[rows[1:], coin]), np.log(candles.low[rows[1:], coin])
    reach = np.maximum(high - previous, previous - low)
    moved = np.flatnonzero(np.r_[True, reach > 0, True])
    usual = np.median(reach[reach > 0]) if reach.any() else 0
    outliers = np.count_nonzero(reach > max(OUTLIER_MOVE, OUTLIER_MULTIPLE * usual))
    return CoinHealth(
        symbol=candles.symbols[coin],
        first=times[0] if len(rows) else None,
        last=times[-1] if len(rows) else None,
        bars=len(rows),
        coverage=len(rows) / len(candles),
        late_bars=int(rows[0]) if len(rows) else len(candles),
        ended_early_bars=int(len(candles) - 1 - rows[-1]) if len(rows) else 0,
        gaps=int(np.count_nonzero(gaps)),
        missing_bars=int(gaps.sum()),
        longest_gap_bars=int(gaps.max(initial=0)),
        longest_gap_start=times[gaps.argmax()] + candles.bar if gaps.any() else None,
        longest_flat_bars=int(np.diff(moved).max() - 1),
        outliers=int(outliers),
        worst_outlier=times[reach.argmax() + 1] if outliers else None,
    )


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
