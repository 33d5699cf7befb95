"""Filling a store from an exchange: only what is missing, and saved as it comes."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd

from coinassay.data.bars import Bars, as_step, as_time, bar_length, ceil_time, floor_time, merge
from coinassay.data.naming import parse_timeframe, store_name, time_name, timeframe_name
from coinassay.data.sources import Page, Source
from coinassay.data.store import check_timeframe, read_ledger, read_stored, write_bars, writing
from coinassay.errors import InputError
from coinassay.tables import parse_time, plain_name

Progress = Callable[[str, int, int], None]  # a symbol, its bars done, and its bars in all
Span = tuple[np.datetime64, np.datetime64]

MAX_BARS = 20_000_000  # of one coin in one fetch: 38 years of minutes
_SAVE_BARS = 5000


@dataclass(frozen=True)
class Fetched:
    """What a store holds of one coin after a fetch."""

    bars: Bars
    added: int
    skipped: int  # rows from the source that were impossible or off the grid, and are now gaps


def fetch(
    exchange: str | Source,
    symbols: Sequence[str],
    timeframe: str,
    start: datetime | str,
    end: datetime | str | None,
    folder: Path | str,
    *,
    progress: Progress | None = None,
    finer_will_do: bool = False,
) -> dict[str, Fetched]:
    """Add to a store the closed bars in [start, end) that it lacks. No `end` means until now.

    `exchange` is a ccxt name or "binance-archive". What has been asked for once is not asked for
    again, even where the exchange had nothing, so a complete store needs no network. With
    `finer_will_do`, a coin stored in a finer timeframe is extended in that one.
    """
    source = open_source(exchange) if isinstance(exchange, str) else exchange
    folder, bar = Path(folder).expanduser(), parse_timeframe(timeframe)
    first = ceil_time(as_time(parse_time(start)), as_step(bar))
    stop = source.closed_until(bar)
    if end is not None:
        stop = min(stop, ceil_time(as_time(parse_time(end)), as_step(bar)))
    if first >= stop:
        raise InputError(
            f"The period from {time_name(first)} holds no closed bar. End it after its start, and "
            f"start it before {time_name(source.closed_until(bar))}, where {source.name} ends."
        )
    if (stop - first) // as_step(bar) > MAX_BARS:
        raise InputError(f"That is more than {MAX_BARS:,} bars of a coin. Use a shorter period.")

    def open_coin(symbol: str) -> _Coin:
        return _Coin.open(folder, symbol, source.origin, as_step(bar), finer_will_do)

    # A misspelt last symbol should not be found an hour in.
    for coin in map(open_coin, symbols):
        if spans := coin.missing(first, stop):
            source.check(coin.symbol, pd.Timedelta(coin.step), pd.Timestamp(spans[0][0]))
    results = {}
    for symbol in symbols:
        coin = open_coin(symbol)
        if coin.missing(first, stop):
            with writing(folder):
                coin = open_coin(symbol)
                coin.fill(source, first, stop, progress or (lambda *_: None))
        if coin.bars is None or not coin.bars.between(first, stop):
            advice = source.no_bars_advice()
            if coin.skipped:
                advice = (
                    "Its bars do not open on the UTC grid or are unsound. Try a finer timeframe."
                )
            raise InputError(
                f"{source.name} has no {timeframe_name(bar)} bars of {symbol} from "
                f"{time_name(first)} to {time_name(stop)}. {advice}"
            )
        results[store_name(symbol)] = Fetched(coin.bars, coin.added, coin.skipped)
    return results


def open_source(name: str) -> Source:
    if plain_name(name) == "binancearchive":
        from coinassay.data.archives import BinanceArchive

        return BinanceArchive()
    from coinassay.data.exchange import Exchange

    return Exchange(name)


@dataclass
class _Coin:
    """A coin's file while it is being filled. Its ledger is saved in it, so the two agree."""

    folder: Path
    symbol: str
    origin: str
    step: np.timedelta64
    bars: Bars | None
    asked: list[Span]
    added: int = 0
    skipped: int = 0
    unsaved: list[Page] = field(default_factory=list)

    @classmethod
    def open(
        cls, folder: Path, symbol: str, origin: str, step: np.timedelta64, finer_will_do: bool
    ) -> "_Coin":
        bars = read_stored(folder, store_name(symbol))
        if bars is None:
            return cls(folder, symbol, origin, step, None, [])
        ledger = json.loads(read_ledger(folder, store_name(symbol)) or "{}")
        if ledger.get("exchange", origin) != origin:
            raise InputError(
                f"{bars.source} holds prices from {ledger['exchange']}, so those of {origin} "
                "cannot be added to it. Use another folder."
            )
        own = np.timedelta64(ledger["bar_ms"], "ms") if ledger else bar_length(bars.times)
        if finer_will_do and own and not step % own:
            step = own
        check_timeframe(bars, step)
        if floor_time(bars.times[0], step) != bars.times[0]:
            raise InputError(f"The bars in {bars.source} are off the UTC grid. Use another folder.")
        breaks = np.flatnonzero(np.diff(bars.times) > step)
        held = zip(
            bars.times[np.r_[0, breaks + 1]], bars.times[np.r_[breaks, -1]] + step, strict=True
        )
        asked = np.array(ledger.get("asked", []), "datetime64[ms]")
        return cls(folder, symbol, origin, step, bars, _union([*held, *map(tuple, asked)]))

    def missing(self, start: np.datetime64, end: np.datetime64) -> list[Span]:
        edges = [start, *(np.clip(time, start, end) for span in self.asked for time in span), end]
        return [(a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if a < b]

    def fill(
        self, source: Source, start: np.datetime64, end: np.datetime64, progress: Progress
    ) -> None:
        spans = self.missing(start, end)
        total, done = sum(int((b - a) // self.step) for a, b in spans), 0
        progress(self.symbol, 0, total)
        try:
            for first, stop in spans:
                period = pd.Timestamp(first), pd.Timestamp(stop)
                for page in source.pages(self.symbol, pd.Timedelta(self.step), *period):
                    self._add(page)
                    done += int((page.end - page.start) // self.step)
                    progress(self.symbol, done, total)
        finally:
            self._save()
        progress(self.symbol, total, total)

    def _add(self, page: Page) -> None:
        self.unsaved.append(page)
        self.skipped += page.skipped
        # Each save rewrites the file. Spacing them by its size keeps the total work linear.
        enough = max(_SAVE_BARS, len(self.bars or ()) // 10)
        if page.bars and sum(len(page.bars) for page in self.unsaved) >= enough:
            self._save()

    def _save(self) -> None:
        pages, self.unsaved = self.unsaved, []
        parts = [bars for bars in (self.bars, *(page.bars for page in pages)) if bars]
        if not pages or not parts:
            return
        self.bars = merge(parts)
        self.added += sum(len(page.bars) for page in pages)
        self.asked = _union([*self.asked, *((page.start, page.end) for page in pages)])
        ledger = {
            "exchange": self.origin,
            "bar_ms": int(self.step.astype(np.int64)),
            "asked": np.array(self.asked).astype(str).tolist(),
        }
        write_bars(self.folder, store_name(self.symbol), self.bars, json.dumps(ledger).encode())


def _union(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        elif start < end:
            merged.append((start, end))
    return merged
