"""The candles that a config describes, fetched first if it names an exchange."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from coinassay.config.model import Config
from coinassay.data.bars import Bars, as_time
from coinassay.data.candles import Candles
from coinassay.data.funding import Span, with_funding
from coinassay.data.funding_stamps import refuse_early_funding
from coinassay.data.instruments import (
    as_perpetuals,
    funded_columns,
    has_both_kinds,
    instruments_of,
    pair_of,
)
from coinassay.data.joining import join, shared_bar
from coinassay.data.naming import parse_timeframe, store_name
from coinassay.data.settings import DataSettings, span
from coinassay.errors import InputError
from coinassay.exchanges.batch import Progress
from coinassay.exchanges.fetching import (
    fetch,
    fetch_funding,
    names_perpetuals,
    open_source,
)
from coinassay.exchanges.sources import Source
from coinassay.importing.candles import read_coins
from coinassay.importing.funding import read_funding


class Loaded(NamedTuple):
    candles: Candles
    finer: dict[str, Bars]
    """The shorter bars that the store holds of each column, where it has any."""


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
    return _loaded(settings, warmup_bars, progress).candles


def _loaded(settings: DataSettings, warmup_bars: int | None, progress: Progress | None) -> Loaded:
    source = _fetched(settings, warmup_bars, progress)
    coins = read_instruments(settings, settings.symbols, settings.timeframe)
    start = None
    if settings.train and warmup_bars is not None:
        start = settings.train[0] - warmup_bars * pd.Timedelta(shared_bar(coins))
    return _joined(coins, settings, start, source)


def load_for(
    config: Config, warmup_bars: int | None = None, progress: Progress | None = None
) -> Loaded:
    """As `load`, or for a portfolio the columns that its members trade, which are not fetched."""
    data, portfolio, kind = config.data, config.portfolio, config.market.kind
    if portfolio is None:
        return _loaded(data, warmup_bars, progress)
    coins = read_instruments(data, data.symbols, data.timeframe, lenient=True)
    stored = set(instruments_of(list(coins), kind))
    wanted = set(map(store_name, data.symbols or ()))
    for member in portfolio.members:
        for each in member.instruments:
            if each not in stored and (each.pair in wanted or not wanted):
                is_second = each.perpetual and data.perpetuals
                raise InputError(
                    f"The member {member.name} trades {each.pair}, which "
                    f"{data.perpetuals if is_second else data.path} lacks. Fetch or import it."
                )
    return _joined({name: coins[name] for name in portfolio.held(list(coins), kind)}, data)


def _joined(
    coins: dict[str, Bars],
    settings: DataSettings,
    start: datetime | None = None,
    source: Source | None = None,
) -> Loaded:
    candles = join(coins, start, settings.test[1] if settings.test else None)
    if settings.perpetuals and not has_both_kinds(candles.symbols):
        raise InputError(f"{settings.perpetuals} has no bars in this period. Fetch or import them.")
    if settings.funding is not None:
        candles = _funded(candles, settings.funding, source)
    return Loaded(candles, {name: bars.finer for name, bars in coins.items() if bars.finer})


def read_instruments(
    settings: DataSettings,
    pairs: Sequence[str] | None,
    timeframe: str | None,
    lenient: bool = False,
) -> dict[str, Bars]:
    """The bars of these pairs by their column's name, from one store or both."""
    coins = read_coins([settings.path], pairs, timeframe, lenient=lenient)
    if settings.perpetuals is None:
        return coins
    if any(bars.perpetual for bars in coins.values()):
        raise InputError(
            f"{settings.path} holds perpetuals. Point data.path at spot candles, and "
            "data.perpetuals at these."
        )
    perpetuals = read_coins([settings.perpetuals], pairs, timeframe, lenient=lenient)
    # Past the end of the older store, its legs would seem delisted and leave the others unhedged.
    end = min(max(bars.times[-1] for bars in store.values()) for store in (coins, perpetuals))
    both = coins | as_perpetuals(perpetuals)
    return {name: bars[bars.times <= end] for name, bars in both.items() if bars.times[0] <= end}


def _fetched(
    settings: DataSettings, warmup_bars: int | None, progress: Progress | None
) -> Source | None:
    """Fetch the candles if the config names an exchange. Returns where any funding is to be had."""
    symbols, timeframe = settings.symbols, settings.timeframe
    if not (settings.exchange and symbols and timeframe and settings.train and settings.test):
        return None
    if settings.perpetuals:
        stores = [(settings.path, False), (settings.perpetuals, True)]
    else:
        stores = [(settings.path, settings.funding is not None or names_perpetuals(symbols))]
    period = (settings.train[0] - (warmup_bars or 0) * parse_timeframe(timeframe), settings.test[1])
    for path, perpetual in stores:
        source = open_source(settings.exchange, perpetual)
        fetch(source, symbols, timeframe, *period, path, progress=progress, for_run=True)
    return source


def _funded(candles: Candles, path: Path, source: Source | None) -> Candles:
    path, columns = path.expanduser(), funded_columns(candles.symbols)
    pairs = tuple(pair_of(candles.symbols[column]) for column in columns)
    contracts = replace(candles.of(columns), symbols=pairs)
    is_new = source is not None and not path.is_file() and not any(path.glob("[!.]*"))
    paid = {} if is_new else read_funding([path], pairs)
    if source is not None and (lacking := _unfunded(with_funding(contracts, paid))):
        fetch_funding(source, list(lacking), *span(candles), path, lives=lacking, for_run=True)
        paid = read_funding([path], pairs)
    refuse_early_funding(contracts, paid)
    return with_funding(candles, paid)


def _unfunded(candles: Candles) -> dict[str, Span]:
    """For each coin whose funding is unknown on some bars, the period that holds them."""
    assert candles.funding is not None
    lacking = {}
    for symbol, unknown in zip(candles.symbols, np.isnan(candles.funding).T, strict=True):
        if len(times := candles.times[unknown]):
            lacking[symbol] = as_time(times[0]), as_time(times[-1] + candles.bar)
    return lacking
