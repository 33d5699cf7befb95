"""Numbers as spreadsheets write them: 1,234.5, 1.234,5, 1 234,5, $12, 1.5% and 3.2K."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = ("", "-", "na", "n/a", "#n/a", "nan", "nat", "null", "none")
_EXPONENTS = {"%": "e-2", "K": "e3", "M": "e6", "B": "e9"}
_GROUPING = "' \u00a0\u202f"  # between thousands, whatever the decimal mark


class CellError(ValueError):
    """A cell that cannot be read. Whoever catches it knows the file and the column."""

    def __init__(self, row: int | np.integer, problem: str) -> None:
        super().__init__(problem)
        self.row = int(row)


def _pattern(decimal: str, thousands: str) -> str:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}{_GROUPING}][0-9]{{3}})+)"
    digits = rf"(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return rf"^[-+−]?[$€£¥]?{digits}(?:[eE][-+]?[0-9]+| ?[%KMB€])?$"


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_POINT, _COMMA = (re.compile(_PATTERNS[mark]) for mark in ".,")


def is_number(cell: str) -> bool:
    return bool(_POINT.match(cell) or _COMMA.match(cell))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark of a table, or None if every cell reads both ways, as 1,234 does."""
    mark = None
    for cell in cells:
        with_point, with_comma = _POINT.match(cell), _COMMA.match(cell)
        if with_point and not with_comma:
            return "."
        if with_comma and not with_point:
            mark = ","
    return mark


def parse_numbers(cells: pa.ChunkedArray, decimal: str | None) -> np.ndarray:
    """A column as float64, with NaN where a cell is empty or says that it is."""
    if pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type):
        return cells.to_numpy().astype(np.float64, copy=False)
    text = pc.utf8_trim_whitespace(cells.cast(pa.string())).fill_null("")
    missing = pc.is_in(pc.utf8_lower(text), pa.array(MISSING))
    text = pc.if_else(missing, None, text)
    if decimal is None:
        row = pc.index(pc.match_substring_regex(text, r"^-?[1-9][0-9]{0,2},[0-9]{3}$"), True)
        if row.as_py() >= 0:
            raise CellError(
                row.as_py(),
                f"the comma in {text[row.as_py()].as_py()!r} may mark thousands or decimals. "
                "Save the file with a decimal point and no thousands separator",
            )
        decimal = "."
    row = pc.index(pc.match_substring_regex(text, _PATTERNS[decimal]), False).as_py()
    if row >= 0:
        raise CellError(
            row,
            f"{text[row].as_py()[:40]!r} is not a number like 1234{decimal}5. "
            "Correct the cell or delete the row",
        )
    text = pc.replace_substring_regex(text, f"[$€£¥+{_GROUPING}.,]".replace(decimal, ""), "")
    for old, new in {decimal: ".", "−": "-", **_EXPONENTS}.items():
        text = pc.replace_substring(text, old, new)
    return text.cast(pa.float64()).to_numpy()
