"""Candles: from exchanges and files, into a store, and onto one time grid."""

from coinassay.data.candles import Candles
from coinassay.data.fetching import fetch, fetch_funding
from coinassay.data.funding import (
    Payments,
    import_funding,
    read_funding,
    require_funding,
    with_funding,
)
from coinassay.data.joining import load_candles
from coinassay.data.naming import parse_timeframe, store_name, timeframe_name
from coinassay.data.quality import CoinHealth, health, health_frame
from coinassay.data.reading import import_files
from coinassay.data.series import known_at_close, read_series, read_series_by_coin
from coinassay.data.settings import DataSettings, load, period_rows
from coinassay.data.store import write_candles

__all__ = [
    "Candles",
    "CoinHealth",
    "DataSettings",
    "Payments",
    "fetch",
    "fetch_funding",
    "health",
    "health_frame",
    "import_files",
    "import_funding",
    "known_at_close",
    "load",
    "load_candles",
    "parse_timeframe",
    "period_rows",
    "read_funding",
    "read_series",
    "read_series_by_coin",
    "require_funding",
    "store_name",
    "timeframe_name",
    "with_funding",
    "write_candles",
]
