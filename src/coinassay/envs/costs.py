"""What a trade costs. The simulator, the horizon search and the estimators share this formula."""

from typing import Any, NamedTuple

import numpy as np

from coinassay.compiling import inlined_with
from coinassay.envs.settings import MarketSettings

TINY = 1e-300  # stands in for a divisor of 0 where the dividend is 0 too
WORST_FILL = 0.9  # however large an order, its price is no worse than this share off the open
FLEETING_IMPACT = 0.0001  # orders too small to move the price this far leave no trace for the next


class Tariff(NamedTuple):
    """The settings that price a trade, as plain numbers for compiled code."""

    fee: float
    slippage: float
    pays_liquidity: bool

    @classmethod
    def of(cls, settings: MarketSettings) -> "Tariff":
        return cls(settings.fee, settings.slippage, settings.liquidity == "estimated")


class PriceCosts(NamedTuple):
    """How much worse than the fair price an order fills, by cause, as shares of that price."""

    spread: Any  # half of it, and any slippage
    impact: Any


COSTS = ("fees", *PriceCosts._fields, "exit_losses")  # those that a ledger keeps apart


@inlined_with(fastmath={"nnan", "nsz"})
def price_costs(
    tariff: Tariff, half_spread: Any, impact: Any, value: Any, earlier: float
) -> PriceCosts:
    """For an order worth `value`, given the `liquidity` estimates. They may be arrays.

    Orders worth Q in all pay impact × Q^1.5, however they are cut up. So one that follows
    `earlier` ones pays impact × ((earlier + value)^1.5 − earlier^1.5) / value as a share.
    """
    spread = np.minimum(tariff.slippage + tariff.pays_liquidity * half_spread, WORST_FILL)
    # Without a branch, which the processor would guess wrong half of the time.
    earlier = np.maximum(earlier - (FLEETING_IMPACT / impact) ** 2, 0.0)
    root = np.sqrt(earlier + value)
    root += earlier / np.maximum(root + np.sqrt(earlier), TINY)  # in a form that does not cancel
    moved = tariff.pays_liquidity * impact * root
    return PriceCosts(spread, np.minimum(moved, WORST_FILL - spread))


def of_trade(
    settings: MarketSettings, half_spread: np.ndarray, impact: np.ndarray, value: np.ndarray | float
) -> np.ndarray:
    """All that an order worth `value` can expect to pay, the fee too, as a share of it."""
    estimates = half_spread.astype(float), impact.astype(float)
    with np.errstate(divide="ignore"):  # where there is no impact
        worse_price = price_costs.py_func(Tariff.of(settings), *estimates, value, 0.0)
    return settings.fee + np.sum(worse_price, axis=0)
