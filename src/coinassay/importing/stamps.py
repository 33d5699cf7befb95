"""When a file's bars open in UTC, whatever zone and whichever end they are stamped with."""

from datetime import tzinfo

import numpy as np
import pandas as pd

from coinassay.data.bars import Bars, bar_length, floor_time, last_instants
from coinassay.data.naming import time_name
from coinassay.errors import InputError
from coinassay.tables.zones import COMMON_ZONES

_MINUTE, _HOUR, _DAY = (np.timedelta64(ms, "ms") for ms in (60_000, 3_600_000, 86_400_000))


def refuse_clock_changes(bars: Bars) -> None:
    """Bars of an hour or less in local time repeat an hour in autumn and skip one in spring."""
    steps = np.abs(np.diff(bars.times))
    if not len(steps) or (steps == steps[0]).all():
        return
    step = bar_length(bars.times)
    if step is None or step > _HOUR:
        return
    bars = bars[bars.times.argsort(kind="stable")]
    steps = np.diff(bars.times)
    repeats = np.flatnonzero((steps == np.timedelta64(0)) & (np.diff(bars.close) != 0))
    skips = np.flatnonzero(steps == _HOUR + step)
    if np.count_nonzero(steps > step) > max(3, 0.001 * (bars.times[-1] - bars.times[0]) / _HOUR):
        skips = skips[:0]  # among many gaps, one falls on that hour by chance
    for zone in COMMON_ZONES:
        twice = _is_repeated(bars.times[repeats], zone)
        if twice.any():
            raise _in_local_time(bars, repeats[twice.argmax()] + 1, "repeat", zone)
        first_missing, last_missing = bars.times[skips] + step, bars.times[skips + 1] - step
        gone = _is_skipped(first_missing, zone) & _is_skipped(last_missing, zone)
        if gone.any():
            remedy = f"{zone}, or --timezone UTC if the hour is only missing"
            raise _in_local_time(bars, skips[gone.argmax()] + 1, "skip", remedy)


def _is_repeated(times: np.ndarray, zone: str) -> np.ndarray:
    local = pd.DatetimeIndex(times).tz_localize(zone, ambiguous="NaT", nonexistent="shift_forward")
    return local.isna()


def _is_skipped(times: np.ndarray, zone: str) -> np.ndarray:
    return pd.DatetimeIndex(times).tz_localize(zone, ambiguous=False, nonexistent="NaT").isna()


def _in_local_time(bars: Bars, row: int, verb: str, zone: str) -> InputError:
    return InputError(
        f"{bars.where(row)}: the times {verb} an hour at {time_name(bars.times[row])}, as local "
        "time does when daylight saving changes. Import the file with its zone, like --timezone "
        f"{zone}."
    )


def on_one_grid(bars: Bars, zone: tzinfo | None) -> np.ndarray:
    """Opens, with bars that follow a local clock through daylight saving put on its winter time.

    That moves summer's bars an hour later, so no close is seen before it happened.
    """
    times = bars.times
    step = bar_length(times)
    if step is None or step <= _HOUR:
        return times
    if step >= _DAY - _HOUR:  # days, perhaps of 23 or 25 hours, or weeks
        step = _DAY
    phase = times - floor_time(times, step)
    if not phase.any():
        return times
    if zone is not None and (winter := _in_winter(times, step, zone)) is not None:
        return winter
    phases = np.unique(phase)
    if len(phases) != 2 or phases[1] - phases[0] not in (_HOUR, step - _HOUR):
        return times
    fitting = [name for name in COMMON_ZONES if _in_winter(times, step, name) is not None]
    if not fitting:
        return times
    # The likeliest zone is the one whose clock shows midnight.
    start, row = pd.Timestamp(times[0], tz="UTC"), int((phase != phase[0]).argmax())
    example = min(fitting, key=lambda name: start.tz_convert(name).hour)
    raise InputError(
        f"{bars.where(row)}: the bars move by an hour at {time_name(times[row])}, as they do with "
        f"daylight saving. Import the file with its zone, like --timezone {example}."
    )


def _in_winter(times: np.ndarray, step: np.timedelta64, zone: tzinfo | str) -> np.ndarray | None:
    """The times at the zone's winter offset, if its clock shows the same hours on every day."""
    wall = pd.DatetimeIndex(times, tz="UTC").tz_convert(zone).tz_localize(None).to_numpy("M8[ms]")
    if len(np.unique(wall - floor_time(wall, step))) > 1:
        return None
    year = pd.Timestamp(times.max()).year
    offset = min(pd.Timestamp(year, month, 1, tz=zone).utcoffset() for month in (1, 7))
    return wall - np.timedelta64(offset, "ms")


def opens_from_closes(times: np.ndarray, step: np.timedelta64) -> np.ndarray:
    """Opens from stamps at the close (00:05), or at the last instant or minute before it."""
    unit = min(step, _MINUTE)
    closes = times + (np.datetime64(0, "ms") - times) % unit
    return closes + _MINUTE - step if last_instants(closes) else closes - step
