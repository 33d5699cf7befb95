"""Every candidate feature of every coin, computed once per run."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from coinassay.data.candles import Candles
from coinassay.errors import InputError
from coinassay.features.builtin import COIN_UNITS, is_calendar, needed_column, split_comparison
from coinassay.features.custom import PythonFeature
from coinassay.features.indicator import Indicator
from coinassay.features.selection import correlations, sample_rows
from coinassay.features.settings import FeatureSettings
from coinassay.lookahead.future import check_far_future, check_near_future, check_quickly
from coinassay.lookahead.hindsight import check_dates
from coinassay.lookahead.history import check_window
from coinassay.lookahead.isolation import isolated
from coinassay.lookahead.names import depends_on_names
from coinassay.lookahead.processes import check_other_process, in_other_process
from coinassay.lookahead.trace import Frames, Trace
from coinassay.threads import THREADS, in_threads

THOROUGH_COINS = 3  # those listed longest; the same function is checked quickly on the others
THOROUGH_WINDOWS = 12
LONG_SERIES = 20_000  # bars. On fewer, pandas' own Python takes the time, and threads only wait.

Life = tuple[int, slice]  # a coin and its rows

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Features:
    """Unscaled features. Row t is known at the close of bar t, and NaN if it is not yet known."""

    names: tuple[str, ...]
    values: np.ndarray  # (bars, coins, features), float32
    lookback_bars: int
    has_price_levels: bool

    @classmethod
    def none(cls, shape: tuple[int, ...]) -> "Features":
        return cls((), np.empty((*shape, 0), np.float32), 0, False)

    def correlations(self, ranges: Sequence[range]) -> pd.DataFrame:
        """The correlations that the filter sees on these rows."""
        sample = self.values[sample_rows(ranges, coins=self.values.shape[1])]
        return pd.DataFrame(correlations(sample), index=self.names, columns=self.names)


def compute_features(
    candles: Candles,
    settings: FeatureSettings,
    member: np.ndarray | None = None,
    late_files: bool = False,
) -> Features:
    """Compute the features, refusing any of the user's own that could not be computed live.

    `member` (bars, coins) says which coins are compared on each bar: those that may be held
    after it. By default, those that traded on it. With `late_files`, each file's values arrive
    one of its periods later.
    """
    member = candles.listings.trades if member is None else member
    require_columns(candles, settings.names + settings.leader)
    indicators, builtins = settings.indicators(), len(settings.builtin)
    lives = _lives(candles)
    values = np.full((*candles.close.shape, len(settings.columns)), np.nan, dtype=np.float32)
    plain = (split_comparison(name)[1] for name in settings.builtin)
    levels = any(name in COIN_UNITS and name != "volume" for name in plain)

    tables = candles.columns | {"dollar_volume": candles.dollar_volume}
    waves = {each.name: each for each in indicators[:builtins] if is_calendar(each.name)}
    times = pd.DataFrame({"close": 0.0}, index=candles.times)
    shared = {name: _narrowed(wave(times)) for name, wave in waves.items()}  # by all the coins

    def fill_in(life: Life) -> None:
        coin, rows = life
        columns = {name: table[rows, coin] for name, table in tables.items()}
        bars = pd.DataFrame(columns, index=candles.times[rows])
        # `rsi` and `rank_rsi` have one indicator.
        computed = {name: wave[rows] for name, wave in shared.items()}
        own = np.full((builtins, len(bars)), np.nan, dtype=np.float32)
        for column, indicator in enumerate(indicators[:builtins]):
            first = 0 if indicator.partial else indicator.warmup_bars
            # A candidate that was not chosen is no reason to refuse candles without its column.
            if len(bars) > first and needed_column(indicator.name) in (None, *tables):
                if indicator.name not in computed:
                    computed[indicator.name] = _narrowed(indicator(bars)[first:])
                own[column, first:] = computed[indicator.name]
        values[rows, coin, :builtins] = own.T

    in_threads(fill_in, lives, THREADS if len(candles) >= LONG_SERIES else 1)
    for column, name in enumerate(settings.builtin):
        if comparison := split_comparison(name)[0]:
            values[:, :, column] = _compared(comparison, values[:, :, column], member)
    for column, indicator in enumerate(indicators[builtins:], start=builtins):
        found, follows_prices = _checked(indicator, candles, member, lives)
        values[:, :, column] = _narrowed(found)
        levels = levels or follows_prices
    for column, feature in enumerate(settings.files, start=len(indicators)):
        values[:, :, column] = feature.values(candles, late_files)
        levels = levels or not feature.stationary
    for name in settings.custom:
        if np.isnan(values[:, :, settings.columns.index(name)]).all():
            logger.warning("The feature %r has no value on any of these bars.", name)
    lookback = max((indicator.lookback_bars for indicator in indicators), default=0)
    return Features(settings.columns, values, lookback, levels)


def require_columns(candles: Candles, names: Iterable[str]) -> None:
    """Refuse candles that lack a column which one of these built-in features reads."""
    for name in names:
        column = needed_column(name)
        if column == "funding" and candles.funding is None:
            raise InputError(
                "A funding feature needs funding rates. Set data.funding, or remove the feature."
            )
        if column and column not in candles.columns:
            raise InputError(
                f"The feature {name} needs candles with the column {column}, and these have none. "
                "Give candles that have it, or make a run whose features.names and "
                "features.candidates leave that feature out."
            )


def check_feature_inputs(feature: PythonFeature, candles: Candles) -> None:
    """Refuse a feature whose values rest on anything but the candles that it is given."""
    indicator, lives = feature.indicator(), _lives(candles)
    if not lives or lives[0][1].stop - lives[0][1].start <= indicator.warmup_bars:
        return
    assert feature.code
    altered = feature.model_copy(update={"code": in_other_process(feature.code)})
    if feature.panel:
        frames = _panel(candles, candles.listings.trades)
    else:
        frames = _frames_of_coin(candles, *lives[0])
    with isolated(f"The feature {feature.name!r}", closely=True):
        trace = indicator.trace(frames)
        check_other_process(trace, lambda frames: altered.indicator().on_frames(frames))
    check_dates(trace)


def feature_names_coins(feature: PythonFeature, candles: Candles, member: np.ndarray) -> bool:
    """Whether it would have other values under other names. Only a panel shows the names."""
    return feature.panel and depends_on_names(feature.indicator().trace(_panel(candles, member)))


def _checked(
    indicator: Indicator, candles: Candles, member: np.ndarray, lives: list[Life]
) -> tuple[np.ndarray, bool]:
    """A user's feature as (bars, coins), and whether it follows the price level."""
    values, warmup = np.full(candles.close.shape, np.nan), indicator.warmup_bars
    lives = [(coin, rows) for coin, rows in lives if rows.stop - rows.start > warmup]
    if lives and indicator.panel:
        trace = indicator.trace(_panel(candles, member))
        _check(trace, thorough=True)
        for coin, rows in lives:
            values[rows, coin][warmup:] = trace.values[rows, coin][warmup:]
        return values, _follows_price_level(trace)
    levels = False
    for number, (coin, rows) in enumerate(lives):
        trace = indicator.trace(_frames_of_coin(candles, coin, rows))
        _check(trace, thorough=number < THOROUGH_COINS)
        values[rows, coin][warmup:] = trace.values[warmup:, 0]
        levels = levels or _follows_price_level(trace)
    return values, levels


def _check(trace: Trace, thorough: bool) -> None:
    rows = range(trace.warmup, len(trace))
    if len(rows) < 2:
        return
    check_quickly(trace, rows)
    if thorough:
        check_far_future(trace, rows)
        check_near_future(trace, rows)
    check_window(trace, THOROUGH_WINDOWS if thorough else 1)


def _follows_price_level(trace: Trace) -> bool:
    """Whether the feature changes when every price is multiplied by the same number."""
    prices = {name: 4 * trace.frames[name] for name in ("open", "high", "low", "close")}
    return bool(trace.differ(trace.function(trace.frames | prices), trace.values).any())


def _narrowed(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):  # too large for float32: unknown, like an infinity
        values = values.astype(np.float32)
    return np.where(np.isinf(values), np.nan, values)


def _lives(candles: Candles) -> list[Life]:
    """Each coin's rows from its listing, and afresh from wherever it resumed as another coin.

    The longest come first.
    """
    lives = []
    for coin, starts in enumerate(candles.listings.first_bars.T):
        firsts = np.flatnonzero(starts)
        if np.isfinite(candles.close[0, coin]):  # a live window may begin in a halt
            firsts[:1] = 0
        lives += [(coin, slice(first, stop)) for first, stop in pairwise([*firsts, len(candles)])]
    return sorted(lives, key=lambda life: life[1].start - life[1].stop)


def _frames_of_coin(candles: Candles, coin: int, rows: slice) -> Frames:
    times, symbol = candles.times[rows], pd.Index([candles.symbols[coin]])
    return {
        name: pd.DataFrame(table[rows, coin], times, symbol)
        for name, table in candles.columns.items()
    }


def _panel(candles: Candles, member: np.ndarray) -> Frames:
    return {
        name: pd.DataFrame(table, candles.times, list(candles.symbols), copy=False)
        for name, table in (candles.columns | {"universe": member}).items()
    }


def _compared(comparison: str, values: np.ndarray, member: np.ndarray) -> np.ndarray:
    """Each member's value against those of the members on the same bar."""
    among = pd.DataFrame(np.where(member, values, np.nan), dtype=np.float64)
    if comparison == "rank":
        return (among.rank(axis=1).sub(0.5).div(among.count(axis=1), axis=0) - 0.5).to_numpy()
    mean = among.mean(axis=1).to_numpy()[:, None]
    return among.to_numpy() - mean if comparison == "excess" else np.where(member, mean, np.nan)
