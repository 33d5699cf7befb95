"""One coin's bars as they came, with no gap filled: checking, merging and resampling them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TypeVar

import numpy as np
import pandas as pd

from coinassay.data.candles import VolumeUnit
from coinassay.data.naming import time_name, timeframe_name
from coinassay.errors import InputError

_ROUNDING = 1e-6  # some vendors keep prices as float32
_MONDAY = np.datetime64("1970-01-05", "ms")

Times = TypeVar("Times", np.ndarray, np.datetime64)


@dataclass(frozen=True, eq=False)
class Bars:
    """Bars of one coin, which remember where each came from."""

    times: np.ndarray  # (n,) datetime64[ms]: each bar's open, UTC
    values: np.ndarray  # (5, n): open, high, low, close, volume
    source: str
    rows: np.ndarray | None = None  # (n,) row numbers in `source`, if it is a file
    adjusted: bool = False  # the close is adjusted for dividends and the other prices are not
    volume_unit: VolumeUnit | None = "base"  # None where nothing says; it is then taken for base
    perpetual: bool = False  # the source says that these are perpetual futures

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, which: slice | np.ndarray) -> "Bars":
        rows = None if self.rows is None else self.rows[which]
        if isinstance(which, slice):
            values = self.values[:, which]
        else:  # indexing the whole would interleave the five, which slows all that follows
            values = np.stack([column[which] for column in self.values])
        return replace(self, times=self.times[which], values=values, rows=rows)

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
    open_, high, low, close, volume = bars.values

    ceiling, floor = high * (1 + _ROUNDING), low * (1 - _ROUNDING)
    yield "a value is missing or NaN", ~np.isfinite(bars.values).all(axis=0)
    yield "a price is not positive", (bars.values[:4] <= 0).any(axis=0)
    yield "the volume is negative", volume < 0
    yield "the high is below the low", high < low
    yield "the open is outside the low and the high", (open_ > ceiling) | (open_ < floor)
    yield "the close is above the high", close > ceiling
    if not bars.adjusted:
        yield "the close is below the low", close < floor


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
            raise InputError(
                f"{bars.where(index)}: {fault} ({_describe(bars.values[:, index])}). {remedy}"
            )


def _describe(values: np.ndarray) -> str:
    return "open {:.10g}, high {:.10g}, low {:.10g}, close {:.10g}, volume {:.10g}".format(*values)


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


def merge(parts: Sequence[Bars]) -> Bars:
    """Sort the parts into one series. Exact repeats go; conflicts and stray times are refused."""
    parts = sorted(parts, key=lambda part: part.volume_unit == "absent")  # the first repeat stays
    starts = np.cumsum([0, *map(len, parts)])
    bars = parts[0]
    if len(parts) > 1:
        times = np.concatenate([part.times for part in parts])
        values = np.concatenate([part.values for part in parts], axis=1)
        adjusted, perpetual = any(p.adjusted for p in parts), any(p.perpetual for p in parts)
        bars = Bars(times, values, bars.source, None, adjusted, _shared_unit(parts), perpetual)
    order: np.ndarray = np.arange(len(bars), dtype=np.int32)

    def where(index: int) -> str:
        part = starts.searchsorted(order[index], side="right") - 1
        return parts[part].where(order[index] - starts[part])

    if not (bars.times[1:] > bars.times[:-1]).all():
        order = bars.times.argsort(kind="stable")
        times = bars.times[order]
        repeats = np.flatnonzero(times[1:] == times[:-1])
        earlier, later = bars.values[:, order[repeats]], bars.values[:, order[repeats + 1]]
        earlier[4], later[4] = np.fmax(earlier[4], 0), np.fmax(later[4], 0)
        counted = sum(len(part) for part in parts if part.volume_unit != "absent")
        later[4] = np.where(order[repeats + 1] < counted, later[4], earlier[4])
        # The last digits of a float change as it passes through text.
        differ = ~np.isclose(earlier, later, rtol=1e-12, atol=0).all(axis=0)
        if differ.any():
            first = int(differ.argmax())
            index = repeats[first]
            raise InputError(
                f"Two different bars open at {time_name(times[index])}: "
                f"{where(index)} ({_describe(earlier[:, first])}) and "
                f"{where(index + 1)} ({_describe(later[:, first])}). Delete the wrong one."
            )
        order = np.delete(order, repeats + 1)
        bars = bars[order]
    _check_grid(bars.times, where)
    return bars


def _shared_unit(parts: Sequence[Bars]) -> VolumeUnit | None:
    sources = {part.volume_unit: part.source for part in parts}
    if "base" in sources and "quote" in sources:
        raise InputError(
            f"The volume counts coins in {sources['base']} and their value in {sources['quote']}. "
            "Keep them in separate stores or, if they count the same, import them with "
            "base_volume or quote_volume in --columns."
        )
    return next(unit for unit in ("quote", "base", None, "absent") if unit in sources)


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
    last = np.r_[first[1:], len(bars)] - 1
    open_, high, low, close, volume = bars.values
    values = [
        open_[first],
        np.maximum.reduceat(high, first),
        np.minimum.reduceat(low, first),
        close[last],
        np.add.reduceat(volume, first),
    ]
    opens = opens[first]
    whole = (opens >= bars.times[0]) & (opens + target <= bars.times[-1] + step)
    return replace(bars, times=opens, values=np.stack(values), rows=None)[whole]
