"""Experiments that show what a feature really depends on, whatever its author believes."""

import numpy as np
import pandas as pd

from coinassay.data.features.indicator import Indicator
from coinassay.errors import InputError

PROBES = 32  # per coin: this many rows spread evenly, and as many of the most unusual


def _agree(values: np.ndarray, expected: np.ndarray, spread: float) -> bool:
    return np.allclose(values, expected, rtol=1e-6, atol=1e-4 * spread, equal_nan=True)


def _spread(values: np.ndarray) -> float:
    finite = values[np.isfinite(values)]
    return float(finite.std()) if finite.size else 0.0


def check_causal(indicator: Indicator, bars: pd.DataFrame, values: np.ndarray) -> None:
    """Refuse a feature whose value on a bar could not have been computed live on that bar."""
    warmup = indicator.warmup_bars
    if len(bars) <= warmup + 1:
        return
    # A feature that flags rare future events is right on most rows, so probe its jumps too.
    jumps = warmup + 1 + np.argsort(-np.abs(np.diff(np.nan_to_num(values[warmup:]))))
    evenly = np.linspace(warmup, len(bars) - 1, PROBES).astype(int)
    spread = _spread(values)
    for row in np.unique(np.r_[evenly, jumps[: PROBES // 2], jumps[: PROBES // 2] - 1]):
        if _agree(indicator(bars.iloc[row - warmup : row + 1])[-1], values[row], spread):
            continue
        when = f"{bars.index[row]:%Y-%m-%d %H:%M}"
        if not _agree(indicator(bars.iloc[: row + 1])[-1], values[row], spread):
            raise InputError(
                f"The feature {indicator.name!r} reads the future: its value for {when} changes "
                "when later bars are removed. Use only the current and earlier bars: no negative "
                "shift, centred window or statistic of the whole series."
            )
        raise InputError(
            f"The feature {indicator.name!r} depends on bars more than {warmup:,} before {when}, "
            "so a live value would differ from the backtest's. Use a window instead of a running "
            "total, or raise its `lookback_bars`."
        )


def follows_price_level(indicator: Indicator, bars: pd.DataFrame, values: np.ndarray) -> bool:
    """Whether the feature changes when every price is multiplied by the same number."""
    dearer = bars.mul(pd.Series(4.0, bars.columns).mask(bars.columns == "volume", 1.0))
    return not _agree(indicator(dearer), values, _spread(values))
