"""Bars from files (a store, an exchange's archive or whatever a site exported) and into a store."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path

import numpy as np

from coinassay.data.bars import FEW_BARS, Bars, as_step, bar_length, check_bars, merge, resample
from coinassay.data.candles import Candles
from coinassay.data.joining import join
from coinassay.data.naming import parse_timeframe, some_of, store_name, timeframe_name
from coinassay.data.store import check_timeframe, read_ledger, read_stored, write_bars, writing
from coinassay.errors import CoinassayError, InputError
from coinassay.importing.candle_file import FileBars, read_candle_file
from coinassay.importing.coins import check_coin_count, files_in, says_perpetual, ticker_in_name
from coinassay.importing.mending import mend
from coinassay.importing.open_interest import is_open_interest, with_open_interest
from coinassay.importing.volumes import with_volume_units
from coinassay.tables import Columns
from coinassay.threads import THREADS, background, in_threads

_SHOWN_NOTES = 10
_NEARLY_ALL = 0.95  # of the period, which finer bars must span for late orders to fill on them
# Kept beside the candles of futures, and shaped like them.
_NOT_CANDLES = re.compile(
    r"(?i)[-_](mark|funding_?rate|premium_?index)\b|\d[mhd]-index\.|^leverage_tiers"
)
_log = logging.getLogger(__name__)


def import_files(
    paths: Iterable[Path | str],
    folder: Path | str,
    symbol: str | None = None,
    timeframe: str | None = None,
    *,
    columns: Columns | None = None,
    timezone: str | None = None,
) -> dict[str, Bars]:
    """Add the candles in files and folders of files to a store, and return what it then holds
    of those coins. Nothing is written unless every file is sound and agrees with the store.

    `columns` says what the files' columns mean (see `Columns`), and `timezone` is the zone of
    times that have no offset, like "Asia/Seoul" or "+09:00".
    """
    folder = Path(folder).expanduser()
    coins = read_coins(paths, None, timeframe, symbol, columns=columns, timezone=timezone)
    with writing(folder):
        changed = []
        for name, bars in coins.items():
            if stored := read_stored(folder, name):
                coins[name] = _added_to(stored, bars)
            if not stored or _summary(coins[name]) != _summary(stored):
                changed.append(name)
        _write(folder, coins, changed)
    return coins


def _added_to(stored: Bars, bars: Bars) -> Bars:
    if len(bars) > FEW_BARS:
        check_timeframe(stored, bar_length(bars.times))
    # A store may hold a perpetual without saying so, and bars that agree show the same market.
    if bars.perpetual and not np.isin(bars.times, stored.times).any():
        _check_one_market([stored, bars])
    return merge([stored, bars])


def _write(folder: Path, coins: Mapping[str, Bars], changed: list[str]) -> None:
    def save(name: str) -> OSError | None:
        try:
            write_bars(folder, name, coins[name], read_ledger(folder, name))
        except OSError as error:
            return error
        return None

    errors = dict(zip(changed, in_threads(save, changed, threads=4), strict=True))
    if failed := [name for name in changed if errors[name]]:
        done = some_of([name for name in coins if name not in failed]) or "nothing"
        raise CoinassayError(
            f"Could not write to {folder} ({errors[failed[0]]}). Stored: {done}. Not stored, and "
            f"left as they were: {some_of(failed)}. Put that right and run the same command again."
        )


def _summary(bars: Bars) -> tuple[object, ...]:
    """All that adding to a coin can change, since a conflict is refused."""
    known = {name: np.count_nonzero(values >= 0) for name, values in bars.columns.items()}
    return known, np.count_nonzero(bars.volume), bars.adjusted, bars.volume_unit, bars.perpetual


def read_coins(
    paths: Iterable[Path | str],
    symbols: Sequence[str] | None = None,
    timeframe: str | None = None,
    rename: str | None = None,
    *,
    columns: Columns | None = None,
    timezone: str | None = None,
    lenient: bool = False,
) -> dict[str, Bars]:
    """Each coin's sorted bars from files and folders of files, by store name.

    `symbols` picks coins and orders them; a lone symbol also names a file that does not name its
    coin. `rename` names the coin whatever the files say. What is mended is logged as a warning.
    With `lenient`, a symbol that the files lack is left out, unless they lack all.
    """
    target = None if timeframe is None else as_step(parse_timeframe(timeframe))
    wanted = [store_name(symbol) for symbol in symbols or ()]
    paths = [Path(path).expanduser() for path in paths]
    files = [file for path in paths for file in _candle_files(path)]
    interest = [file for file in files if is_open_interest(file)]
    if len(interest) == len(files):
        raise InputError(f"{paths[0]} holds open interest alone. Give it with its coin's candles.")
    unread = {file for file in files if len(files) > 1 and _stores_another_coin(file, wanted)}
    files = [file for file in files if file not in unread and not is_open_interest(file)]
    read = partial(read_candle_file, columns=columns, timezone=timezone)
    with background(THREADS) as threads:
        parts, others = _sound_parts(
            zip(files, threads.map(read, files), strict=True), wanted, rename
        )

    if lenient and parts:
        wanted = [name for name in wanted if name in parts]
    if missing := [name for name in wanted if name not in parts]:
        held = sorted({*parts, *others, *(file.stem for file in unread)})
        raise InputError(
            f"There are no candles for {', '.join(missing)} in {paths[0]}, only for "
            f"{', '.join(held):.300}. Fetch or import them, or leave them out."
        )
    if rename and len(parts) > 1:
        raise InputError(
            f"The files hold several coins ({', '.join(sorted(parts)):.200}), so they cannot "
            f"all be {rename}. Leave the symbol out, or import one coin at a time."
        )
    coins = {}
    for name in dict.fromkeys(wanted or sorted(parts)):
        bars = _assemble(parts.pop(name), target)  # popped, so that no coin is in memory twice
        coins[store_name(rename or name)] = with_open_interest(bars, name, interest)
    return coins


def _sound_parts(
    files: Iterable[tuple[Path, list[FileBars]]], wanted: list[str], rename: str | None
) -> tuple[dict[str, list[Bars]], set[str]]:
    """Each wanted coin's mended and checked bars from each file, and the other coins' names."""
    parts, kept, others, notes = [], set(), set(), list[str]()
    for file, coins in files:
        has_prices = False
        for coin in coins:
            name = coin.name or _name_for(file, rename, wanted)
            if wanted and name not in wanted:
                others.add(name)
                has_prices = True
            elif bars := mend(coin.bars, notes.append):
                check_bars(bars)
                perpetual = bars.perpetual or says_perpetual(rename or "")
                parts.append((name, coin.header, replace(bars, perpetual=perpetual)))
                kept.add(name)
                has_prices = True
        if not has_prices:
            raise InputError(f"{file} has no prices. Export it again.")
        check_coin_count(len(kept), file)
    _tell(notes)
    return with_volume_units(parts, rename), others


def _name_for(file: Path, rename: str | None, wanted: list[str]) -> str:
    """The coin in a file that names no pair."""
    if name := store_name(rename) if rename else ticker_in_name(file):
        return name
    if len(wanted) == 1:
        return wanted[0]
    raise InputError(
        f"{file} does not say which coin it holds. Give the symbol (--symbol, or data.symbols in "
        "a config), or name the file like BTCUSDT.csv."
    )


def _tell(notes: list[str]) -> None:
    for note in notes[:_SHOWN_NOTES]:
        _log.warning(note)
    if len(notes) > _SHOWN_NOTES:
        _log.warning("There are %d more such notes.", len(notes) - _SHOWN_NOTES)


def _stores_another_coin(file: Path, wanted: list[str]) -> bool:
    """A store's file is named after its coin, so it can be passed over unread."""
    stored = file.suffix == ".parquet" and file.stem.isupper() and file.stem.isalnum()
    return stored and bool(wanted) and file.stem not in wanted


def _candle_files(path: Path) -> list[Path]:
    files = [file for file in files_in(path) if file == path or not _NOT_CANDLES.search(file.name)]
    if not files:
        raise InputError(f"{path} holds no candle files. Fill it with `coinassay data fetch`.")
    return files


def _check_one_market(parts: list[Bars]) -> None:
    sources = {part.perpetual: part.source for part in parts}
    if len(sources) > 1:
        raise InputError(
            f"{sources[True]} holds a perpetual, and {sources[False]} the same coin's spot market "
            "as far as it says. Import them into separate stores."
        )


def _assemble(parts: list[Bars], target: np.timedelta64 | None) -> Bars:
    """One coin's files as one series. Of several timeframes, those that fit the target count."""
    _check_one_market(parts)
    groups = _by_timeframe(parts, target)
    if target is None:
        return merge(parts)
    by_timeframe = [merge(group) for group in groups]
    bars, *finer = (resample(each, target) for each in by_timeframe)
    for others in finer:  # their sums differ a little from the vendor's, so they only fill in
        if new := others[~np.isin(others.times, bars.times)]:
            bars = merge([bars, new])
    if not bars:
        raise InputError(f"{bars.source} is too short for one {timeframe_name(target)} bar.")
    return replace(bars, finer=_finest(by_timeframe, bars, target))


def _finest(by_timeframe: list[Bars], whole: Bars, target: np.timedelta64) -> Bars | None:
    """The shortest bars below the target that span nearly all of the `whole`."""
    needed = _NEARLY_ALL * (whole.times[-1] - whole.times[0])
    for bars in reversed(by_timeframe):
        is_finer = bar_length(bars.times) not in (None, target)
        if is_finer and bars.times[-1] - bars.times[0] >= needed:
            return bars
    return None


def _by_timeframe(parts: list[Bars], target: np.timedelta64 | None) -> list[list[Bars]]:
    """The parts of each timeframe that adds up to the target, the longest first."""
    if len(parts) == 1:
        return [parts]
    lengths = {part: bar_length(part.times) for part in parts if len(part) > FEW_BARS}
    sources = {length: part.source for part, length in lengths.items() if length}
    if len(sources) < 2:
        return [parts]
    usable = sorted((length for length in sources if target and not target % length), reverse=True)
    if not usable:
        found = (f"{timeframe_name(length)} bars in {file}" for length, file in sources.items())
        raise InputError(f"One coin has {' and '.join(found)}. Give the timeframe that you want.")
    longest = usable[0]  # which is also taken for a part too short to show its own
    return [[p for p in parts if (lengths.get(p) or longest) == length] for length in usable]


def load_candles(
    path: Path | str,
    symbols: Sequence[str] | None = None,
    timeframe: str | None = None,
    start: datetime | None = None,
    end: datetime | None = None,
    *,
    columns: Columns | None = None,
    timezone: str | None = None,
) -> Candles:
    """Read a store, a candle file or a folder of them, and join the coins on time.

    `symbols` picks and orders the coins, `timeframe` resamples them, and only the bars that open
    in [start, end) are kept. `columns` and `timezone` are as for `import_files`.
    """
    coins = read_coins([path], symbols, timeframe, columns=columns, timezone=timezone)
    return join(coins, start, end)
