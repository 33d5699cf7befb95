"""A table: where it starts, what its columns are called, and its cells as numbers or times."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coinassay.errors import InputError
from coinassay.tables.values import CellError, is_date, is_number, parse_numbers, parse_times

_CLOSE_TIME_NAMES = (
    *("timeperiodend", "closetime", "timeclose", "closetimestamp"),
    *("endtime", "endtimestamp", "end"),
)
# Best first: the start of a period, then whatever is least likely to be in local time.
_TIME_NAMES = (
    *("timeperiodstart", "opentime", "timeopen", "starttime", "opentimestamp", "starttimestamp"),
    *("unix", "unixtime", "unixtimestamp", "epoch", "timestamp", "ts"),
    *("datetime", "date", "time", "gmttime", "t"),
    *("opendate", "startdate", "start", "begin", "dtyyyymmdd", "month"),
    *_CLOSE_TIME_NAMES,
)
_EPOCH = re.compile(r"\d{9,19}([.,]\d*)?|\d[.,]\d+[eE]\+?(0?9|1[258])|\d(\D\d{3}){3,6}([.,]0*)?")
_OTHER_ZONE = re.compile(
    r"\b([A-Z]{1,2}[SD]T|[CEW]?ET)\b|(?i:local|(utc|gmt) ?[+-]?0?[1-9]|[+-](?!00)\d\d:\d\d|"
    r"(america|asia|australia|europe|us)/|\b([ecmp][sd]t|[kji]st|[cew]es?t|msk|sgt|hkt|et|ny)\b)"
)
_NO_OFFSET = re.compile(r"[ T]\d\d?:[\d:.]+( ?[AP]M)?$")


def plain_name(name: str) -> str:
    """A name without its case, punctuation or unit: "Open Time (UTC)" is "opentime"."""
    return re.sub(r"\([^()]*\)$|[\W_]", "", name.strip().casefold())


@dataclass(frozen=True)
class Header:
    """What is known of a table before its body is read."""

    names: list[str]  # "" where a column has none
    rows: list[list[str]]  # every row of labels above the data, as wide as `names`
    first: list[str]  # each column's first value

    def find(self, name: str, path: Path) -> int:
        """The position of the column with this name, in any letter case."""
        found = [c for c, own in enumerate(self.names) if own == name] or [
            c for c, own in enumerate(self.names) if own.casefold() == name.strip().casefold()
        ]
        if len(found) != 1:
            problem = "more than one column" if found else "no column"
            names = ", ".join(filter(None, self.names[:20])) or "unnamed"
            raise InputError(f"{path} has {problem} called {name!r}. Its columns are {names}.")
        return found[0]

    @cached_property
    def time_column(self) -> int | None:
        """The column that says when a row starts: by its name, or by holding a date."""
        names = list(map(_time_name, self.names, self.first))
        for name in _TIME_NAMES:
            if name in names and _may_be_time(self.first[names.index(name)]):
                return names.index(name)
        dates = (column for column, cell in enumerate(self.first) if is_date(cell))
        epochs = (column for column, cell in enumerate(self.first[:2]) if _EPOCH.fullmatch(cell))
        return next(dates, next(epochs, None))

    @property
    def stamps_closes(self) -> bool:
        """Whether the time column, for want of a better one, says when a row ends."""
        return _time_name(self.names[self.time_column or 0]) in _CLOSE_TIME_NAMES

    @cached_property
    def clock_column(self) -> int | None:
        """The time of day, where it has a column of its own beside the date."""
        date = "" if self.time_column is None else self.first[self.time_column]
        if not re.fullmatch(r"[^:]{6,18}", date) or _EPOCH.fullmatch(date):
            return None
        for column, (name, cell) in enumerate(zip(self.names, self.first, strict=False)):
            digits = r"|\d{1,6}" if _time_name(name) in ("time", "hour") else ""
            if cell != date and re.fullmatch(rf"\d\d?:\d\d(:[\d.]+)?( [AP]M)?{digits}", cell):
                return column
        return None


@dataclass(frozen=True, eq=False)
class Table:
    """The rows of a file. Columns go by position, since names may repeat or be absent."""

    path: Path
    header: Header
    columns: dict[int, pa.ChunkedArray]
    row_numbers: np.ndarray  # as an editor or a spreadsheet shows them
    decimal: str | None = "."
    metadata: dict[bytes, bytes] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def names(self) -> list[str]:
        return self.header.names

    @property
    def time_column(self) -> int | None:
        return self.header.time_column

    @property
    def index_column(self) -> int | None:
        """A column that only numbers the rows, as pandas and R save one."""
        for column, name in enumerate(self.names):
            if name.startswith("__index_level_") and column != self.time_column:
                return column
        if self.time_column == 0 or not self.header.first[0].isdecimal() or len(self) < 2:
            return None
        numbers = self.numbers(0, allow_missing=True)
        return 0 if (np.diff(numbers) >= 1).all() and (numbers % 1 == 0).all() else None

    def where(self, row: int) -> str:
        return f"{self.path}, row {self.row_numbers[row]}"

    def find(self, name: str) -> int:
        return self.header.find(name, self.path)

    def numbers(self, column: int, allow_missing: bool = False) -> np.ndarray:
        """A column as finite float64, with NaN for empty cells if those are allowed."""
        with self._naming(column):
            numbers = parse_numbers(self.columns[column], self.decimal)
            bad = np.isinf(numbers) if allow_missing else ~np.isfinite(numbers)
            if bad.any():
                row = int(bad.argmax())
                problem = "infinite" if np.isinf(numbers[row]) else "missing or NaN"
                raise CellError(row, f"the value is {problem}. Correct the cell or delete the row")
        return numbers

    def times(self, column: int, any_zone: bool = False) -> np.ndarray:
        """A column as datetime64[us] in the file's order; without an offset, as if in UTC."""
        clock = self.header.clock_column if column == self.time_column else None
        with self._naming(column):
            cells, first = self.columns[column], self.header.first[column]
            name = f"{self.names[column]} {'' if clock is None else self.names[clock]}"
            is_local = not any_zone and (clock is not None or _NO_OFFSET.search(first))
            if is_local and _OTHER_ZONE.search(re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", name)):
                remedy = "Add its offset, like +09:00, or for candles give --timezone"
                raise CellError(0, f"{first!r} is not in UTC, going by {name.strip()!r}. {remedy}")
            if clock is not None and self.header.first[clock].isdecimal():
                return parse_times(cells, self.decimal) + self._clock(clock)
            if clock is not None:
                parts = (cells, self.columns[clock])
                cells = pc.binary_join_element_wise(*(p.cast(pa.string()) for p in parts), " ")
            return parse_times(cells, self.decimal)

    def _clock(self, column: int) -> np.ndarray:
        """Times of day written 143000, 1430 or 14, perhaps without their leading zeros."""
        clock = self.numbers(column).astype(np.int64)
        digits = max(len(str(clock.max())), len(self.header.first[column]))
        clock *= 100 ** (3 - min(3, (digits + 1) // 2))
        return (clock // 10_000 * 3600 + clock // 100 % 100 * 60 + clock % 100).astype("m8[s]")

    def categories(self, column: int) -> tuple[list[str], np.ndarray]:
        """A column's distinct texts, and which of them each row holds."""
        with self._naming(column):
            cells = self.columns[column].cast(pa.string()).fill_null("")
        labels = cells.unique()
        codes = pc.index_in(cells, labels).to_numpy()
        return [label.strip() for label in labels.to_pylist()], codes

    @contextmanager
    def _naming(self, column: int) -> Iterator[None]:
        name = repr(self.names[column]) if self.names[column] else column + 1
        try:
            yield
        except CellError as error:
            raise InputError(f"{self.where(error.row)}, column {name}: {error}.") from None
        except pa.ArrowException as error:
            raise InputError(f"{self.path}, column {name} cannot be read: {error}") from None


def _time_name(name: str, cell: str = "") -> str:
    name = plain_name(name).removesuffix("utc").removesuffix("ms")
    return "datetime" if name == "time" and is_date(cell) else name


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
    after = 0
    for number, row in enumerate(rows):
        if _names_by_number(row, body[-1], is_top=not labels):
            labels.append(number)
            after = number + 1
        elif 2 * values_in(row) > len(valued) and _is_value(row[valued[0]]):
            break
        elif 2 * sum(map(bool, row)) > len(valued) > 2 * values_in(row):
            labels.append(number)
    # Of a title, group names, column names and units, the names are the most varied.
    named = max(reversed(labels), key=lambda number: _variety(rows[number]), default=None)
    # Below the names, a row with any value is data, so that a damaged one is not lost in silence.
    least = 1 if named is not None else min(2, len(valued))
    after = 0 if named is None else max(after, named + 1)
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


def _names_by_number(row: list[str], data: list[str], is_top: bool) -> bool:
    """Whether a row is a header like "0,1,2" or "window,5,5,10", given a row of data."""
    if row == data or not any(map(is_number, row[1:])):
        return False
    is_name = re.fullmatch(r"(?i)(?!(n/?a|na[nt]|null|none)$)[^\W\d](\D|\d_)*", row[0])
    if (is_name or (is_top and not row[0])) and (is_date(data[0]) or data[0].isdecimal()):
        return True
    counts = [int(cell) for cell in row if cell.isdecimal() and len(cell) < 9]
    return (
        is_top
        and len(counts) == len(row)
        and all(a < b for a, b in pairwise(counts))
        and not all(cell.isdecimal() for cell in data)
    )
