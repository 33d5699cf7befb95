"""What a volume counts, coins or their value, where only its numbers can show it."""

from dataclasses import replace

import numpy as np

from coinassay.data.bars import Bars, bar_length
from coinassay.data.naming import quote_currency

# More than all exchanges together trade of any coin on a busy day, in dollars.
IMPOSSIBLE_DAILY_VALUE = 3e11
_PER_DOLLAR = {"IDR": 2e4, "KRW": 2e3, "NGN": 2e3, "JPY": 200, "INR": 100, "RUB": 100}
_PER_DOLLAR |= {"TRY": 50, "UAH": 50, "MXN": 20, "ZAR": 20, "BRL": 10, "PLN": 5}
_DAY = np.timedelta64(1, "D")


def with_volume_unit(bars: Bars, name: str) -> Bars:
    """The bars with their volume marked as absent, or as a value, where the numbers show it."""
    counted = bars.volume > 0
    if not counted.any():
        return replace(bars, volume_unit="absent")
    if bars.volume_unit is None and _counts_value(bars, counted, quote_currency(name)):
        return replace(bars, volume_unit="quote")
    return bars


def _counts_value(bars: Bars, counted: np.ndarray, quote: str | None) -> bool:
    """Dollars read as coins make a market look as many times deeper as the coin costs dollars."""
    sample = np.flatnonzero(counted)[:: 1 + len(bars) // 2000]
    close, volume = bars.close[sample], bars.volume[sample]
    daily = close * volume * (_DAY / (bar_length(bars.times) or _DAY))
    impossible = IMPOSSIBLE_DAILY_VALUE * _PER_DOLLAR.get(quote or "", 1)
    if daily.max() > impossible and np.quantile(daily, 0.9) > impossible:  # the first is quick
        return True
    # Exchanges sell fractions of any coin that costs much, while dollars are rounded.
    # A volume written 12.14K ends in zero whatever it counts.
    is_rounded = (volume % 1 == 0).all() and len(np.unique(volume % 10)) > 5
    return bool(quote in ("USD", "EUR", "GBP") and is_rounded and np.median(close) > 1)
