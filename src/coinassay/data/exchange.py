"""Closed candles from an exchange's public API, through ccxt."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from difflib import get_close_matches
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import Any

import ccxt
import numpy as np
import pandas as pd

from coinassay.data.bars import Bars, as_step, as_time, ceil_time, floor_time
from coinassay.data.naming import parse_timeframe, store_name, time_name, timeframe_name
from coinassay.data.sources import Page, TransientError, mirror, sound_page, utc_now, with_retries
from coinassay.errors import CoinassayError, InputError

GRACE = np.timedelta64(5, "s")  # for the last trades of a bar to be counted
_SETTLED = np.timedelta64(1, "D")  # a younger bar that is missing may yet appear
_NEWEST_ONLY = {"kraken": 720}
# ccxt sends `until` on unread to an exchange that does not know it. The rest go by the limit.
_NEED_UNTIL = ("binance", "bybit")
_IMPORT = "download files from the exchange and use `coinassay data import`"


class Exchange:
    """One exchange's spot market. It keeps to the rate limit, so use it from one thread.

    `url` replaces the exchange's own servers, and defaults to $COINASSAY_EXCHANGE_URL.
    """

    def __init__(
        self,
        name: str,
        url: str | None = None,
        now: Callable[[], datetime] = utc_now,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self.name = self.origin = name.strip().lower()
        self._now, self._sleep = now, sleep
        if self.name not in ccxt.exchanges:
            names = get_close_matches(self.name, [*ccxt.exchanges, "binance-archive"], cutoff=0)
            raise InputError(f"There is no exchange called {name!r}. Try {', '.join(names)}.")
        self.client = getattr(ccxt, self.name)({"enableLastJsonResponse": True})
        if not self.client.has.get("fetchOHLCV"):
            raise InputError(f"{self.name} serves no candles. Choose another exchange.")
        # Left alone, ccxt also asks the futures and margin servers for their markets.
        self.client.has["fetchCurrencies"] = False
        self.client.options["fetchMargins"] = False
        if isinstance(self.client.options.get("fetchMarkets"), dict):
            self.client.options["fetchMarkets"]["types"] = ["spot"]
        if url := url or mirror():
            self.client.urls["api"] = _moved(self.client.urls["api"], url)

    def market(self, symbol: str) -> dict[str, Any]:
        """ccxt's description of a spot market, from any spelling of its symbol."""
        if market := self._markets.get(store_name(symbol)):
            return market
        close = get_close_matches(store_name(symbol), self._markets)
        similar = ", ".join(self._markets[name]["symbol"] for name in close)
        raise InputError(
            f"{self.name} does not list {symbol}{f' (it has {similar})' if close else ''}. "
            f"If the pair was delisted, {self._elsewhere()}."
        )

    def check(self, symbol: str, bar: pd.Timedelta, start: datetime) -> None:
        self._timeframe(bar)
        if count := _NEWEST_ONLY.get(self.name):
            oldest = self.closed_until(bar) - (count - 1) * as_step(bar)
            if as_time(start) < oldest:
                raise InputError(
                    f"{self.name} serves only its newest {count} bars, which at "
                    f"{timeframe_name(bar)} start at {time_name(oldest)}. "
                    f"For older ones, {_IMPORT}."
                )
        self.market(symbol)

    def closed_until(self, bar: pd.Timedelta) -> np.datetime64:
        return floor_time(as_time(self._now()) - GRACE, as_step(bar))

    def no_bars_advice(self) -> str:
        return f"If it was not yet listed, start later. If it was delisted, {self._elsewhere()}."

    def pages(
        self, symbol: str, bar: pd.Timedelta, start: datetime, end: datetime
    ) -> Iterator[Page]:
        """The closed bars that open in [start, end), oldest first, one window at a time."""
        self.check(symbol, bar, start)
        step = as_step(bar)
        features = (self.client.features or {}).get("spot") or {}
        limit = min((features.get("fetchOHLCV") or {}).get("limit") or 100, 1000)
        first = ceil_time(as_time(start), step)
        stop = min(ceil_time(as_time(end), step), self.closed_until(bar))
        was_empty = False
        for left in np.arange(first, stop, limit * step):
            right = min(left + limit * step, stop)
            pages = self._window(symbol, bar, left, right)
            if not was_empty and not any(page.bars for page in pages):
                # One empty answer may be a glitch, and believing it would leave a lasting gap.
                pages = self._window(symbol, bar, left, right)
            was_empty = not any(page.bars for page in pages)
            yield from pages

    def _window(
        self, symbol: str, bar: pd.Timedelta, start: np.datetime64, end: np.datetime64
    ) -> list[Page]:
        """A short answer may be cut at either end, so ask again for what lies outside it."""
        pages: list[Page] = []
        spans = [(start, end)]
        while spans:
            left, right = spans.pop()
            page = self._page(symbol, bar, left, right)
            skipped = 0 if pages else page.skipped  # the first answer has counted them
            if page.bars:
                first, last = page.bars.times[0], page.bars.times[-1] + as_step(bar)
                spans += [(a, b) for a, b in ((left, first), (last, page.end)) if a < b]
                pages.append(Page(page.bars, first, last, skipped))
            else:
                settled = floor_time(as_time(self._now()) - _SETTLED, as_step(bar))
                pages.append(replace(page, end=max(left, min(page.end, settled)), skipped=skipped))
        return sorted(pages, key=lambda page: page.start)

    def _page(
        self, symbol: str, bar: pd.Timedelta, start: np.datetime64, end: np.datetime64
    ) -> Page:
        step, pair = as_step(bar), self.market(symbol)["symbol"]
        since, until = int(start.astype(np.int64)), int(end.astype(np.int64)) - 1
        params = {"until": until} if self.name.startswith(_NEED_UNTIL) else {}

        def fetch() -> np.ndarray:
            limit = int((end - start) // step)
            rows = self.client.fetch_ohlcv(pair, self._timeframe(bar), since, limit, dict(params))
            rows = np.array([row[:6] for row in rows], dtype=np.float64).reshape(-1, 6)
            if np.isnan(rows[:, 0]).any():
                raise ccxt.BadResponse("the answer holds no candles")
            return rows

        rows = self._request(fetch)
        # This computer's clock may run ahead, and the exchange sends the open bar too.
        with suppress(KeyError, ValueError):
            served = parsedate_to_datetime(self.client.last_response_headers["Date"])
            end = min(end, floor_time(as_time(served) - GRACE, step))
        bars = Bars(rows[:, 0].astype("datetime64[ms]"), rows[:, 1:].T, f"{self.name} {pair}")
        return sound_page(bars, step, start, end)

    @cached_property
    def _markets(self) -> dict[str, dict[str, Any]]:
        markets = self._request(lambda: self.client.load_markets(reload=True)).values()
        return {store_name(market["symbol"]): market for market in markets if market["spot"]}

    def _timeframe(self, bar: pd.Timedelta) -> str:
        offered = self.client.timeframes or {}
        for name in offered:
            with suppress(InputError):  # months and years
                if not name.endswith("M") and parse_timeframe(name) == bar:
                    return name
        raise InputError(
            f"{self.name} has no {timeframe_name(bar)} bars, only {', '.join(offered)}. "
            "Fetch finer ones, and resample them with data.timeframe."
        )

    def _elsewhere(self) -> str:
        return "use the exchange `binance-archive`" if self.name == "binance" else _IMPORT

    def _request(self, call: Callable[[], Any]) -> Any:
        def attempt() -> Any:
            self.client.last_json_response = None
            try:
                answer = call()
            except ccxt.BaseError as error:
                raise self._explain(error) from None
            except (TypeError, ValueError, LookupError, AttributeError) as error:
                raise TransientError(f"its answer cannot be read: {error}") from None
            # ccxt reads a proxy's or a maintenance page as an empty list.
            if self.client.last_json_response is None:
                raise TransientError("its answer is not JSON")
            return answer

        return with_retries(attempt, self.name, self._sleep)

    def _explain(self, error: ccxt.BaseError) -> Exception:
        response = getattr(error.__context__, "response", None)
        status = getattr(response, "status_code", 0)
        if status in (403, 451):
            return CoinassayError(
                f"{self.name} blocks requests from your region or network (HTTP {status}). "
                f"Choose an exchange that serves your region, or {self._elsewhere()}."
            )
        if isinstance(error, ccxt.OperationFailed) or status == 429 or status >= 500:
            retry_after = None if response is None else response.headers.get("Retry-After")
            return TransientError(f"{type(error).__name__}: {error}", retry_after)
        return InputError(
            f"{self.name} refused the request ({error!s:.300}). Try a more recent period, "
            f"or {self._elsewhere()}."
        )


def _moved(urls: Any, origin: str) -> Any:
    if isinstance(urls, dict):
        return {key: _moved(url, origin) for key, url in urls.items()}
    return re.sub(r"^https?://[^/]+", lambda _: origin, urls) if isinstance(urls, str) else urls
