"""One feature of one coin, and what the pipeline has to know about it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from coinassay.errors import InputError

SMOOTHED_WARMUP = 500  # bars, at a period of 14


@dataclass(frozen=True)
class Indicator:
    """A function from a coin's candles (the five OHLCV columns, no NaN) to a value per bar."""

    name: str
    function: Callable[[pd.DataFrame], ArrayLike]
    lookback_bars: int  # earlier bars that a value mainly rests on
    warmup_bars: int  # earlier bars after which a value no longer depends on where the data starts

    def __call__(self, bars: pd.DataFrame) -> np.ndarray:
        try:
            # A shallow copy is enough for pandas to keep a function's edits away from the candles.
            series = np.asarray(self.function(bars.copy(deep=False)), dtype=np.float64)
        except Exception as error:
            raise InputError(
                f"The feature {self.name!r} failed on {len(bars):,} bars: {error!r}. Fix it, or "
                "raise its `lookback_bars` if it needs more of them."
            ) from error
        if series.shape != (len(bars),):
            raise InputError(
                f"The feature {self.name!r} gave an array of shape {series.shape} for "
                f"{len(bars):,} bars. Return one value per bar, with NaN where there is none."
            )
        return series


def smoothed_warmup(period: int) -> int:
    """Warm-up for an indicator that never quite forgets."""
    return max(SMOOTHED_WARMUP, round(SMOOTHED_WARMUP * period / 14))
