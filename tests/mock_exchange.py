"""An exchange on loopback that speaks Binance's API and archives, and OKX's fixed windows.

with MockExchange({"BTC/USDT": made_up_bars("2024-01-01", 500)}, now=clock) as mock:
    Exchange("binance", url=mock.url, now=clock, sleep=...)  # or $COINASSAY_EXCHANGE_URL
"""

import hashlib
import io
import json
import threading
import zipfile
from collections import deque
from datetime import UTC, datetime
from email.utils import format_datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pandas as pd

COLUMNS = ["open", "high", "low", "close", "volume"]


def made_up_bars(start, count, bar="5min", seed=0):
    """A random walk in cents, indexed by each bar's open."""
    random = np.random.default_rng(seed)
    prices = 1000 * np.exp(random.normal(0, 0.002, count + 1).cumsum())
    open_, close = prices[:-1], prices[1:]
    high, low = np.maximum(open_, close) + 0.5, np.minimum(open_, close) - 0.5
    values = np.column_stack([open_, high, low, close, random.uniform(1, 90, count)]).round(2)
    times = pd.date_range(start, periods=count, freq=bar, tz="UTC", unit="ms", name="timestamp")
    return pd.DataFrame(values, times, COLUMNS)


class MockExchange:
    """Serves every bar that has opened by `now()`, so the open one too, with a wrong close.

    `bars` maps pairs to frames of one timeframe; leave rows out for an outage. Each request for
    candles takes the next of `faults`: None, an HTTP status, (status, Retry-After), "drop",
    "cut", "html", "empty", "oldest", "newest", "corrupt", or a function to call first.
    """

    def __init__(self, bars, now=lambda: datetime.now(UTC), halted=(), delisted=()):
        self.bars, self.now, self.halted, self.delisted = bars, now, halted, delisted
        self.faults = deque()
        self.blocked = False
        self.requests = []  # (path, query) of every request
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.exchange = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @property
    def candle_requests(self):
        return [query for path, query in self.requests if _is_for_candles(path)]

    def answer(self, path, query, fault):
        listed = [pair for pair in self.bars if pair not in self.delisted]
        if path == "/api/v3/exchangeInfo":
            return {"symbols": [self._binance_market(pair) for pair in listed]}
        if path == "/api/v5/public/instruments":
            return {"code": "0", "msg": "", "data": [self._okx_market(pair) for pair in listed]}
        if path == "/api/v3/klines":
            # Both ends are inclusive, and without an end it skips forward over gaps.
            rows = self._rows(
                query["symbol"], int(query["startTime"]), int(query.get("endTime", 2**62))
            )
            rows = _shortened(rows[: min(int(query.get("limit", 500)), 1000)], fault)
            return [
                [time, *map(str, values), time + 1, "0", 1, "0", "0", "0"] for time, *values in rows
            ]
        if path in ("/api/v5/market/candles", "/api/v5/market/history-candles"):
            # Both ends are exclusive, and the newest bars come first.
            rows = self._rows(query["instId"], int(query["before"]) + 1, int(query["after"]) - 1)
            rows = _shortened(rows[-min(int(query["limit"]), 300) :], fault)
            data = [[*map(str, row), "0", "0", "1"] for row in reversed(rows)]
            return {"code": "0", "msg": "", "data": data}
        if path.startswith("/data/spot/monthly/klines/"):
            return self._archive(*path.split("/")[5:], fault)
        return None

    def _rows(self, market, first, last):
        plain = market.replace("-", "")
        frame = next((f for pair, f in self.bars.items() if pair.replace("/", "") == plain), None)
        if frame is None:
            return []
        times = frame.index.as_unit("ms").asi8
        now = int(self.now().timestamp() * 1000)
        chosen = (times >= first) & (times <= min(last, now))
        values = frame[COLUMNS].to_numpy()[chosen]
        still_open = times[chosen] + np.diff(times).min() > now
        values[still_open, 3] = values[still_open, 0]
        return [
            [time, *row] for time, row in zip(times[chosen].tolist(), values.tolist(), strict=True)
        ]

    def _archive(self, pair, timeframe, file, fault):
        name = file.removesuffix(".CHECKSUM")
        month = np.datetime64(name.removeprefix(f"{pair}-{timeframe}-").removesuffix(".zip"))
        first, end = (int(m.astype("datetime64[ms]").astype(int)) for m in (month, month + 1))
        rows = self._rows(pair, first, end - 1)
        if not rows:
            return None
        unit = 1000 if month >= np.datetime64("2025-01") else 1  # microseconds from 2025
        text = "".join(
            ",".join(map(str, [t * unit, *row, 0, 0, 0, 0, 0, 0])) + "\n" for t, *row in rows
        )
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            archive.writestr(zipfile.ZipInfo(name.replace(".zip", ".csv")), text)
        if name != file:
            return f"{hashlib.sha256(content.getvalue()).hexdigest()}  {name}\n".encode()
        return content.getvalue() + (b"!" if fault == "corrupt" else b"")

    def _binance_market(self, pair):
        base, quote = pair.split("/")
        return {
            "symbol": base + quote,
            "status": "BREAK" if pair in self.halted else "TRADING",
            "baseAsset": base,
            "quoteAsset": quote,
            "orderTypes": ["LIMIT", "MARKET"],
            "isSpotTradingAllowed": True,
            "filters": [
                {"filterType": "PRICE_FILTER", "minPrice": "0.01", "tickSize": "0.01"},
                {"filterType": "LOT_SIZE", "minQty": "0.00001", "stepSize": "0.00001"},
                {"filterType": "NOTIONAL", "minNotional": "5"},
            ],
        }

    def _okx_market(self, pair):
        base, quote = pair.split("/")
        return {
            "instId": f"{base}-{quote}",
            "instType": "SPOT",
            "baseCcy": base,
            "quoteCcy": quote,
            "state": "suspend" if pair in self.halted else "live",
            "tickSz": "0.01",
            "lotSz": "0.00001",
            "minSz": "0.00001",
        }


def _is_for_candles(path):
    return path.endswith(("klines", "candles", ".zip"))


def _shortened(rows, fault):
    return {"empty": [], "oldest": rows[:7], "newest": rows[-7:]}.get(fault, rows)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        exchange, url = self.server.exchange, urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        exchange.requests.append((url.path, query))
        fault = exchange.faults.popleft() if exchange.faults and _is_for_candles(url.path) else None
        if callable(fault):
            fault = fault()
        if exchange.blocked:
            self._send(451, {"code": 0, "msg": "Service unavailable from a restricted location."})
        elif isinstance(fault, int):
            self._send(fault, b"The server cannot answer.")
        elif isinstance(fault, tuple):
            self._send(fault[0], {"code": -1003, "msg": "Too many requests."}, retry_after=fault[1])
        elif fault == "html":
            self._send(200, b"<html><body>Under maintenance</body></html>")
        elif fault != "drop":
            answer = exchange.answer(url.path, query, fault)
            self._send(404 if answer is None else 200, answer, cut=fault == "cut")

    def _send(self, status, body, retry_after=None, cut=False):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if retry_after is not None:
            self.send_header("Retry-After", str(retry_after))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if cut else body)

    def date_time_string(self, timestamp=None):
        return format_datetime(self.server.exchange.now())

    def log_message(self, *_):
        pass
