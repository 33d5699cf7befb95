"""A user's function with its values on all the bars, and the means to run it on other bars."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from coinassay.errors import InputError

Frames = dict[str, pd.DataFrame]
"""Time × coin tables by name, as a rule is given them."""

# Both are far above rounding, and far below anything that could be traded on.
WEIGHT_TOLERANCE = 1e-6
FEATURE_TOLERANCE = 1e-4  # of the feature's standard deviation


@dataclass(frozen=True)
class Trace:
    """What every experiment starts from."""

    name: str  # as the subject of a sentence
    function: Callable[[Frames], np.ndarray]
    frames: Frames
    values: np.ndarray  # (bars, coins)
    tolerance: float
    noun: str  # for one of the values, as in "its weight in BTCUSDT"
    warmup: int = 0  # the first values, which are never used

    @classmethod
    def of_weights(
        cls, name: str, function: Callable[[Frames], np.ndarray], frames: Frames
    ) -> Self:
        return cls(name, function, frames, function(frames), WEIGHT_TOLERANCE, "weight in")

    @classmethod
    def of_feature(
        cls, name: str, function: Callable[[Frames], np.ndarray], frames: Frames, warmup: int
    ) -> Self:
        values = function(frames)
        tolerance = FEATURE_TOLERANCE * _robust_deviation(values)
        return cls(name, function, frames, values, tolerance, "value for", warmup)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def symbols(self) -> pd.Index:
        return self.frames["close"].columns

    def bars(self, start: int, stop: int) -> Frames:
        return {name: frame.iloc[start:stop] for name, frame in self.frames.items()}

    def attempt(self, frames: Frames) -> np.ndarray | None:
        """The values on other bars. None if it fails, as it may rightly do on too few."""
        try:
            return self.function(frames)
        except InputError:
            return None

    def differ(self, values: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """Where two results differ by more than rounding."""
        differ = values != expected
        if differ.any():  # most cells are equal, and this is much faster on the few that are left
            cells = true_cells(differ)
            differ[cells] = ~np.isclose(
                values[cells], expected[cells], rtol=1e-6, atol=self.tolerance, equal_nan=True
            )
        return differ

    def time(self, row: int) -> str:
        return f"{self.frames['close'].index[row]:%Y-%m-%d %H:%M}"

    def describe(self, row: int, coin: int) -> str:
        """Such as "its weight in BTCUSDT on the bar of 2020-01-01 00:00 is 0.5"."""
        symbol, value = self.symbols[coin], self.values[row, coin]
        return f"its {self.noun} {symbol} on the bar of {self.time(row)} is {value:.6g}"


def true_cells(mask: np.ndarray) -> tuple[np.ndarray, ...]:
    """The same as `np.nonzero`, which is slow on a table."""
    return np.unravel_index(np.flatnonzero(mask), mask.shape)


def _robust_deviation(values: np.ndarray) -> float:
    """Without the extremes, since one huge value would hide every difference in the rest."""
    finite = values[np.isfinite(values)]
    if not finite.size:
        return 0.0
    low, high = np.quantile(finite, [0.01, 0.99], method="nearest")
    return float((finite.clip(low, high) if low < high else finite).std())
