"""The [data] section of a config, and the candles and periods that it describes."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Self

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, field_validator, model_validator

from coinassay.data.bars import as_time
from coinassay.data.candles import Candles
from coinassay.data.fetching import Progress, fetch, fetch_funding, names_perpetuals, open_source
from coinassay.data.funding import read_funding, with_funding
from coinassay.data.joining import join, shared_bar
from coinassay.data.naming import parse_timeframe, store_name, time_name, timeframe_name
from coinassay.data.reading import read_coins
from coinassay.data.sources import Source
from coinassay.errors import InputError
from coinassay.settings import Settings
from coinassay.tables import parse_time

TEST_SHARE = 0.25


def _parse_period(value: object) -> tuple[datetime, datetime]:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError('a period is a start and an end, like ["2022-05-01", "2022-06-28"]')
    start, end = map(parse_time, value)
    if start >= end:
        raise ValueError(f"{_name((start, end))} is empty: its end must come after its start")
    return start, end


def _name(period: tuple[datetime, datetime]) -> str:
    return f"[{time_name(period[0])}, {time_name(period[1])})"


Period = Annotated[tuple[datetime, datetime], BeforeValidator(_parse_period)]


class DataSettings(Settings):
    """Where the candles are, and which of them train and test the agent."""

    path: Path
    """A candle store, a candle file or a folder of candle files."""

    funding: Path | None = None
    """A funding store, or files of funding rates. Perpetuals need it."""

    train: Period | None = None
    """The period [start, end) to search and train on, in UTC. By default, all before the test."""

    test: Period | None = None
    """The period [start, end) held back for the final backtest. By default, the last 25%."""

    symbols: tuple[str, ...] | None = None
    """The coins to trade, like ["BTC/USDT", "ETH/USDT"]. By default, all that `path` holds."""

    timeframe: str | None = None
    """The length of a bar, like "5m" or "1h". Finer candles are resampled."""

    exchange: str | None = None
    """Where to fetch what `path` lacks, like "binance" or "binance-archive". With
    `funding`, it fetches perpetuals and their funding."""

    @field_validator("symbols", mode="before")
    @classmethod
    def _split_symbols(cls, value: object) -> object:
        return value.replace(",", " ").split() if isinstance(value, str) else value

    @field_validator("symbols")
    @classmethod
    def _check_symbols(cls, symbols: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if symbols is not None and not 0 < len(set(map(store_name, symbols))) == len(symbols):
            raise ValueError("name at least one coin, and each only once")
        return symbols

    @field_validator("timeframe")
    @classmethod
    def _spell_timeframe(cls, text: str | None) -> str | None:
        return None if text is None else timeframe_name(parse_timeframe(text))

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.train and self.test and self.test[0] < self.train[1]:
            problem = "overlaps" if self.train[0] < self.test[1] else "comes before"
            raise ValueError(
                f"the test period {_name(self.test)} {problem} the training period "
                f"{_name(self.train)}. Start it at or after the end of training"
            )
        if self.exchange is not None:
            needed = ("symbols", "timeframe", "train", "test")
            if missing := [name for name in needed if getattr(self, name) is None]:
                raise ValueError(f"to fetch from an exchange, also set {' and '.join(missing)}")
        return self


def load(
    settings: DataSettings,
    warmup_bars: int | None = None,
    progress: Progress | None = None,
) -> Candles:
    """The candles of a config, first fetching what is missing if it names an exchange.

    They run from `warmup_bars` before training (None: from the first bar) to the end of the test
    period, so a store that grows later gives the same candles. With `data.funding` they carry
    their funding, which is NaN where it is unknown: see `require_funding`.
    """
    symbols, timeframe = settings.symbols, settings.timeframe
    source = None
    if settings.exchange and symbols and timeframe and settings.train and settings.test:
        perpetual = settings.funding is not None or names_perpetuals(symbols)
        source = open_source(settings.exchange, perpetual)
        first = settings.train[0] - (warmup_bars or 0) * parse_timeframe(timeframe)
        period = (first, settings.test[1])
        fetch(source, symbols, timeframe, *period, settings.path, progress=progress, for_run=True)
    coins = read_coins([settings.path], symbols, timeframe)
    start = None
    if settings.train and warmup_bars is not None:
        start = settings.train[0] - warmup_bars * pd.Timedelta(shared_bar(coins))
    candles = join(coins, start, settings.test[1] if settings.test else None)
    return candles if settings.funding is None else _funded(candles, settings.funding, source)


def _funded(candles: Candles, path: Path, source: Source | None) -> Candles:
    path = path.expanduser()
    is_new = source is not None and not path.is_file() and not any(path.glob("[!.]*"))
    funded = with_funding(candles, {} if is_new else read_funding([path], candles.symbols))
    assert funded.funding is not None
    lacking = {}
    for symbol, unknown in zip(candles.symbols, np.isnan(funded.funding).T, strict=True):
        if len(times := candles.times[unknown]):
            lacking[symbol] = as_time(times[0]), as_time(times[-1] + candles.bar)
    if source is None or not lacking:
        return funded
    fetch_funding(source, list(lacking), *_span(candles), path, lives=lacking)
    return with_funding(candles, read_funding([path], candles.symbols))


def period_rows(settings: DataSettings, candles: Candles) -> tuple[range, range]:
    """The rows of the training period and of the test period."""
    train, test = (
        None if period is None else _rows(name, period, candles)
        for name, period in (("train", settings.train), ("test", settings.test))
    )
    if test is None:
        test = range(train.stop if train else round(len(candles) * (1 - TEST_SHARE)), len(candles))
    if train is None:
        train = range(test.start)
    if not train or not test:
        raise InputError(
            f"No bars are left for data.{'test' if train else 'train'}: the candles cover "
            f"{_name(_span(candles))}. Set both periods within that."
        )
    return train, test


def _span(candles: Candles) -> tuple[datetime, datetime]:
    return candles.times[0], candles.times[-1] + candles.bar


def _rows(name: str, period: tuple[datetime, datetime], candles: Candles) -> range:
    rows = candles.rows(*map(pd.Timestamp, period))
    # A weekend or an outage may fall at either end; more than that is another experiment.
    if len(rows) < max(1, 0.9 * ((period[1] - period[0]) // candles.bar)):
        raise InputError(
            f"data.{name} is {_name(period)}, but the candles cover {_name(_span(candles))}. "
            "Change the period, or fetch the rest."
        )
    return rows
