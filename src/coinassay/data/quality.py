"""The health of each coin's candles, and what a run does about each fault."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from coinassay.data.candles import Candles, Coin
from coinassay.data.naming import count_of, some_of, time_name

FLAT_BARS = 12
OUTLIER_MOVE = 0.2  # a log return
OUTLIER_MULTIPLE = 20
SURVIVAL_SPAN = pd.Timedelta(days=365)  # in less time, it is no surprise that no coin ends

_END = "a position is cashed out at a loss once the silence is long enough"
_NO_VOLUME = "so a run needs market.assumed_volume to estimate the impact of its orders"


@dataclass(frozen=True)
class CoinHealth:
    """What a coin's candles lack, and what in them looks wrong."""

    symbol: str
    first: pd.Timestamp | None  # the open of its first bar
    last: pd.Timestamp | None  # of its last bar with a trade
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
    breaks: tuple[pd.Timestamp, ...]  # where it resumes as a new coin
    has_volume: bool

    @property
    def notes(self) -> list[str]:
        """A sentence on each fault, with what a run does about it."""
        if not self.bars:
            return [f"{self.symbol} has no bars in this period and cannot be traded."]
        return [f"{self.symbol} {fault}." for fault in self._faults()]

    def _faults(self) -> Iterator[str]:
        for time in self.breaks:
            yield f"resumes at a very different price at {time_name(time)}, as a new coin"
        if self.late_bars:
            yield (
                f"starts {count_of(self.late_bars, 'bar')} late, at {time_name(self.first)}, and "
                "cannot be traded until that bar has closed"
            )
        if self.gaps:
            yield (
                f"misses {count_of(self.missing_bars, 'bar')} in {count_of(self.gaps, 'gap')} (the "
                f"longest, of {self.longest_gap_bars:,}, from "
                f"{time_name(self.longest_gap_start)}), where it cannot be traded"
            )
        if self.ended_early_bars:
            early = count_of(self.ended_early_bars, "bar")
            yield f"ends {early} early, at {time_name(self.last)}; {_END}"
        if not self.has_volume:
            yield f"has no volume, {_NO_VOLUME}"
        if self.longest_flat_bars >= FLAT_BARS:
            yield (
                f"does not move for {self.longest_flat_bars:,} bars in a row; those without "
                "volume cannot be traded"
            )
        if self.outliers:
            yield (
                f"has {count_of(self.outliers, 'outlier')} (the largest at "
                f"{time_name(self.worst_outlier)}), kept as given"
            )


def health(candles: Candles) -> list[CoinHealth]:
    """Each coin's coverage, gaps, breaks, flat runs and outliers.

    An outlier is a bar whose high or low is further from the previous close than a log return of
    0.2, and than 20 times the median of that distance.
    """
    return [_coin_health(coin, candles.times) for coin in candles.each_coin()]


def notes(candles: Candles, coins: Sequence[CoinHealth] = ()) -> list[str]:
    """A sentence on each kind of fault, the gravest first, however many coins have it.

    `coins` is their `health`, if that is known already.
    """
    coins = coins or health(candles)
    listed = [coin for coin in coins if coin.bars]
    sentences = [
        _about(
            listed,
            lambda coin: len(coin.breaks),
            "Trading resumes at a very different price in {}; from then on it is a new coin. A "
            "position loses the jump, so if the coin was only redenominated, store its two lives "
            "under two names.",
            lambda coin: ", ".join(map(time_name, coin.breaks)),
        ),
        _about(
            listed,
            lambda coin: coin.ended_early_bars,
            f"Trading ends early in {{}}; {_END}.",
            lambda coin: time_name(coin.last),
        ),
        _survivors(listed, candles),
        _about(listed, lambda c: not c.has_volume, f"There is no volume for {{}}, {_NO_VOLUME}."),
        _about(coins, lambda c: not c.bars, "There are no bars of {} in this period."),
        _about(
            listed,
            lambda coin: coin.missing_bars,
            "Bars are missing, and cannot be traded, in {}.",
            lambda coin: f"{coin.missing_bars:,}",
        ),
        _about(
            listed,
            lambda coin: coin.longest_flat_bars if coin.longest_flat_bars >= FLAT_BARS else 0,
            "The price stands still in {}; a still bar without volume cannot be traded.",
            lambda coin: count_of(coin.longest_flat_bars, "bar"),
        ),
        _about(
            listed,
            lambda coin: coin.outliers,
            "Outliers are kept as given in {}.",
            lambda coin: time_name(coin.worst_outlier),
        ),
        _about(
            listed,
            lambda coin: coin.late_bars,
            "Trading starts late in {}; no order fills on a coin's first bar.",
            lambda coin: time_name(coin.first),
        ),
    ]
    return list(filter(None, sentences))


def health_frame(candles: Candles, coins: Sequence[CoinHealth] = ()) -> pd.DataFrame:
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
        for coin in coins or health(candles)
    )


def _about(
    coins: Sequence[CoinHealth],
    severity: Callable[[CoinHealth], int],
    sentence: str,
    detail: Callable[[CoinHealth], str] | None = None,
) -> str:
    """The sentence with the worst coins filled in; empty if none has the fault."""
    worst = sorted(filter(severity, coins), key=severity, reverse=True)
    names = [f"{coin.symbol} ({detail(coin)})" if detail else coin.symbol for coin in worst]
    return sentence.format(some_of(names)) if names else ""


def _survivors(coins: Sequence[CoinHealth], candles: Candles) -> str:
    # A file that was saved a few days before the others is no delisting.
    ended = any(c.breaks or c.ended_early_bars * candles.bar > SURVIVAL_SPAN / 12 for c in coins)
    if ended or len(coins) < 2 or len(candles) * candles.bar < SURVIVAL_SPAN:
        return ""
    return (
        "No coin is ever delisted, so these may be survivors, chosen with hindsight. That "
        "flatters buying, above all after a fall; add the coins that died."
    )


def _coin_health(coin: Coin, times: pd.DatetimeIndex) -> CoinHealth:
    # Exchanges go on writing flat bars without volume for a pair that has ended.
    stop = len(times) - int(coin.trades[::-1].argmax())
    rows = np.flatnonzero(coin.traded[:stop])
    gaps = np.diff(rows) - 1
    previous = np.log(coin.close[rows[:-1]])
    high, low = np.log(coin.high[rows[1:]]), np.log(coin.low[rows[1:]])
    reach = np.maximum(high - previous, previous - low)
    moved = np.flatnonzero(np.r_[True, reach > 0, True])
    reach[coin.first_bars[rows[1:]]] = 0
    usual = np.median(reach[reach > 0]) if reach.any() else 0
    outliers = np.count_nonzero(reach > max(OUTLIER_MOVE, OUTLIER_MULTIPLE * usual))
    return CoinHealth(
        symbol=coin.symbol,
        first=times[rows[0]] if len(rows) else None,
        last=times[rows[-1]] if len(rows) else None,
        bars=len(rows),
        coverage=len(rows) / len(times),
        late_bars=int(rows[0]) if len(rows) else len(times),
        ended_early_bars=int(len(times) - 1 - rows[-1]) if len(rows) else 0,
        gaps=int(np.count_nonzero(gaps)),
        missing_bars=int(gaps.sum()),
        longest_gap_bars=int(gaps.max(initial=0)),
        longest_gap_start=times[rows[gaps.argmax()] + 1] if gaps.any() else None,
        longest_flat_bars=int(np.diff(moved).max() - 1),
        outliers=int(outliers),
        worst_outlier=times[rows[reach.argmax() + 1]] if outliers else None,
        breaks=tuple(times[row] for row in np.flatnonzero(coin.first_bars)[1:]),
        has_volume=bool((coin.volume > 0).any()),
    )
