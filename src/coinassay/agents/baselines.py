"""Policies that need no training, to compare agents with."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from coinassay.envs import MarketSettings


@dataclass(frozen=True, eq=False)
class BuyAndHold:
    """Buys each coin at its first open and never sells, whatever the risk series says."""

    settings: MarketSettings
    weights: np.ndarray | None  # None means equal
    scaler: None = None

    def act(self, observations: np.ndarray) -> np.ndarray:
        unbought = observations[:, 1:] == 0
        return unbought * (1 / unbought.shape[1] if self.weights is None else self.weights)


def _plain(settings: MarketSettings) -> MarketSettings:
    """The agent's costs, with none of its limits."""
    costs = settings.model_dump(include={"initial_cash", "fee", "slippage", "min_order"})
    return MarketSettings(
        **costs, action="changes", decision_bars=1, max_weight=1.0, no_trade_band=0.0
    )


def passive(settings: MarketSettings, weights: ArrayLike) -> BuyAndHold:
    """Put these shares of the cash into the coins, and hold them."""
    return BuyAndHold(_plain(settings), np.asarray(weights, dtype=np.float64))


def equal_weight(settings: MarketSettings) -> BuyAndHold:
    """Put the same amount into every coin, and hold them."""
    return BuyAndHold(_plain(settings), None)


def cash(settings: MarketSettings) -> BuyAndHold:
    """Never trade."""
    return passive(settings, 0.0)
