"""How well a strategy's forecast ranks the returns that follow, whatever it then trades."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict

from coinassay.envs import Market
from coinassay.features.forecast import returns_ahead

DELAYS = (0, 1, 2, 4, 8)  # in horizons
QUANTILES = 5
MOST_CELLS = 5_000  # decisions × coins; it bounds the cost
FEWEST_CELLS = 50


class ForecastQuality(BaseModel):
    """Measured over all coins and decisions together, on bars that the fit did not see."""

    model_config = ConfigDict(frozen=True)

    horizon_bars: int
    information_coefficient: float
    """The rank correlation of the forecast with the return over the next horizon."""
    quantile_spread: float
    """That return for the top fifth of forecasts less that for the bottom fifth, before costs."""
    decay: list[tuple[int, float]]
    """The information coefficient, had the forecast come so many bars late."""

    @classmethod
    def mean(cls, fits: Sequence["ForecastQuality"]) -> "ForecastQuality | None":
        """Of the fits with the most common horizon."""
        if not fits:
            return None
        horizons = [fit.horizon_bars for fit in fits]
        horizon = max(sorted(set(horizons)), key=horizons.count)
        alike = [fit for fit in fits if fit.horizon_bars == horizon]
        decay = np.mean([fit.decay for fit in alike], axis=0)
        return cls(
            horizon_bars=horizon,
            information_coefficient=np.mean([fit.information_coefficient for fit in alike]).item(),
            quantile_spread=np.mean([fit.quantile_spread for fit in alike]).item(),
            decay=[(round(bars), coefficient) for bars, coefficient in decay.tolist()],
        )


def measure_forecast(
    predict: Callable[[np.ndarray], np.ndarray],
    market: Market,
    ranges: Sequence[range],
    horizon_bars: int,
    relative: bool,
) -> ForecastQuality | None:
    """`predict` gives (rows, coins) forecasts. With `relative`, coins are set against each other.

    None if there are too few decisions, or the forecast never varies.
    """
    reach = (max(DELAYS) + 1) * horizon_bars
    rows = np.concatenate([np.arange(each.start, each.stop - reach) for each in ranges])
    # Evenly spaced rows would all fall on one time of the day.
    count = min(len(rows), MOST_CELLS // market.breadth + 1)
    rows = np.sort(np.random.default_rng(0).choice(rows, count, replace=False))
    if count * market.coins < FEWEST_CELLS:
        return None
    forecasts = predict(rows)

    def pairs(delay: int) -> tuple[np.ndarray, np.ndarray]:
        returns = returns_ahead(market, rows + delay * horizon_bars, horizon_bars)
        known = np.isfinite(forecasts) & np.isfinite(returns)
        both = np.where(known, [forecasts, returns], 0.0)
        if relative:
            both -= both.sum(axis=2, keepdims=True) / np.maximum(known.sum(axis=1)[:, None], 1)
        return both[0][known], both[1][known]

    by_delay = {delay * horizon_bars: pairs(delay) for delay in DELAYS}
    if any(len(f) < FEWEST_CELLS or not (np.ptp(f) and np.ptp(r)) for f, r in by_delay.values()):
        return None
    decay = {bars: _rank_correlation(*both) for bars, both in by_delay.items()}
    foretold, earned = by_delay[0]
    low, high = np.quantile(foretold, [1 / QUANTILES, 1 - 1 / QUANTILES])
    return ForecastQuality(
        horizon_bars=horizon_bars,
        information_coefficient=decay[0],
        quantile_spread=earned[foretold >= high].mean() - earned[foretold <= low].mean(),
        decay=list(decay.items()),
    )


def _rank_correlation(one: np.ndarray, other: np.ndarray) -> float:
    """Spearman's."""
    return float(np.corrcoef(pd.Series(one).rank(), pd.Series(other).rank())[0, 1])
