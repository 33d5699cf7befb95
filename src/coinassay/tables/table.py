"""A table's cells, read as numbers or times, with errors that name the file, row and column."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coinassay.errors import InputError
from coinassay.tables.dates import parse_times
from coinassay.tables.header import Header
from coinassay.tables.numbers import CellError, parse_numbers

_OTHER_ZONE = re.compile(r"(UTC|GMT) ?[+-]0?[1-9]|\b([A-Z]{1,2}[SD]T|[CEW]?ET)\b|(?i:local)")
_NO_OFFSET = re.compile(r"[ T]\d\d?:[\d:.]+( ?[AP]M)?$")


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
        """The position of the column with this name, in any letter case."""
        found = [c for c, own in enumerate(self.names) if own == name] or [
            c for c, own in enumerate(self.names) if own.casefold() == name.strip().casefold()
        ]
        if len(found) != 1:
            problem = "more than one column" if found else "no column"
            names = ", ".join(filter(None, self.names[:20])) or "unnamed"
            raise InputError(f"{self.path} has {problem} called {name!r}. Its columns are {names}.")
        return found[0]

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

    def times(self, column: int) -> np.ndarray:
        """A column as datetime64[us] in UTC, in the file's order."""
        with self._naming(column):
            cells = self.columns[column]
            first = self.header.first[column]
            if _OTHER_ZONE.search(self.names[column]) and _NO_OFFSET.search(first):
                raise CellError(
                    0, f"{first!r} is not in UTC. Add its offset, like +09:00, to each time"
                )
            if column == self.time_column and self.header.clock_column is not None:
                parts = (cells, self.columns[self.header.clock_column])
                cells = pc.binary_join_element_wise(*(p.cast(pa.string()) for p in parts), " ")
            return parse_times(cells, self.decimal)

    def text(self, column: int) -> list[str]:
        labels, codes = self.categories(column)
        return [labels[code] for code in codes]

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
