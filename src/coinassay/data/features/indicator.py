"""One feature of one coin, and what the pipeline has to know about it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Indicator:
    """A function from a coin's candles (the five OHLCV columns, no NaN) to a value per bar."""

    name: str
    function: Callable[[pd.DataFrame], ArrayLike]
    lookback_bars: int  # earlier bars that a value mainly rests on
    warmup_bars: int  # earlier bars after which a value no longer depends on where the data starts

    def __call__(self, bars: pd.DataFrame) -> np.ndarray:
        # A shallow copy is enough for pandas to keep a function's edits away from the candles.
        return np.asarray(self.function(bars.copy(deep=False)), dtype=np.float64)


def smoothed_warmup(period: int) -> int:
    """Warm-up for an indicator that never quite forgets: 500 bars at a period of 14."""
    return max(500, round(500 * period / 14))
