"""Text tables. Arrow parses them, once their first lines have shown how they were saved."""

import csv
import re
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from coinassay.errors import InputError
from coinassay.tables.header import Header, find_header
from coinassay.tables.numbers import decimal_mark
from coinassay.tables.table import Table

Pick = Callable[[Header], Iterable[int]]

_HEAD_BYTES = 2**20  # room for a header and a few rows of 10,000 columns
_HEAD_ROWS = 100
_SEPARATORS = "\t;|, "  # a comma or a space may also stand inside a number, so they come last
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d*)?([eE][-+]?\d+)?")


def read_delimited(
    path: Path, open_file: Callable[[], AbstractContextManager[IO[bytes]]], pick: Pick
) -> Table:
    with open_file() as file:
        head = file.read(_HEAD_BYTES)
    match = charset_normalizer.from_bytes(head).best()
    encoding = match.encoding if match and match.encoding != "ascii" else "utf_8"
    lines = re.split(
        r"\r\n?|\n", head.decode(encoding, "replace").removeprefix("\ufeff"), maxsplit=_HEAD_ROWS
    )
    if len(lines) > _HEAD_ROWS or len(head) == _HEAD_BYTES:
        lines.pop()
    separator = _separator(lines)
    rows = [
        [cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])]
        for line in lines
    ]
    found = find_header(rows)
    if found is None:
        raise InputError(f"{path} has no rows of data. Export it again as a CSV or Parquet file.")
    header, start = found
    sample = [cell for row in rows[start:] for cell in row][:1000]
    decimal = decimal_mark(sample)
    picked = sorted(set(pick(header)))

    def parse(numeric: set[int]) -> tuple[pa.Table, np.ndarray]:
        types = {str(c): pa.float64() if c in numeric else pa.string() for c in picked}
        with open_file() as file:
            return _parse(path, file, encoding, separator, start, len(header.names), types)

    # Numbers that Arrow converts as it goes take a third of the time and memory of their text.
    plain = {c for c in picked if decimal != "," and _PLAIN_NUMBER.fullmatch(header.first[c])}
    try:
        body, row_numbers = parse(plain)
    except pa.ArrowInvalid:
        body, row_numbers = parse(set())
    columns = dict(zip(picked, body.columns, strict=True))
    return _without_blanks(Table(path, header, columns, row_numbers, decimal))


def _separator(lines: list[str]) -> str:
    """Sniffed from one line of data, since a title or a total would only mislead."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    line = max(lines, key=lambda line: len(re.findall(r"\d+", line[:500])), default="")
    with suppress(csv.Error):  # a single column has none
        return sniffer.sniff(re.sub(r'"[^"]*"', "0", line)[:500].strip(), _SEPARATORS).delimiter
    return ","


def _parse(
    path: Path,
    file: IO[bytes],
    encoding: str,
    separator: str,
    start: int,
    width: int,
    types: dict[str, pa.DataType],
) -> tuple[pa.Table, np.ndarray]:
    remarks: list[int] = []
    ragged: list[pyarrow.csv.InvalidRow] = []

    def on_other_width(row: pyarrow.csv.InvalidRow) -> str:
        if re.search(r"\d", row.text):
            ragged.append(row)
            return "error"
        remarks.append(row.number)
        return "skip"

    try:
        body = pyarrow.csv.read_csv(
            file,
            pyarrow.csv.ReadOptions(
                column_names=[str(column) for column in range(width)],
                skip_rows=start,
                encoding=encoding,
                use_threads=False,  # threads would lose the row numbers
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator, ignore_empty_lines=False, invalid_row_handler=on_other_width
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types, include_columns=list(types), null_values=[""]
            ),
        )
    except pa.ArrowInvalid:
        if not ragged:
            raise
        row = ragged[0]
        raise InputError(
            f"{path}, row {row.number} has {row.actual_columns} cells where the others have "
            f"{width}: {row.text[:60]!r}. Correct or delete the row."
        ) from None
    numbers = np.arange(start + 1, start + 1 + len(body) + len(remarks), dtype=np.int32)
    return body, np.delete(numbers, np.array(remarks, dtype=int) - start - 1)


def _without_blanks(table: Table) -> Table:
    """Drop the empty rows, and the empty columns that a separator at the end of a line makes."""
    filled = {
        column: pc.not_equal(pc.utf8_trim_whitespace(cells), "").to_numpy()
        if pa.types.is_string(cells.type)
        else cells.is_valid().to_numpy()
        for column, cells in table.columns.items()
    }
    columns, names = dict(table.columns), list(table.names)
    while len(names) - 1 in columns and not names[-1] and not filled[len(names) - 1].any():
        names.pop()
        del columns[len(names)]
    table = replace(table, header=replace(table.header, names=names), columns=columns)
    keep = np.logical_or.reduce(list(filled.values()))
    if keep.all():
        return table
    columns = {column: cells.filter(keep) for column, cells in columns.items()}
    return replace(table, columns=columns, row_numbers=table.row_numbers[keep])
