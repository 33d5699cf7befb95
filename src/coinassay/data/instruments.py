"""What each column of a market is: a coin's spot pair, or its perpetual future."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

import numpy as np

from coinassay.data.naming import store_name

# Where a market has both kinds, BTCUSDT is the spot pair and BTCUSDT.P the perpetual.
PERPETUAL_SUFFIX = ".P"

T = TypeVar("T")


class Instrument(NamedTuple):
    """One column of a market."""

    pair: str  # such as BTCUSDT, for the spot pair and the perpetual alike
    perpetual: bool


def instruments_of(symbols: Sequence[str], kind: str) -> tuple[Instrument, ...]:
    """The instruments that these columns are in a market of this `market.kind`."""
    return _instruments(tuple(symbols), kind)


@lru_cache(maxsize=16)  # every episode of every trial asks
def _instruments(symbols: tuple[str, ...], kind: str) -> tuple[Instrument, ...]:
    return tuple(
        Instrument(pair_of(symbol), kind == "perpetual" or symbol.endswith(PERPETUAL_SUFFIX))
        for symbol in symbols
    )


def columns_among(instruments: Sequence[Instrument], some: Sequence[Instrument]) -> np.ndarray:
    """Where each of `some` stands among `instruments`."""
    columns = {instrument: column for column, instrument in enumerate(instruments)}
    return np.array([columns[instrument] for instrument in some], dtype=int)


def pair_of(symbol: str) -> str:
    """A column's name in a store."""
    return symbol.removesuffix(PERPETUAL_SUFFIX)


def has_both_kinds(symbols: Sequence[str]) -> bool:
    return any(symbol.endswith(PERPETUAL_SUFFIX) for symbol in symbols)


def funded_columns(symbols: Sequence[str]) -> list[int]:
    """Of candles that have funding, the columns that pay it."""
    kind = "both" if has_both_kinds(symbols) else "perpetual"
    return [column for column, each in enumerate(instruments_of(symbols, kind)) if each.perpetual]


def column_names(pairs: Iterable[str], symbols: Sequence[str]) -> list[str]:
    """What a market with these `symbols` calls pairs like BTC/USDT and BTC/USDT:USDT."""
    suffix = PERPETUAL_SUFFIX if has_both_kinds(symbols) else ""
    names = []
    for pair in pairs:
        is_perpetual = pair.endswith(PERPETUAL_SUFFIX) or ":" in pair  # as ccxt writes one
        names.append(store_name(pair_of(pair)) + (suffix if is_perpetual else ""))
    return names


def as_perpetuals(by_pair: Mapping[str, T]) -> dict[str, T]:
    """The same values under the perpetuals' column names, to stand beside spot."""
    return {pair + PERPETUAL_SUFFIX: value for pair, value in by_pair.items()}


def other_legs(symbols: Sequence[str]) -> np.ndarray:
    """For each column, the column of the same coin's other instrument; without one, its own."""
    columns = {symbol: column for column, symbol in enumerate(symbols)}
    legs = np.arange(len(symbols))
    for symbol, spot in columns.items():
        if (perpetual := columns.get(symbol + PERPETUAL_SUFFIX)) is not None:
            legs[spot], legs[perpetual] = perpetual, spot
    return legs


def first_legs(symbols: Sequence[str]) -> np.ndarray:
    """A mask with one column for each coin: its spot pair, if it has both instruments."""
    is_second = np.array([symbol.endswith(PERPETUAL_SUFFIX) for symbol in symbols], dtype=bool)
    return ~is_second | (other_legs(symbols) == np.arange(len(symbols)))
