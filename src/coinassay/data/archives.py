"""Binance's monthly archives, which also hold the pairs that it no longer lists.

The layout is the one in the README of github.com/binance/binance-public-data.
"""

import hashlib
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import requests

from coinassay.data.bars import Bars, as_step, as_time, ceil_time
from coinassay.data.naming import store_name, timeframe_name
from coinassay.data.reading import read_file
from coinassay.data.sources import Page, TransientError, mirror, sound_page, utc_now, with_retries
from coinassay.errors import CoinassayError, InputError

# The archives have 3d and 1w too, but those bars straddle the months.
_TIMEFRAMES = ("1m", "3m", "5m", "15m", "30m", "1h", "2h", "4h", "6h", "8h", "12h", "1d")
_PUBLISHED = np.timedelta64(10, "D")  # after a month's end; until then its file may yet appear


class BinanceArchive:
    """Binance's spot candles, a zipped file a month, each checked against its SHA-256."""

    name = "binance-archive"
    origin = "binance"

    def __init__(
        self,
        url: str | None = None,
        now: Callable[[], datetime] = utc_now,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._url = url or mirror() or "https://data.binance.vision"
        self._now, self._sleep = now, sleep
        self._session = requests.Session()

    def check(self, symbol: str, bar: pd.Timedelta, start: datetime) -> None:
        if timeframe_name(bar) not in _TIMEFRAMES:
            raise InputError(
                f"{self.name} has no {timeframe_name(bar)} bars, only {', '.join(_TIMEFRAMES)}. "
                "Fetch finer ones, and resample them with data.timeframe."
            )

    def closed_until(self, bar: pd.Timedelta) -> np.datetime64:
        return _start(as_time(self._now()).astype("datetime64[M]"))

    def no_bars_advice(self) -> str:
        return (
            "Check the pair's spelling and when it was listed. The archives hold whole months "
            "only: for the last few weeks, use the exchange `binance`."
        )

    def pages(
        self, symbol: str, bar: pd.Timedelta, start: datetime, end: datetime
    ) -> Iterator[Page]:
        """The bars that open in [start, end), a month at a time."""
        self.check(symbol, bar, start)
        step, pair, timeframe = as_step(bar), store_name(symbol), timeframe_name(bar)
        first = ceil_time(as_time(start), step)
        stop = min(ceil_time(as_time(end), step), self.closed_until(bar))
        months = np.arange(first.astype("datetime64[M]"), (stop - step).astype("datetime64[M]") + 1)
        for month in months:
            file = f"{pair}-{timeframe}-{month}.zip"
            url = f"{self._url}/data/spot/monthly/klines/{pair}/{timeframe}/{file}"
            content = with_retries(partial(self._verified, url), self.name, self._sleep)
            left, right = max(first, _start(month)), min(stop, _start(month + 1))
            if content is not None:
                yield sound_page(_unpack(file, content), step, left, right)
            elif _start(month + 1) + _PUBLISHED < as_time(self._now()):
                yield Page(Bars(np.empty(0, "datetime64[ms]"), np.empty((5, 0)), file), left, right)

    def _verified(self, url: str) -> bytes | None:
        content = self._download(url)
        if content is None:
            return None
        checksum = self._download(f"{url}.CHECKSUM") or b""
        if not checksum.lower().startswith(hashlib.sha256(content).hexdigest().encode()):
            raise TransientError(f"{url} does not match its checksum")
        return content

    def _download(self, url: str) -> bytes | None:
        try:
            response = self._session.get(url, timeout=30)
        except requests.RequestException as error:
            raise TransientError(f"{type(error).__name__}: {url}") from None
        if response.status_code == 404:
            return None
        if response.status_code in (403, 451):
            raise CoinassayError(
                f"{self.name} blocks requests from your region or network "
                f"(HTTP {response.status_code}). Choose an exchange that serves your region."
            )
        if not response.ok:
            cause = f"HTTP {response.status_code}: {url}"
            raise TransientError(cause, response.headers.get("Retry-After"))
        return response.content


def _start(month: np.datetime64) -> np.datetime64:
    return month.astype("datetime64[ms]")


def _unpack(file: str, content: bytes) -> Bars:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, file)
        path.write_bytes(content)
        ((_, bars),) = read_file(path)
    return replace(bars, source=file, rows=None, adjusted=False)
