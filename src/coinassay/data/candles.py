"""Many coins' candles on one regular time grid."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

COLUMNS = ("open", "high", "low", "close", "volume")


@dataclass(frozen=True, eq=False)
class Candles:
    """Candles joined on time. Every array is (bars, coins); prices and volume are float64.

    On a bar that a coin is missing, its prices are its last close and its volume is 0.
    Before a coin lists they are NaN. `traded` is False in both cases.
    """

    symbols: tuple[str, ...]
    times: pd.DatetimeIndex  # each bar's open, UTC, one `bar` apart
    bar: pd.Timedelta
    open: np.ndarray
    high: np.ndarray
    low: np.ndarray
    close: np.ndarray
    volume: np.ndarray
    traded: np.ndarray

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: slice) -> "Candles":
        arrays = {name: getattr(self, name)[rows] for name in (*COLUMNS, "traded")}
        return replace(self, times=self.times[rows], **arrays)

    @property
    def periods_per_year(self) -> float:
        """Crypto trades around the clock: 105,120 for 5-minute bars."""
        return pd.Timedelta(days=365) / self.bar

    def rows(self, start: pd.Timestamp, end: pd.Timestamp) -> range:
        """The rows whose bar opens in [start, end)."""
        return range(int(self.times.searchsorted(start)), int(self.times.searchsorted(end)))

    def digest(self) -> str:
        """A SHA-256 of the contents, the same in any time zone and file format."""
        digest = hashlib.sha256("\n".join(self.symbols).encode())
        digest.update(self.times.as_unit("ns").asi8.tobytes())
        for name in (*COLUMNS, "traded"):
            digest.update(np.nan_to_num(getattr(self, name)).tobytes())
        return digest.hexdigest()
