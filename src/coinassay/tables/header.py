"""Where a table starts, below any title, and what its columns are called."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from coinassay.tables.dates import is_date
from coinassay.tables.numbers import MISSING, is_number

_CLOSE_TIME_NAMES = (
    *("timeperiodend", "closetime", "timeclose", "closetimestamp"),
    *("endtime", "endtimestamp", "end"),
)
# Best first: the start of a period, then whatever is least likely to be in local time.
_TIME_NAMES = (
    *("timeperiodstart", "opentime", "timeopen", "starttime", "opentimestamp", "starttimestamp"),
    *("unix", "unixtime", "unixtimestamp", "epoch", "timestamp", "ts"),
    *("datetime", "date", "time", "gmttime", "t"),
    *("opendate", "startdate", "start", "begin"),
    *_CLOSE_TIME_NAMES,
)
_EPOCH = re.compile(r"\d{9,19}([.,]\d*)?|\d[.,]\d+[eE]\+?(0?9|1[258])|\d(\D\d{3}){3,6}([.,]0*)?")


def plain_name(name: str) -> str:
    """A name without its case, punctuation or unit: "Open Time (UTC)" is "opentime"."""
    return re.sub(r"\([^()]*\)$|[\W_]", "", name.strip().casefold())


@dataclass(frozen=True)
class Header:
    """What is known of a table before its body is read."""

    names: list[str]  # "" where a column has none
    rows: list[list[str]]  # every row of labels above the data, as wide as `names`
    first: list[str]  # each column's first value

    @cached_property
    def time_column(self) -> int | None:
        """The column that says when a row starts: by its name, or by holding a date."""
        names = list(map(_time_name, self.names))
        for name in _TIME_NAMES:
            if name in names and _may_be_time(self.first[names.index(name)]):
                return names.index(name)
        dates = (column for column, cell in enumerate(self.first) if is_date(cell))
        epochs = (column for column, cell in enumerate(self.first[:2]) if _EPOCH.fullmatch(cell))
        return next(dates, next(epochs, None))

    @property
    def stamps_closes(self) -> bool:
        """Whether the time column, for want of a better one, says when a row ends."""
        column = self.time_column
        return column is not None and _time_name(self.names[column]) in _CLOSE_TIME_NAMES

    @cached_property
    def clock_column(self) -> int | None:
        """The time of day, where it has a column of its own beside the date."""
        if self.time_column is None or not re.fullmatch(
            r"[^:]{6,12}", self.first[self.time_column]
        ):
            return None
        clocks = (re.fullmatch(r"\d\d?:\d\d(:\d\d)?( [AP]M)?", cell) for cell in self.first)
        return next((column for column, clock in enumerate(clocks) if clock), None)


def _time_name(name: str) -> str:
    return plain_name(name).removesuffix("utc").removesuffix("ms")


def _may_be_time(cell: str) -> bool:
    """Rules out a step counter called "time" and a trial called "t"."""
    return is_date(cell) or bool(
        _EPOCH.fullmatch(cell) or re.match(r"\d{5}|\d[.,]\d+[eE]\+?0?[47]$", cell)
    )


def _is_value(cell: str) -> bool:
    return is_number(cell) or is_date(cell)


def find_header(rows: list[list[str]]) -> tuple[Header, int] | None:
    """The header in a file's first rows and the row where the data starts; None without data."""
    numeric = [row for row in rows if any(map(_is_value, row))]
    if not numeric:
        return None
    width = Counter(map(len, reversed(numeric))).most_common(1)[0][0]
    whole = [row for row in numeric if len(row) == width]
    body = whole[len(whole) // 2 :][:8]
    valued = [c for c in range(width) if 2 * sum(_is_value(row[c]) for row in body) >= len(body)]
    rows = [(row + [""] * width)[:width] for row in rows]

    def values_in(row: list[str]) -> int:
        return sum(_is_value(row[column]) for column in valued)

    labels: list[int] = []
    for number, row in enumerate(rows):
        if _names_by_number(row, body[-1]) and not labels[1:]:
            labels.append(number)
        elif 2 * values_in(row) > len(valued) and _is_value(row[valued[0]]):
            break
        elif 2 * sum(map(bool, row)) > len(valued) > 2 * values_in(row):
            labels.append(number)
    # Of a title, group names, column names and units, the names are the most varied.
    named = max(reversed(labels), key=lambda number: _variety(rows[number]), default=None)
    # Below the names, a row with any value is data, so that a damaged one is not lost in silence.
    least = 1 if named is not None else min(2, len(valued))
    after = 0 if named is None else named + 1
    start = next((n for n in range(after, len(rows)) if values_in(rows[n]) >= least), -1)
    if start < 0 or not valued:
        return None
    names = [""] * width if named is None else rows[named]
    first = [
        next(filter(_is_value, cells), cells[0])
        for cells in zip(*rows[start : start + 8], strict=True)
    ]
    return Header(names, [rows[n] for n in labels if n < start], first), start


def _variety(row: list[str]) -> int:
    return len({plain_name(cell) or cell for cell in row if cell and cell[0] not in "(["})


def _names_by_number(row: list[str], data: list[str]) -> bool:
    """Whether a row is a header like "0,1,2" or "date,0.1,0.2", given a row of data."""
    if row == data or not all(map(is_number, row[1:])) or len(row) < 2:
        return False
    is_name = row[0].casefold() not in MISSING[1:] and not re.search(r"\d", row[0])
    if is_name and len(set(row)) == len(row) and (is_date(data[0]) or data[0].isdecimal()):
        return True
    counts = [int(cell) for cell in row if cell.isdecimal() and len(cell) < 9]
    return (
        len(counts) == len(row)
        and all(a < b for a, b in pairwise(counts))
        and not all(cell.isdecimal() for cell in data)
    )
