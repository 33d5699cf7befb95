"""The arrays that a simulation reads."""

from dataclasses import dataclass

import numpy as np

from coinassay.data import Candles, known_at_close, read_series
from coinassay.data.features import Features
from coinassay.envs.settings import MarketSettings
from coinassay.errors import InputError


@dataclass(frozen=True, eq=False)
class Market:
    """Plain arrays, so that workers can share them as memory maps. Unlisted coins cost 0."""

    open: np.ndarray  # (bars, coins)
    close: np.ndarray  # (bars, coins)
    tradable: np.ndarray  # (bars, coins)
    halted: np.ndarray  # (bars,): the risk series, as known at this close, is over its threshold
    features: np.ndarray  # (bars, coins, features), unscaled

    def __getitem__(self, rows: slice | list[int]) -> "Market":
        return Market(**{name: array[rows] for name, array in vars(self).items()})

    @property
    def coins(self) -> int:
        return self.close.shape[1]

    def coin_returns(self, rows: range) -> np.ndarray:
        """Close-to-close simple returns, (rows, coins); 0 until a coin has listed."""
        before = self.close[rows.start - 1 : rows.stop - 1]
        after = self.close[rows.start : rows.stop]
        return np.divide(after, before, out=np.ones(after.shape), where=before > 0) - 1


def build_market(candles: Candles, features: Features, settings: MarketSettings) -> Market:
    """Put candles, their features and the risk rule side by side."""
    halted = np.zeros(len(candles), dtype=bool)
    if settings.risk_path:
        risk = known_at_close(read_series(settings.risk_path, settings.risk_column), candles)
        if np.isnan(risk).all():
            raise InputError(
                f"The risk series in {settings.risk_path} has no value known by "
                f"{candles.times[-1]:%Y-%m-%d}. Give a file that covers the candles."
            )
        halted = risk > settings.risk_threshold
    return Market(
        open=np.nan_to_num(candles.open),
        close=np.nan_to_num(candles.close),
        tradable=candles.traded,
        halted=halted,
        features=features.values,
    )
