"""Small markets for tests."""

import numpy as np

from coinassay.data.features import FeatureSettings, compute_features
from coinassay.data.generated import generate_market
from coinassay.envs import Market, MarketSettings, build_market


def from_candles(candles, features=None):
    return build_market(
        candles, compute_features(candles, features or FeatureSettings()), MarketSettings()
    )


def generated(kind, **options):
    return from_candles(generate_market(kind, **options))


def by_hand(close, open=None, tradable=None, halted=None):
    """A market whose one feature is the row number."""
    close = np.array(close, dtype=float).reshape(len(close), -1)
    rows = np.arange(len(close), dtype=np.float32)
    return Market(
        open=close if open is None else np.array(open, dtype=float).reshape(close.shape),
        close=close,
        tradable=np.ones(close.shape, bool)
        if tradable is None
        else np.array(tradable, bool).reshape(close.shape),
        halted=np.zeros(len(close), bool) if halted is None else np.array(halted, bool),
        features=np.broadcast_to(rows[:, None, None], (*close.shape, 1)),
    )
