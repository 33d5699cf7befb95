"""What perpetual futures pay: the funding store, files of rates, and their sums by bar."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from coinassay.data.bars import as_step, floor_time
from coinassay.data.candles import Candles
from coinassay.data.listings import trades
from coinassay.data.naming import (
    pair_in_name,
    store_name,
    ticker_in_name,
    time_name,
    timeframe_name,
)
from coinassay.data.reading import files_in
from coinassay.data.store import writing
from coinassay.errors import InputError
from coinassay.files import atomic_write
from coinassay.tables import Table, plain_name, read_table

MAX_RATE = 0.1  # exchanges cap a payment at 5% or less
HIGH_RATE = 0.02
_LEDGER = b"coinassay.fetched_funding"
_MINUTE, _DAY = np.timedelta64(60_000, "ms"), np.timedelta64(86_400_000, "ms")
_USUAL_INTERVAL = np.timedelta64(8 * 3_600_000, "ms")  # and the longest on the large exchanges
_RATE_NAMES = ("realizedrate", "lastfundingrate", "fundingrate", "rate", "funding")
_TIME_NAMES = ("calctime", "fundingtime", "fundingratetimestamp", "settletime")
_SYMBOL_NAMES = ("symbol", "instid", "pair", "contract", "contracts", "ticker", "coin")
# What freqtrade keeps beside its rates.
_NOT_RATES = re.compile(r"-(futures|mark|index|premiumIndex)\.|^leverage_tiers")
_REMEDY = (
    "Add it with `coinassay data fetch --funding` or `coinassay data import-funding`, or leave "
    "out those coins or that period."
)

Span = tuple[np.datetime64, np.datetime64]


@dataclass(frozen=True, eq=False)
class Payments:
    """One contract's funding. A rate is the share of its value that a long pays a short."""

    times: np.ndarray  # (n,) datetime64[ms], UTC: sorted, distinct, whole minutes
    rates: np.ndarray  # (n,)
    source: str
    moved: int = 0  # stamps that were rounded to the minute

    @classmethod
    def of(cls, times: np.ndarray, rates: np.ndarray, source: str) -> "Payments":
        """From rows in any order. Exact repeats go; conflicts and impossible rates are refused."""
        stamps, rates = np.asarray(times).astype("datetime64[ms]"), np.asarray(rates, np.float64)
        # Stamped 00:00:00.004, a payment would otherwise fall in the next bar.
        times = floor_time(stamps + _MINUTE // 2, _MINUTE)
        moved, order = int((times != stamps).sum()), times.argsort(kind="stable")
        times, rates = times[order], rates[order]
        if (bad := ~(np.abs(rates) <= MAX_RATE)).any():
            raise InputError(
                f"{source} has a funding rate of {rates[bad][0]:g} at {time_name(times[bad][0])}. "
                "A rate is the share paid at that time, like 0.0001 for 0.01%, and no exchange's "
                f"reaches {MAX_RATE:g}. Correct it or delete the row."
            )
        repeats = np.flatnonzero(times[1:] == times[:-1])
        # Binance rounds to eight places.
        for row in repeats[np.abs(rates[repeats] - rates[repeats + 1]) > 1e-8]:
            raise InputError(
                f"There are two funding rates for {time_name(times[row])} in {source}: "
                f"{rates[row]:g} and {rates[row + 1]:g}. Delete the wrong one, and keep each "
                "exchange's funding in a folder of its own."
            )
        return cls(np.delete(times, repeats + 1), np.delete(rates, repeats + 1), source, moved)

    @classmethod
    def merged(cls, parts: Sequence["Payments"]) -> "Payments":
        whole = cls.of(
            np.concatenate([part.times for part in parts]),
            np.concatenate([part.rates for part in parts]),
            " and ".join(list(dict.fromkeys(part.source for part in parts))[:3]),
        )
        return replace(whole, moved=sum(part.moved for part in parts))

    def __len__(self) -> int:
        return len(self.times)

    def between(self, start: np.datetime64, end: np.datetime64) -> "Payments":
        """The payments made in [start, end)."""
        kept = slice(*self.times.searchsorted([start, end]))
        return replace(self, times=self.times[kept], rates=self.rates[kept])

    def gaps(self) -> np.ndarray:
        """Whether each step from a payment to the next is too long to be an interval.

        Exchanges change the interval without notice, so no step of up to 8 hours is a gap.
        """
        steps = np.diff(self.times)
        usual = np.sort(steps)[(len(steps) - 1) // 2] if len(steps) else _USUAL_INTERVAL
        return steps > (usual if _USUAL_INTERVAL < usual <= _DAY else _USUAL_INTERVAL)

    def intervals(self) -> np.ndarray:
        """The steps between payments, but for the gaps."""
        return np.diff(self.times)[~self.gaps()]

    def unknown(self) -> list[Span]:
        """The first and last time at which a payment is due, for each stretch without rates."""
        never, ever = np.datetime64("0001", "ms"), np.datetime64("9999", "ms")
        if not self:
            return [(never, ever)]
        gaps = np.flatnonzero(self.gaps())
        steps = np.r_[_USUAL_INTERVAL, np.diff(self.times), _USUAL_INTERVAL]
        steps[gaps + 1] = _USUAL_INTERVAL
        last, first = np.r_[gaps, len(self) - 1], np.r_[0, gaps + 1]
        due, overdue = self.times[last] + steps[last], self.times[first] - steps[first + 1]
        return [
            (min(a, b), max(a, b)) for a, b in zip([never, *due], [*overdue, ever], strict=True)
        ]


def with_funding(
    candles: Candles, funding: Mapping[str, Payments], complete: bool = False
) -> Candles:
    """The candles with each bar's sum of the rates paid in (open, close].

    It is NaN where a coin has a bar and a payment is unknown. Downloads stop short of the payment
    at the very end of their period, so that one counts as 0 unless `complete` is asked for.
    """
    opens = candles.times.tz_localize(None).to_numpy("datetime64[ms]")
    edges = np.r_[opens, opens[-1] + as_step(candles.bar)]
    sums = np.zeros(candles.close.shape)
    trading = trades(candles)  # a delisted contract may go on producing bars
    for coin, symbol in enumerate(candles.symbols):
        paid = funding.get(store_name(symbol)) or Payments.of(opens[:0], np.empty(0), symbol)
        sums[:, coin] = np.bincount(edges.searchsorted(paid.times), paid.rates, len(edges) + 1)[
            1:-1
        ]
        for span in paid.unknown():
            if complete or span[0] != edges[-1]:
                sums[_owing(edges, trading[:, coin], *span), coin] = np.nan
    sums[np.isnan(candles.close)] = 0
    return replace(candles, funding=sums)


def _owing(
    edges: np.ndarray, trading: np.ndarray, first: np.datetime64, last: np.datetime64
) -> np.ndarray:
    """The trading bars that a payment due in [first, last] falls in."""
    start, stop = max(int(edges.searchsorted(first)) - 1, 0), edges[:-1].searchsorted(last)
    rows = start + np.flatnonzero(trading[start:stop])
    step = edges[1] - edges[0]
    # Funding may start some hours after a contract's first trade, and stop before its last.
    listed, ended = first < np.datetime64("1970"), stop == len(trading) and not trading[-1]
    if listed or ended or (stop - start - len(rows)) * step >= _DAY:
        near = edges[rows] > last - max(_DAY, step)
        if not listed:
            near |= edges[rows + 1] < first + max(_DAY, step)
        if near.all():
            return rows[:0]
    return rows


def require_funding(candles: Candles, needed: np.ndarray | None = None) -> None:
    """Refuse candles whose funding is unknown on a bar, or on one of the `needed` (bars, coins)."""
    if candles.funding is None:
        raise InputError(
            "Perpetuals pay funding, and none is given. Set data.funding to a funding store, made "
            "with `coinassay data fetch --funding` or `coinassay data import-funding`."
        )
    unknown = np.isnan(candles.funding) & (True if needed is None else needed)
    lacking = []
    for coin in np.flatnonzero(unknown.any(axis=0)):
        edges = np.flatnonzero(np.diff(unknown[:, coin], prepend=False, append=False))
        start, end = candles.times[edges[0]], candles.times[edges[1] - 1] + candles.bar
        more = f" and in {len(edges) // 2 - 1} later stretches" if len(edges) > 2 else ""
        lacking.append(f"{candles.symbols[coin]} from {time_name(start)} to {time_name(end)}{more}")
    if lacking:
        rest = f"; and {len(lacking) - 5} more coins" if len(lacking) > 5 else ""
        raise InputError(f"Funding is missing for {'; '.join(lacking[:5])}{rest}. {_REMEDY}")


def funding_notes(paid: Payments) -> dict[int, str]:
    """What a contract's payments show that may be a fault, by rank: 0 is the worst."""
    notes = {0: doubt} if (doubt := _misread(paid)) else {}
    steps, gaps = np.diff(paid.times), paid.gaps()
    if gaps.any():
        at = steps.argmax()
        notes[1] = (
            f"has {gaps.sum():,} gap{'s' * bool(gaps.sum() > 1)}, the longest from "
            f"{time_name(paid.times[at])} to {time_name(paid.times[at + 1])}"
        )
    if high := int((np.abs(paid.rates) > HIGH_RATE).sum()):
        at = np.abs(paid.rates).argmax()
        notes[2] = (
            f"has {high:,} rate{'s' * (high > 1)} beyond {HIGH_RATE:.0%}, the largest "
            f"{paid.rates[at]:.2%} at {time_name(paid.times[at])}"
        )
    intervals = paid.intervals()
    if len(changes := np.flatnonzero(intervals[1:] != intervals[:-1])):
        at = changes[0]
        notes[3] = (
            f"changes its interval {len(changes):,} time{'s' * (len(changes) > 1)}, first from "
            f"{timeframe_name(intervals[at])} to {timeframe_name(intervals[at + 1])} at "
            f"{time_name(paid.times[:-1][~gaps][at + 1])}"
        )
    if paid.moved:
        notes[4] = f"has {paid.moved:,} stamps just off the minute, which are rounded to it"
    return notes


def _misread(paid: Payments) -> str | None:
    """Two ways of writing rates that would multiply what is paid."""
    size = np.abs(paid.rates)
    month = len(paid) > 1 and paid.times[-1] - paid.times[0] >= 30 * _DAY
    if (size == 0.01).sum() >= max(3, len(size) / 3) or (month and np.median(size) >= 0.003):
        return (
            f"has a median rate of {np.median(size):g}, which looks like percent. If so, divide "
            "the rates by 100 or add (%) to the column's name"
        )
    changes = paid.times[1:][np.diff(paid.rates) != 0]
    intervals = paid.intervals()
    if len(changes) >= 10 and len(intervals):
        usual = np.sort(intervals)[len(intervals) // 2]
        held = np.gcd.reduce(np.diff(changes).astype(np.int64)).astype("timedelta64[ms]")
        if held >= 2 * usual:
            return (
                f"has a row every {timeframe_name(usual)}, but its rate changes only every "
                f"{timeframe_name(held)}. Keep only the rows at which it is paid"
            )
    return None


def read_funding(
    paths: Iterable[Path | str], symbols: Sequence[str] | None = None, rename: str | None = None
) -> dict[str, Payments]:
    """Each contract's payments by store name, from stores, files and folders of files.

    Of `symbols`, those that have none are left out. `rename` names a file's one contract.
    """
    wanted = None if symbols is None else set(map(store_name, symbols))
    parts: dict[str, list[Payments]] = defaultdict(list)
    for file in (file for path in paths for file in _files_in(Path(path).expanduser())):
        if wanted is not None and pair_in_name(file) not in {None, *wanted}:
            continue
        for name, paid in _read_file(file):
            name = name or (store_name(rename) if rename else ticker_in_name(file))
            if name is None and wanted is not None and len(wanted) == 1:
                (name,) = wanted
            if name is None:
                raise InputError(
                    f"{file} does not say which contract it holds. Give --symbol, or name the "
                    "file like BTCUSDT.csv."
                )
            if wanted is None or name in wanted:
                parts[name].append(paid)
    if rename and len(parts) > 1:
        raise InputError(
            f"The files hold several contracts ({', '.join(sorted(parts)):.200}), so they cannot "
            f"all be {rename}. Leave the symbol out."
        )
    return {store_name(rename or name): Payments.merged(parts[name]) for name in sorted(parts)}


def _files_in(path: Path) -> list[Path]:
    files = [file for file in files_in(path) if file == path or not _NOT_RATES.search(file.name)]
    if not files:
        raise InputError(f"{path} holds no files of funding rates. {_REMEDY}")
    return files


def _is_stored(path: Path) -> bool:
    if path.suffix != ".parquet" or not path.is_file():
        return False
    try:
        schema = pq.read_schema(path)
    except pa.ArrowException as error:
        raise InputError(f"{path} cannot be read ({error!s:.200}). Delete it.") from None
    return sorted(schema.names) == ["rate", "timestamp"]


def _read_file(path: Path) -> Iterator[tuple[str | None, Payments]]:
    table = read_table(path)
    time, rate, symbol = _columns(table)
    times, rates = table.times(time), table.numbers(rate)
    if "%" in table.names[rate] and "%" not in table.header.first[rate]:
        rates = rates / 100
    names: list[str | None] = [pair_in_name(path)]
    codes = np.zeros(len(table), dtype=int)
    if symbol is not None:
        labels, codes = table.categories(symbol)
        names = [store_name(label.removesuffix(" Perpetual")) for label in labels]
    for code, name in enumerate(names):
        paid = Payments.of(times[codes == code], rates[codes == code], str(path))
        if doubt := _misread(paid):
            if not _is_stored(path):
                raise InputError(
                    f"{path} {doubt}. If they are right, save them as a store: SYMBOL.parquet "
                    "with the columns timestamp and rate."
                )
            logging.getLogger(__name__).warning("%s %s.", path, doubt)
        yield name, paid


def _columns(table: Table) -> tuple[int, int, int | None]:
    """Where the time, the rate and any symbol are."""
    names = list(map(plain_name, table.names))

    def first_of(known: Sequence[str]) -> int | None:
        return next((names.index(name) for name in known if name in names), None)

    time, rate = first_of(_TIME_NAMES), first_of(_RATE_NAMES)
    time = table.time_column if time is None else time
    if rate is None and "funding_rate" in table.path.name:  # freqtrade's rate is a candle's open
        rate = first_of(["open"]) if any(names) else 1
    if time is None or rate is None:
        raise InputError(
            f"{table.path} has no column of {'times' if time is None else 'funding rates'} among "
            f"{', '.join(filter(None, table.names)) or 'its unnamed ones':.200}. Call the two "
            "columns timestamp and rate, and keep candles in another folder."
        )
    return time, rate, first_of(_SYMBOL_NAMES)


def import_funding(
    paths: Iterable[Path | str], folder: Path | str, symbol: str | None = None
) -> dict[str, Payments]:
    """Add the rates in files and folders of files to a funding store, and return what it then
    holds of those contracts. Nothing is written unless every file agrees with the store.
    """
    folder = Path(folder).expanduser()
    contracts = read_funding(paths, rename=symbol)
    with writing(folder):
        for name, paid in contracts.items():
            if stored := read_payments(folder, name):
                contracts[name] = Payments.merged([stored, paid])
        for name, paid in contracts.items():
            write_payments(folder, name, paid, read_funding_ledger(folder, name))
    return contracts


def read_payments(folder: Path, name: str) -> Payments | None:
    """What a store holds of a contract, to be added to and written back."""
    path = folder / f"{name}.parquet"
    if not path.exists():
        return None
    if not _is_stored(path):
        raise InputError(
            f"{path} holds other columns than timestamp and rate, and adding funding would "
            "replace them. Give funding a folder of its own."
        )
    ((_, paid),) = _read_file(path)
    return paid


def read_funding_ledger(folder: Path, name: str) -> bytes | None:
    """What `fetch_funding` noted in a contract's file."""
    path = folder / f"{name}.parquet"
    return (pq.read_schema(path).metadata or {}).get(_LEDGER) if path.exists() else None


def write_payments(folder: Path, name: str, paid: Payments, ledger: bytes | None = None) -> None:
    columns = {"timestamp": pa.array(paid.times, pa.timestamp("ms", "UTC")), "rate": paid.rates}
    with atomic_write(folder / f"{name}.parquet") as file:
        pq.write_table(pa.table(columns, metadata={_LEDGER: ledger} if ledger else None), file)
