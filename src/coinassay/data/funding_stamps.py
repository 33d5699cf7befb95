"""Whether funding is stamped earlier than it was known, as the prices beside it show.

An exchange works a rate out from the hours before its payment, and rates rise when prices have
risen. So the change from one rate to the next follows the price. Stamped too early, it leads it.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import scipy

from coinassay.data.bars import as_step
from coinassay.data.candles import Candles
from coinassay.data.funding import Payments
from coinassay.data.naming import some_of, store_name
from coinassay.errors import InputError

# The chance of refusing funding that is unrelated to prices, which makes the bar t = 3.7.
FALSE_ALARM = 1e-4
# Real rates may lead prices a little, but they follow them far more. Of 28 Binance contracts from
# 2020 to 2026, XRP's lead most, with t = 3.7. Stamped 4 hours early, 13 of them lead with t = 8.
NO_REAL_LEAD = 6.0
VOLATILITY_PAYMENTS = 30  # moves are measured against those around them


def refuse_early_funding(candles: Candles, funding: Mapping[str, Payments]) -> None:
    """Refuse rates that foretell prices, in all contracts together or in any one of them."""
    agreement = {
        store_name(symbol): _agreement(paid, candles, coin)
        for coin, symbol in enumerate(candles.symbols)
        if (paid := funding.get(store_name(symbol)))
    }
    if not agreement:
        return
    names = sorted(agreement, key=lambda name: -_t_statistic(agreement[name]["after"]))
    # The contracts move together, so each bar counts once.
    together = pd.concat(agreement.values()).groupby(level=0).sum()
    if not _leads(together, FALSE_ALARM):
        names = [name for name in names if _leads(agreement[name], FALSE_ALARM / len(agreement))]
    if names:
        raise InputError(
            f"The funding of {some_of(names)} is stamped too early for these candles. The rates "
            f"in {funding[names[0]].source} foretell the price moves after their stamps, where "
            "real rates follow the moves before them. So the funding or the candles are in local "
            "time. Import those again into a new folder, with `coinassay data import-funding` or "
            "`data import` and the zone of the computer that saved them, like --timezone "
            "America/Los_Angeles."
        )


def _leads(agreement: pd.DataFrame, false_alarm: float) -> bool:
    leads, follows = _t_statistic(agreement["after"]), _t_statistic(agreement["before"])
    return leads > NO_REAL_LEAD or leads > max(-scipy.special.ndtri(false_alarm), follows)


def _agreement(paid: Payments, candles: Candles, coin: int) -> pd.DataFrame:
    """For each bar that holds a payment, the price's moves `before` and `after` its close, in
    standard deviations, and positive where they go the way that the rate changed.

    The first spans the time between payments and the second half of that, each at least one bar.
    """
    times, rates = paid.times[paid.rates != 0], paid.rates[paid.rates != 0]
    bar = as_step(candles.bar)
    interval = int(np.median(np.diff(times) / bar)) if len(times) > 1 else 1
    back, ahead = max(1, interval), max(1, interval // 2)
    closes = candles.times.tz_localize(None).to_numpy("datetime64[ms]") + bar
    changes = pd.Series(np.diff(rates), closes.searchsorted(times[1:]))
    changes = changes[~changes.index.duplicated(keep="last")].loc[back : len(candles) - ahead - 1]
    rows, close = changes.index.to_numpy(), np.log(candles.close[:, coin])
    moves = pd.DataFrame(
        {"before": close[rows] - close[rows - back], "after": close[rows + ahead] - close[rows]},
        rows,
    )
    variance = (moves**2).rolling(VOLATILITY_PAYMENTS, center=True, min_periods=1).mean()
    return (moves / np.sqrt(variance[variance > 0])).mul(np.sign(changes), axis=0).fillna(0)


def _t_statistic(values: pd.Series) -> float:
    return float(values.sum() / np.sqrt((values**2).sum())) if values.any() else 0.0
