"""Bars from files: a store, an exchange's archive or whatever a site exported."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from coinassay.data.bars import Bars, as_step, bar_length, check_bars, merge, resample
from coinassay.data.layouts import Layout, find_layouts
from coinassay.data.naming import (
    pair_in_name,
    parse_timeframe,
    store_name,
    ticker_in_name,
    timeframe_name,
)
from coinassay.errors import InputError
from coinassay.tables import Header, Table, is_table_file, read_table

MAX_COINS = 2000
ADJUSTED = b"coinassay.adjusted_close"  # a key in a stored file's metadata
VOLUME_UNIT = b"coinassay.volume_unit"
PERPETUAL = b"coinassay.perpetual"


def read_coins(
    paths: Iterable[Path | str],
    symbols: Sequence[str] | None = None,
    timeframe: str | None = None,
    rename: str | None = None,
) -> dict[str, Bars]:
    """Each coin's sorted bars from files and folders of files, by store name.

    `symbols` picks coins and orders them; a lone symbol also names a file that does not name its
    coin. `rename` names the coin whatever the files say.
    """
    target = None if timeframe is None else as_step(parse_timeframe(timeframe))
    wanted = [store_name(symbol) for symbol in symbols or ()]
    paths = [Path(path).expanduser() for path in paths]
    files = [file for path in paths for file in _files_in(path)]
    parts: dict[str, list[Bars]] = defaultdict(list)
    unwanted = {file for file in files if len(files) > 1 and _stores_another_coin(file, wanted)}
    others = {file.stem for file in unwanted}
    for file, coins in _read_ahead([file for file in files if file not in unwanted]):
        for name, bars in coins:
            name = name or (store_name(rename) if rename else ticker_in_name(file))
            name = name or (wanted[0] if len(wanted) == 1 else None)
            if name is None:
                raise InputError(
                    f"{file} does not say which coin it holds. Give the symbol (--symbol, or "
                    "data.symbols in a config), or name the file like BTCUSDT.csv."
                )
            if wanted and name not in wanted:
                others.add(name)
                continue
            check_bars(bars)
            parts[name].append(bars)
        _check_coin_count(len(parts), file)
    if missing := [name for name in wanted if name not in parts]:
        raise InputError(
            f"There are no candles for {', '.join(missing)} in {paths[0]}, only for "
            f"{', '.join(sorted({*parts, *others})):.300}. Fetch or import them, or leave them out."
        )
    if rename:
        if len(parts) > 1:
            raise InputError(
                f"The files hold several coins ({', '.join(sorted(parts)):.200}), so they cannot "
                f"all be {rename}. Leave the symbol out, or import one coin at a time."
            )
        parts = {store_name(rename): parts.popitem()[1]}
    return {
        name: _assemble(parts.pop(name), target) for name in dict.fromkeys(wanted or sorted(parts))
    }


def _stores_another_coin(file: Path, wanted: list[str]) -> bool:
    """A store's file is named after its coin, so it can be passed over unread."""
    stored = file.suffix == ".parquet" and file.stem.isupper() and file.stem.isalnum()
    return stored and bool(wanted) and file.stem not in wanted


def _read_ahead(files: list[Path]) -> Iterator[tuple[Path, list[tuple[str | None, Bars]]]]:
    with ThreadPoolExecutor(2) as threads:
        yield from threads.map(lambda file: (file, list(read_file(file))), files)


def _check_coin_count(count: int, path: Path) -> None:
    if count > MAX_COINS:
        raise InputError(f"{path} takes the coins past the limit of {MAX_COINS:,}. Use fewer.")


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [
        file
        for file in sorted(path.rglob("*"))
        if file.is_file()
        and is_table_file(file)
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]
    if not files:
        raise InputError(f"{path} holds no candle files. Fill it with `coinassay data fetch`.")
    return files


def _assemble(parts: list[Bars], target: np.timedelta64 | None) -> Bars:
    """One coin's files as one series. Of several timeframes, those that fit the target count."""
    # A few rows say little about their timeframe.
    lengths = [
        bar_length(part.times) if len(parts) > 1 and len(part) > 9 else None for part in parts
    ]
    sources = {length: part.source for length, part in zip(lengths, parts, strict=True) if length}
    groups = [parts]
    if len(sources) > 1:
        usable = sorted((n for n in sources if target and not target % n), reverse=True)
        if not usable:
            found = " and ".join(f"{timeframe_name(k)} bars in {v}" for k, v in sources.items())
            raise InputError(f"One coin has {found}. Give the timeframe that you want.")
        pairs = list(zip(parts, lengths, strict=True))
        groups = [[part for part, n in pairs if (n or usable[0]) == length] for length in usable]
    if target is None:
        return merge(parts)
    bars, *finer = (resample(merge(group), target) for group in groups)
    for others in finer:  # their sums differ a little from the vendor's, so they only fill in
        if new := others[~np.isin(others.times, bars.times)]:
            bars = merge([bars, new])
    if not bars:
        raise InputError(f"{bars.source} is too short for one {timeframe_name(target)} bar.")
    return bars


def read_file(path: Path) -> Iterator[tuple[str | None, Bars]]:
    """A file's bars, unchecked and unsorted, under each coin's store name if the file gives it."""

    def needed(header: Header) -> set[int]:
        columns = {header.time_column, header.clock_column}
        for layout in find_layouts(header, path):
            columns |= {*layout.prices, *layout.volumes, layout.symbol_column}
        return {column for column in columns if column is not None}

    table = read_table(path, needed)
    times = _open_times(table)
    found = False
    for layout in find_layouts(table.header, path):
        for symbol, bars in _by_symbol(table, layout, _bars(table, layout, times)):
            # Yahoo writes a row of nulls for a day without prices.
            present = ~np.isnan(bars.values[:4]).all(axis=0)
            if present.any():
                found = True
                yield symbol, bars if present.all() else bars[present]
    if not found:
        raise InputError(f"{path} has no prices. Export it again.")


def _release(table: Table, column: int) -> None:
    """Let go of a column that has been read, so that a large file is never in memory twice."""
    if table.columns.pop(column).nbytes > 2**24:
        pa.default_memory_pool().release_unused()


def _open_times(table: Table) -> np.ndarray:
    column = table.time_column
    assert column is not None  # find_layouts has refused the file otherwise
    times = table.times(column).astype("datetime64[ms]")
    _release(table, column)
    seconds = times[:100].astype(np.int64) % 60_000 / 1000
    if not table.header.stamps_closes and (seconds < 59).any():
        return times
    # Stamped with its close, as 00:05:00 or as 00:04:59.999.
    step = bar_length(times)
    if step is None:
        raise InputError(f"{table.path} has one bar and no open time. Add that column.")
    unit = min(step, np.timedelta64(60_000, "ms"))
    return times + (np.datetime64(0, "ms") - times) % unit - step


def _bars(table: Table, layout: Layout, times: np.ndarray) -> Bars:
    values = np.empty((5, len(table)))
    for row, column in enumerate((*layout.prices, layout.volumes[0])):
        values[row] = table.numbers(column, allow_missing=True)
        _release(table, column)
    _, high, low, close, volume = values
    if len(layout.volumes) > 1:
        # CryptoDataDownload swaps its two volumes in places. Quote over base is a traded price.
        other = table.numbers(layout.volumes[1], allow_missing=True)

        def is_base(base: np.ndarray, quote: np.ndarray) -> np.ndarray:
            return (quote >= base * low * 0.9) & (quote <= base * high * 1.1)

        with np.errstate(all="ignore"):
            values[4] = np.where(is_base(other, volume) & ~is_base(volume, other), other, volume)
    # FinRL saves the adjusted close with the other prices as traded. One such bar is a typo.
    below = int(np.count_nonzero((close < low * 0.9999) & (close > 0)))
    adjusted = ADJUSTED in table.metadata or below >= max(5, len(close) / 10)
    unit: Any = table.metadata.get(VOLUME_UNIT, b"base").decode()
    perpetual = PERPETUAL in table.metadata
    return Bars(times, values, str(table.path), table.row_numbers, adjusted, unit, perpetual)


def _by_symbol(table: Table, layout: Layout, bars: Bars) -> Iterator[tuple[str | None, Bars]]:
    if layout.symbol_column is None:
        yield store_name(layout.symbol) if layout.symbol else pair_in_name(table.path), bars
        return
    labels, codes = table.categories(layout.symbol_column)
    _release(table, layout.symbol_column)
    _check_coin_count(len(labels), table.path)
    order = codes.astype(np.int16).argsort(kind="stable")  # a radix sort, for 16 bits
    for label, rows in zip(labels, np.split(order, np.bincount(codes).cumsum()), strict=False):
        try:
            name = store_name(label)
        except InputError as error:
            raise InputError(f"{table.where(rows[0])}: {error}") from None
        yield name, bars if len(labels) == 1 else bars[rows]
