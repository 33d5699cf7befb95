"""One coin's bars as they came, with no gap filled: checking, merging and resampling them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from coinassay.data.candles import VolumeUnit
from coinassay.data.columns import COLUMNS, KNOWN, OPTIONAL, PRICES, Resampling
from coinassay.data.naming import time_name, timeframe_name
from coinassay.errors import InputError

_ROUNDING = 1e-6  # some vendors keep prices as float32
FEW_BARS = 9  # so few say little about their own timeframe
_FEW_SLIPS = 0.05  # a share of bad values that may be slips, and not a misread column
_FAR_CLOSER = 10  # times: less may be how much more a coin trades in one period than in another
_MINUTE, _HOUR = np.timedelta64(60_000, "ms"), np.timedelta64(3_600_000, "ms")
_MONDAY = np.datetime64("1970-01-05", "ms")

Times = TypeVar("Times", np.ndarray, np.datetime64)


@dataclass(frozen=True, eq=False)
class Bars:
    """Bars of one coin, which remember where each came from."""

    times: np.ndarray  # (n,) datetime64[ms]: each bar's open, UTC
    columns: Mapping[str, np.ndarray]  # each (n,): all of `COLUMNS`, and any of `OPTIONAL`
    source: str
    rows: np.ndarray | None = None  # (n,) row numbers in `source`, if it is a file
    adjusted: bool = False  # the close is adjusted for dividends and the other prices are not
    volume_unit: VolumeUnit | None = "base"  # None where nothing says; it is then taken for base
    perpetual: bool = False  # the source says that these are perpetual futures
    finer: "Bars | None" = None  # shorter bars of the same period, if these were resampled

    @classmethod
    def of_ohlcv(cls, times: np.ndarray, ohlcv: np.ndarray, source: str, **notes: Any) -> "Bars":
        """From an (n, 5) table of open, high, low, close and volume, as exchanges send it."""
        return cls(times, dict(zip(COLUMNS, ohlcv.T, strict=True)), source, **notes)

    @property
    def ohlcv(self) -> np.ndarray:
        return np.column_stack([self.columns[name] for name in COLUMNS])

    @property
    def open(self) -> np.ndarray:
        return self.columns["open"]

    @property
    def high(self) -> np.ndarray:
        return self.columns["high"]

    @property
    def low(self) -> np.ndarray:
        return self.columns["low"]

    @property
    def close(self) -> np.ndarray:
        return self.columns["close"]

    @property
    def volume(self) -> np.ndarray:
        return self.columns["volume"]

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, which: slice | np.ndarray) -> "Bars":
        rows = None if self.rows is None else self.rows[which]
        columns = {name: values[which] for name, values in self.columns.items()}
        return replace(self, times=self.times[which], columns=columns, rows=rows)

    def with_columns(self, **changed: np.ndarray) -> "Bars":
        return replace(self, columns={**self.columns, **changed})

    def column(self, name: str) -> np.ndarray:
        """A column's values, all NaN if these bars lack it."""
        return self.columns[name] if name in self.columns else np.full(len(self), np.nan)

    def describe(self, index: int) -> str:
        return ", ".join(f"{name} {values[index]:.10g}" for name, values in self.columns.items())

    def where(self, index: int) -> str:
        if self.rows is None:
            return f"{self.source}, {time_name(self.times[index])}"
        return f"{self.source}, row {self.rows[index]}"

    def between(self, start: np.datetime64 | None, end: np.datetime64 | None) -> "Bars":
        """The sorted bars that open in [start, end)."""
        first, last = (None if t is None else self.times.searchsorted(t) for t in (start, end))
        return self[first:last]


def as_time(time: datetime | np.datetime64) -> np.datetime64:
    """The type of `Bars.times`. A time without a zone is in UTC."""
    return pd.Timestamp(time).to_datetime64().astype("datetime64[ms]")


def as_step(bar: pd.Timedelta) -> np.timedelta64:
    return bar.to_timedelta64().astype("timedelta64[ms]")


def floor_time(times: Times, step: np.timedelta64) -> Times:
    """The open of the bar that holds each time: days start at 00:00 UTC and weeks on Monday."""
    return times - (times - _MONDAY) % step


def ceil_time(time: np.datetime64, step: np.timedelta64) -> np.datetime64:
    """The first open of a bar at or after a time."""
    return time + (_MONDAY - time) % step


def faults(bars: Bars) -> Iterator[tuple[str, np.ndarray | np.bool_]]:
    """Each thing that no market can do, and the bars that do it."""
    ceiling, floor = bars.high * (1 + _ROUNDING), bars.low * (1 - _ROUNDING)
    finite = np.all([np.isfinite(bars.columns[name]) for name in COLUMNS], axis=0)
    yield "a value is missing or NaN", ~finite
    yield "a price is not positive", np.any([bars.columns[name] <= 0 for name in PRICES], axis=0)
    yield "the volume is negative", bars.volume < 0
    yield "the high is below the low", bars.high < bars.low
    yield "the open is outside the low and the high", (bars.open > ceiling) | (bars.open < floor)
    yield "the close is above the high", bars.close > ceiling
    if not bars.adjusted:
        yield "the close is below the low", bars.close < floor


def with_sound_options(bars: Bars) -> Bars:
    """The bars with an optional column's impossible values unknown, and no column without any.

    Vendors fill a column that they lack with zeros. One that often exceeds the volume that it is
    part of is in another unit, so its other values are wrong as well.
    """
    columns = {name: bars.columns[name] for name in COLUMNS}
    for name in (name for name in OPTIONAL if name in bars.columns):
        values = bars.columns[name]
        ceiling = bars.volume * (1 + _ROUNDING) if OPTIONAL[name].part_of_volume else np.inf
        too_large = values > ceiling
        if (values > 0).any() and too_large.sum() <= len(bars) * _FEW_SLIPS:
            columns[name] = np.where(too_large | (values < 0), np.nan, values)
    return replace(bars, columns=columns)


def check_bars(bars: Bars) -> None:
    for fault, found in faults(bars):
        if found.any():
            index, count = int(found.argmax()), int(found.sum())
            remedy = "Correct the bar, or delete it to leave a gap."
            if count > max(3, len(bars) / 5):
                remedy = (
                    f"So it is with {count:,} of its {len(bars):,} bars. If the columns mean "
                    "something else, import it with --columns."
                )
            raise InputError(f"{bars.where(index)}: {fault} ({bars.describe(index)}). {remedy}")


def bar_length(times: np.ndarray) -> np.timedelta64 | None:
    """The usual step between times; None if there is only one time."""
    steps = np.abs(np.diff(times)).astype(np.int64)
    if len(steps) and steps[0] and (steps == steps[0]).all():
        return np.timedelta64(int(steps[0]), "ms")
    lengths, counts = np.unique(steps[steps > 0], return_counts=True)
    if not len(lengths):
        return None
    # A thin market skips most bars, so its commonest step may be several bars long.
    return np.timedelta64(int(lengths[np.argmax(counts >= counts.max() / 2)]), "ms")


def last_instants(times: np.ndarray) -> bool:
    """Whether bars are stamped just before they close: at 00:04:59.999, or a day at 23:59."""
    times = times[:100]
    past = (times - floor_time(times, _MINUTE)).astype(np.int64)
    if (past >= 59_000).all():
        return True
    step = bar_length(times)
    if past.any() or step is None or step < 5 * _MINUTE:
        return False
    return bool((floor_time(times + _MINUTE, min(step, _HOUR)) == times + _MINUTE).all())


def concatenate(parts: Sequence[Bars]) -> Bars:
    """The parts end to end, described as the first is. A column that one lacks is NaN there."""
    names = [name for name in KNOWN if any(name in part.columns for part in parts)]
    columns = {name: np.concatenate([part.column(name) for part in parts]) for name in names}
    times = np.concatenate([part.times for part in parts])
    return replace(parts[0], times=times, columns=columns, rows=None)


def merge(parts: Sequence[Bars]) -> Bars:
    """Sort the parts into one series. Repeats go, and fill in what the first of them lacks;
    conflicts and stray times are refused.
    """
    parts = sorted(parts, key=lambda part: part.volume_unit == "absent")  # the first repeat stays
    starts = np.cumsum([0, *map(len, parts)])
    bars = parts[0]
    if len(parts) > 1:
        bars = replace(
            concatenate(parts),
            adjusted=any(part.adjusted for part in parts),
            volume_unit=_shared_unit(parts),
            perpetual=any(part.perpetual for part in parts),
        )
    order: np.ndarray = np.arange(len(bars), dtype=np.int32)

    def where(index: int) -> str:
        part = starts.searchsorted(order[index], side="right") - 1
        return parts[part].where(order[index] - starts[part])

    if not (bars.times[1:] > bars.times[:-1]).all():
        order = bars.times.argsort(kind="stable")
        bars = bars[order]
        is_first = np.r_[True, bars.times[1:] != bars.times[:-1]]
        if not is_first.all():
            with_volume = sum(len(part) for part in parts if part.volume_unit != "absent")
            _check_repeats(bars, is_first, order < with_volume, where)
            bars, order = _without_repeats(bars, is_first), order[is_first]
    _check_grid(bars.times, where)
    return bars


def _check_repeats(
    bars: Bars, is_first: np.ndarray, has_volume: np.ndarray, where: Callable[[int], str]
) -> None:
    """Refuse sorted bars of which two open at one time and differ in a value that both have."""
    # An empty or negative volume is mended to 0, so a mended bar agrees with its original.
    volume = np.where(has_volume, np.fmax(bars.volume, 0), np.nan)
    firsts = np.flatnonzero(is_first)
    for values in bars.with_columns(volume=volume).columns.values():
        least, most = np.fmin.reduceat(values, firsts), np.fmax.reduceat(values, firsts)
        # The last digits of a float change as it passes through text.
        differ = ~np.isclose(least, most, rtol=1e-12, atol=0, equal_nan=True)
        if differ.any():
            time = bars.times[firsts[differ.argmax()]]
            rows = np.flatnonzero(bars.times == time)
            one, other = sorted(rows[[np.nanargmin(values[rows]), np.nanargmax(values[rows])]])
            raise InputError(
                f"Two different bars open at {time_name(time)}: {where(one)} "
                f"({bars.describe(one)}) and {where(other)} ({bars.describe(other)}). "
                "Delete the wrong one."
            )


def _without_repeats(bars: Bars, is_first: np.ndarray) -> Bars:
    kept, firsts = bars[is_first], np.flatnonzero(is_first)
    filled = {
        name: np.where(np.isnan(values), np.fmax.reduceat(bars.columns[name], firsts), values)
        for name, values in kept.columns.items()
    }
    return kept.with_columns(**filled)


def _shared_unit(parts: Sequence[Bars]) -> VolumeUnit | None:
    """What the parts' volumes count. One that does not say counts coins, unless it is shown to
    count what the others do.
    """
    units = {part.volume_unit for part in parts}
    if valued := [part for part in parts if part.volume_unit == "quote"]:
        values = concatenate(valued)
        for part in parts:
            if part.volume_unit == "base" or not (part.volume_unit or _is_value(part, values)):
                raise InputError(
                    f"The volume counts coins in {part.source} and their value in {values.source}. "
                    "Keep them in separate stores or, if they count the same, import both into a "
                    "new store with base_volume or quote_volume in --columns."
                )
    return next(unit for unit in ("quote", "base", None, "absent") if unit in units)


def _is_value(bars: Bars, valued: Bars) -> bool:
    """Whether a volume is in the quote currency, going by bars of the coin whose volume is."""
    bars, valued = bars[bars.volume > 0], valued[valued.volume > 0]
    _, own, other = np.intersect1d(bars.times, valued.times, return_indices=True)
    if len(own) or not bars or not valued:
        return np.allclose(bars.volume[own], valued.volume[other])
    as_value, as_coins = (
        abs(np.log(np.median(value) / np.median(valued.volume)))
        for value in (bars.volume, bars.volume * bars.close)
    )
    return bool(as_coins - as_value > np.log(_FAR_CLOSER))


def _check_grid(times: np.ndarray, where: Callable[[int], str]) -> None:
    step = bar_length(times)
    if step is None:
        return
    steps = np.diff(times)
    if (steps == step).all():
        return
    if step >= np.timedelta64(28, "D") and (times.astype("M8[M]") == times).all():
        raise InputError(f"{where(0)} starts monthly bars, which differ in length. Use 1w or less.")
    on_grid = times[np.argmax(steps == step)]
    if (off := (times - on_grid) % step != np.timedelta64(0)).any():
        index = int(off.argmax())
        if off.mean() > 0.5:
            raise InputError(
                f"{where(index)}: the times are not evenly spaced, so they are not when bars open. "
                "Name the column that is, like --columns time=NAME."
            )
        raise InputError(
            f"{where(index)}: {time_name(times[index])} falls between the "
            f"{timeframe_name(step)} bars around it. Correct the time or delete the row."
        )
    gap = int(steps.argmax())
    others = times[-1] - times[0] - steps[gap]
    if min(gap + 1, len(steps) - gap) <= 3 and steps[gap] > max(others, 1000 * step):
        index = gap if 2 * gap < len(steps) else gap + 1
        raise InputError(
            f"{where(index)}: {time_name(times[index])} lies {steps[gap] // step:,} bars away "
            "from the rest of the data. Correct the time or delete the row."
        )


def resample(bars: Bars, target: np.timedelta64) -> Bars:
    """Combine sorted bars into longer ones. One that the data starts or ends within is dropped."""
    step = bar_length(bars.times)
    if step is None or step == target:
        return bars
    if target % step or floor_time(bars.times[:1], step) != bars.times[0]:
        raise InputError(
            f"{bars.source} has {timeframe_name(step)} bars from {time_name(bars.times[0])}, "
            f"which do not add up to {timeframe_name(target)} bars in UTC. "
            "Choose a timeframe that is a multiple of theirs."
        )
    opens = floor_time(bars.times, target)
    first = np.flatnonzero(np.r_[True, opens[1:] != opens[:-1]])
    columns = {
        name: _combined(values, first, KNOWN[name].resampled)
        for name, values in bars.columns.items()
    }
    opens = opens[first]
    whole = (opens >= bars.times[0]) & (opens + target <= bars.times[-1] + step)
    return replace(bars, times=opens, columns=columns, rows=None)[whole]


def _combined(values: np.ndarray, first: np.ndarray, how: Resampling) -> np.ndarray:
    """One value for each run of rows from a `first` to the next. A sum needs them all known."""
    if how == "first":
        return values[first]
    if how == "last":
        known_rows = np.where(np.isnan(values), -1, np.arange(len(values)))
        last = np.maximum.reduceat(known_rows, first)
        return np.where(last >= 0, values[last], np.nan)
    return {"max": np.maximum, "min": np.minimum, "sum": np.add}[how].reduceat(values, first)
