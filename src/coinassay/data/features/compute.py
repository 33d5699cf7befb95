"""Every candidate feature of every coin, computed once per run."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from coinassay.data.candles import COLUMNS, Candles
from coinassay.data.features.builtin import COIN_UNITS
from coinassay.data.features.checks import check_causal, follows_price_level
from coinassay.data.features.scaler import correlations, sample_rows
from coinassay.data.features.settings import FeatureSettings

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Features:
    """Unscaled features. Row t is known at the close of bar t, and NaN if it is not yet known."""

    names: tuple[str, ...]
    values: np.ndarray  # (bars, coins, features), float32
    lookback_bars: int
    has_price_levels: bool

    def correlations(self, ranges: Sequence[range]) -> pd.DataFrame:
        """The correlations that the filter sees on these rows."""
        sample = self.values[sample_rows(ranges, coins=self.values.shape[1])]
        return pd.DataFrame(correlations(sample), index=self.names, columns=self.names)


def compute_features(candles: Candles, settings: FeatureSettings) -> Features:
    """Compute the features, refusing any of the user's own that could not be computed live."""
    indicators = settings.indicators()
    values = np.full((*candles.close.shape, len(settings.columns)), np.nan, dtype=np.float32)
    levels = any(name in COIN_UNITS and name != "volume" for name in settings.builtin)
    for coin in np.flatnonzero(np.isfinite(candles.close[-1])):
        listed = int(np.isfinite(candles.close[:, coin]).argmax())
        prices = {name: getattr(candles, name)[listed:, coin] for name in COLUMNS}
        bars = pd.DataFrame(prices, index=candles.times[listed:])
        for column, indicator in enumerate(indicators):
            warmup = indicator.warmup_bars
            if len(bars) <= warmup:
                continue
            series = indicator(bars)
            with np.errstate(over="ignore"):  # too large for float32: unknown, like an infinity
                values[listed + warmup :, coin, column] = series[warmup:]
            if indicator.name in settings.custom:
                check_causal(indicator, bars, series)
                levels = levels or follows_price_level(indicator, bars, series)
    for column, feature in enumerate(settings.files, start=len(indicators)):
        values[:, :, column] = feature.values(candles)[:, None]
        levels = levels or not feature.stationary
    values[np.isinf(values)] = np.nan
    for name in settings.custom:
        if np.isnan(values[:, :, settings.columns.index(name)]).all():
            logger.warning("The feature %r has no value on any of these bars.", name)
    lookback = max((indicator.lookback_bars for indicator in indicators), default=0)
    return Features(settings.columns, values, lookback, levels)
