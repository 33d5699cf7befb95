"""How coins, bar lengths and times are written."""

import re
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd

from coinassay.errors import InputError

# Quote currencies, each ranked above those that are priced in it.
QUOTES = (
    "TRY",
    "BRL",
    "JPY",
    "KRW",
    "USD",
    "EUR",
    "GBP",
    "USDT",
    "USDC",
    "BUSD",
    "BTC",
    "XBT",
    "ETH",
    "BNB",
)
_UNIT_SECONDS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}
_UNIT_WORDS = "weeks?|wk|w|days?|d|hours?|hrs?|h|minutes?|mins?|m|seconds?|secs?|s"
_NOT_COINS = ("DATA", "CANDLES", "OHLCV", "PRICES", "KLINES", "EXPORT", "TABLE", "TRAIN", "TEST")


def store_name(symbol: str) -> str:
    """BTC/USDT, btc-usdt and BTC_USDT are all BTCUSDT, which is safe as a file name."""
    name = re.sub(r"[\W_]", "", symbol.upper())
    if not 0 < len(name) <= 40:
        raise InputError(f"{symbol[:60]!r} is not a symbol. Write it like BTC/USDT.")
    return name


def symbol_in_name(path: Path) -> str | None:
    """The pair in a name like Binance_BTCUSDT_d.csv, or the whole of a name like AAPL.csv."""
    stem = path.name.split(".")[0]
    words = re.split(r"[\W_]+", stem.upper())
    for before, word in zip(["", *words], words, strict=False):
        if (
            word in QUOTES
            and before.isalnum()
            and not before.isdigit()
            and before not in _NOT_COINS
        ):
            # In Binance_BTC_USDT the pair ends at the last quote currency.
            following = words[words.index(word) + 1 :][:1]
            if not set(following) & set(QUOTES) or before in QUOTES:
                return before + word
        elif any(word.endswith(quote) and len(word) > len(quote) for quote in QUOTES):
            return word
    if stem.isalnum() and stem.upper() not in _NOT_COINS and len(stem) <= 40:
        return (
            stem.upper() if stem.isupper() or len(stem) <= 5 or path.suffix == ".parquet" else None
        )
    return None


def parse_timeframe(text: str) -> pd.Timedelta:
    """The length of a bar, from "5m", "1H" or "15 min"."""
    match = re.fullmatch(rf"([1-9]\d{{0,3}}) ?({_UNIT_WORDS})", text.strip(), re.IGNORECASE)
    if not match or text.strip() == "1M":  # a month, to exchanges
        raise InputError(
            f"{text[:40]!r} is not a timeframe. Write it like 1m, 15m, 4h, 1d or 1w; "
            "months have no fixed length."
        )
    return pd.Timedelta(seconds=int(match[1]) * _UNIT_SECONDS[match[2][0].lower()])


def timeframe_name(bar: pd.Timedelta | np.timedelta64) -> str:
    seconds = pd.Timedelta(bar).total_seconds()
    unit = next((unit for unit, size in _UNIT_SECONDS.items() if seconds % size == 0), "s")
    return f"{seconds / _UNIT_SECONDS[unit]:.10g}{unit}"


def time_name(time: datetime | np.datetime64) -> str:
    """A time in UTC as briefly as it can be written."""
    text = f"{pd.Timestamp(time):%Y-%m-%d %H:%M:%S}"
    return (
        text.removesuffix(" 00:00:00") if text.endswith(" 00:00:00") else text.removesuffix(":00")
    )
