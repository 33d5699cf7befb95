"""What happened in one episode, bar by bar, and the figures that follow from it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

# Smaller trades are rebalancing, which any passive holding does, rather than decisions.
POSITION_CHANGE = 0.01  # of the position's value


@dataclass(frozen=True, eq=False)
class Ledger:
    """Row t holds the fills at bar t's open and the balances at its close."""

    initial_cash: float
    slippage: float
    open: np.ndarray  # (bars, coins)
    close: np.ndarray  # (bars, coins)
    cash: np.ndarray  # (bars,)
    holdings: np.ndarray  # (bars, coins), in coins
    fills: np.ndarray  # (bars, coins), in coins; a sale is negative
    fees: np.ndarray  # (bars,)
    skipped_orders: int

    @cached_property
    def equity(self) -> np.ndarray:
        return self.cash + np.einsum("tc,tc->t", self.holdings, self.close)

    @cached_property
    def _previous_equity(self) -> np.ndarray:
        return np.r_[self.initial_cash, self.equity[:-1]]

    @property
    def returns(self) -> np.ndarray:
        """Simple returns, net of costs."""
        return self.equity / self._previous_equity - 1

    @property
    def weights(self) -> np.ndarray:
        """Each coin's share of the equity, (bars, coins)."""
        return self.holdings * self.close / self.equity[:, None]

    @cached_property
    def turnover(self) -> np.ndarray:
        """The value bought and sold, as a share of the previous equity."""
        return np.einsum("tc,tc->t", np.abs(self.fills), self.open) / self._previous_equity

    @property
    def costs(self) -> np.ndarray:
        """Fees and slippage, as a share of the previous equity."""
        return self.fees / self._previous_equity + self.slippage * self.turnover

    @property
    def position_changes(self) -> int:
        """The bars, after the first purchase, on which some position changed materially."""
        changed = (np.abs(self.fills) > POSITION_CHANGE * self.holdings).any(axis=1)
        return max(int(changed.sum()) - 1, 0)
