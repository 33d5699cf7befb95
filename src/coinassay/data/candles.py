"""Many coins' candles on one regular time grid."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from coinassay.data.columns import COLUMNS
from coinassay.data.listings import Listings

VolumeUnit = Literal["base", "quote", "absent"]
BLOCK_COINS = 8  # one line of the cache
HASHED_CELLS = 100_000  # at once, so that they stay in the cache


class Coin(NamedTuple):
    """One column of `Candles` and of their `Listings`."""

    symbol: str
    open: np.ndarray
    high: np.ndarray
    low: np.ndarray
    close: np.ndarray
    volume: np.ndarray
    traded: np.ndarray
    trades: np.ndarray
    first_bars: np.ndarray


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
    volume_units: tuple[VolumeUnit, ...] = ()
    """What each coin's volume counts; an absent one is 0. Empty means coins, for all of them."""
    funding: np.ndarray | None = None
    """The sum of the rates that longs pay after a bar's open, up to and including its close."""
    perpetual: bool = False
    """Whether the source says that these are perpetual futures."""
    funded: frozenset[str] = frozenset()
    """The symbols that have any payments, if only after these bars."""
    optional: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Those of `columns.OPTIONAL` that any coin has, such as "open_interest"; NaN if unknown."""

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: slice | np.ndarray) -> "Candles":
        return replace(self, times=self.times[rows], **self._each(lambda array: array[rows]))

    def of(self, coins: Sequence[int] | np.ndarray) -> "Candles":
        """The candles of these columns alone."""
        return replace(
            self,
            symbols=tuple(self.symbols[coin] for coin in coins),
            volume_units=self.volume_units and tuple(self.volume_units[coin] for coin in coins),
            **self._each(lambda array: array.take(coins, axis=1)),
        )

    def each_coin(self) -> Iterator[Coin]:
        """Each column alone. They are taken in blocks, since one at a time would miss the cache."""
        tables = [getattr(self, name) for name in (*COLUMNS, "traded")]
        tables += [self.listings.trades, self.listings.first_bars]
        for start in range(0, len(self.symbols), BLOCK_COINS):
            block = slice(start, start + BLOCK_COINS)
            by_coin = [np.ascontiguousarray(table[:, block].T) for table in tables]
            yield from map(Coin, self.symbols[block], *by_coin)

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """What features and functions see: prices, volume, any optional columns and funding."""
        columns = {name: getattr(self, name) for name in COLUMNS} | dict(self.optional)
        return columns if self.funding is None else columns | {"funding": self.funding}

    def _each(self, change: Callable[[np.ndarray], np.ndarray]) -> dict[str, Any]:
        """The fields that hold arrays, with each array changed."""
        fields = {name: change(array) for name, array in self._arrays().items()}
        return fields | {"optional": {name: change(array) for name, array in self.optional.items()}}

    def _arrays(self) -> dict[str, Any]:
        names = (*COLUMNS, "traded", "funding")
        return {name: array for name in names if (array := getattr(self, name)) is not None}

    @cached_property
    def listings(self) -> Listings:
        return Listings.of(self.columns, self.traded)

    @property
    def dollar_volume(self) -> np.ndarray:
        """The value traded on each bar, in the quote currency; NaN for a coin without volume."""
        units = np.array(self.volume_units or "base")
        price = np.where(units == "base", self.close, np.where(units == "quote", 1.0, np.nan))
        return self.volume * price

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
        for array in self._arrays().values():
            for rows in np.array_split(array, 1 + array.size // HASHED_CELLS):
                finite = rows if np.isfinite(rows).all() else np.nan_to_num(rows)
                digest.update(np.ascontiguousarray(finite).data)
        if set(self.volume_units) - {"base"}:
            digest.update(" ".join(self.volume_units).encode())
        for name, array in sorted(self.optional.items()):
            # A column that only begins after these bars is no part of them.
            if not np.isnan(array).all():
                digest.update(name.encode() + np.nan_to_num(array, nan=-1).tobytes())
        return digest.hexdigest()
