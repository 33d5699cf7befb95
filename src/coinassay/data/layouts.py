"""Which column of a candle file means what."""

from dataclasses import dataclass
from pathlib import Path

from coinassay.data.naming import QUOTES
from coinassay.errors import InputError
from coinassay.tables import Header, plain_name

_PRICE_NAMES = {
    "open": ("open", "o", "openprice", "priceopen", "opening", "1open"),
    "high": ("high", "h", "highprice", "pricehigh", "max", "2high"),
    "low": ("low", "l", "lowprice", "pricelow", "min", "3low"),
    "close": ("close", "c", "closeprice", "priceclose", "closelast", "last", "4close", "price"),
}
_VOLUME_NAMES = ("basevolume", "baseassetvolume", "volumefrom", "volume", "vol", "v", "5volume")
_SYMBOL_NAMES = ("symbol", "tic", "ticker", "pair", "market", "instrument", "coin", "asset")


@dataclass(frozen=True)
class Layout:
    """The columns that hold one set of bars."""

    prices: tuple[int, ...]  # open, high, low, close
    volumes: tuple[int, ...]  # the likelier to be the base volume comes first
    symbol_column: int | None = None
    symbol: str | None = None  # where the header names the coin


def find_layouts(header: Header, path: Path) -> list[Layout]:
    """One layout, or one per coin where they stand side by side as yfinance saves them."""
    if header.time_column is None:
        raise InputError(
            f"{path} has no column of times. Name it 'timestamp' or 'date', and write its values "
            "like 2024-01-31 14:30."
        )
    everything = range(len(header.first))
    if not header.rows:
        # Binance, Kraken, ccxt and freqtrade all write the time and then these five.
        after = [c for c in everything if c > header.time_column and c != header.clock_column]
        if len(after) < 5 or not header.first[after[4]]:
            raise InputError(
                f"{path} has no header and too few columns for time, open, high, low, close and "
                "volume. Add a row of column names."
            )
        return [Layout(tuple(after[:4]), (after[4],))]
    names = max(header.rows, key=lambda row: sum(_meaning(name) is not None for name in row))
    tickers = next((row for row in header.rows if row is not names and _is_tickers(row)), None)
    if tickers is None or not any(map(_meaning, names[1:])):
        return [_layout(dict(enumerate(names)), path)]
    return [
        _layout({c: names[c] for c in everything if tickers[c] == symbol}, path, symbol)
        for symbol in dict.fromkeys(tickers[c] for c in everything[1:] if _meaning(names[c]))
    ]


def _is_tickers(row: list[str]) -> bool:
    return plain_name(row[0]) in _SYMBOL_NAMES and any(row[1:])


def _meaning(name: str) -> str | None:
    return next((key for key, names in _PRICE_NAMES.items() if plain_name(name) in names), None)


def _layout(columns: dict[int, str], path: Path, symbol: str | None = None) -> Layout:
    plain = {column: plain_name(name) for column, name in columns.items()}

    def called(names: tuple[str, ...]) -> list[int]:
        """The columns with the best of these names that occurs."""
        matches = ([c for c in plain if plain[c] == name] for name in names)
        return next(filter(None, matches), [])

    found = {meaning: called(names) for meaning, names in _PRICE_NAMES.items()}
    for meaning, matches in found.items():
        if len(matches) > 1:
            raise InputError(f"{path} has {len(matches)} {meaning} columns. Keep one.")
    # "Volume BTC" and "Volume USDT", in either order.
    by_currency = [c for c in plain if plain[c].startswith("volume")]
    found["volume"] = sorted(
        called(_VOLUME_NAMES) or by_currency, key=lambda c: _quote_rank(columns[c])
    )
    if missing := [meaning for meaning, matches in found.items() if not matches]:
        raise InputError(
            f"{path} has no {' or '.join(missing)} column among "
            f"{', '.join(filter(None, columns.values())):.200}. "
            "Candles need a time, open, high, low, close and volume."
        )
    prices = tuple(found[meaning][0] for meaning in _PRICE_NAMES)
    return Layout(
        prices, tuple(found["volume"][:2]), next(iter(called(_SYMBOL_NAMES)), None), symbol
    )


def _quote_rank(name: str) -> int:
    currency = "".join(filter(str.isalnum, name.upper())).removeprefix("VOLUME")
    return len(QUOTES) - QUOTES.index(currency) if currency in QUOTES else 0
