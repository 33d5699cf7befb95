"""Opening a table in any of the file formats that we read."""

import codecs
import csv
import io
import json
import re
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import python_calamine

from coinassay.errors import InputError
from coinassay.tables.table import Header, Table, find_header
from coinassay.tables.values import decimal_mark, is_date

Pick = Callable[[Header], Iterable[int]]

MAX_BYTES = 8 * 2**30
_COMPRESSED = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_TYPED = (".parquet", ".pq", ".feather", ".arrow", ".json", ".jsonl", ".npy")
_SHEETS = (".xlsx", ".xls", ".ods")
_PICKLES = (".pkl", ".pickle")
_DAMAGE = (
    *(OSError, EOFError, ValueError, TypeError, OverflowError, RuntimeError, SyntaxError),
    *(csv.Error, pa.ArrowException, zipfile.BadZipFile, zlib.error, tokenize.TokenError),
    python_calamine.CalamineError,
)
_HEAD_BYTES = 2**20  # room for a header and a few rows of 10,000 columns
_HEAD_ROWS = 100
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SEPARATORS = "\t;|, "  # a comma or a space may also stand inside a number, so they come last
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d*)?([eE][-+]?\d+)?")
_PLAIN_TIME = re.compile(r"\d{4}-\d\d-\d\d[ T][\d:.]+(?P<zone>Z|[-+]\d\d:\d\d)?")


def is_table_file(path: Path) -> bool:
    """Whether a file in a folder is worth reading, going by its name."""
    known = (".csv", ".tsv", ".txt", ".zip", *_TYPED, *_SHEETS)
    return _suffix(path) in known and not path.name.startswith((".", "~$"))


def read_table(path: Path | str, pick: Pick = lambda header: range(len(header.names))) -> Table:
    """Read a table from CSV or other text (also compressed), Parquet, Feather, JSON, NumPy or a
    spreadsheet's first sheet. `pick` chooses from the header which columns to load.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name a file in it.")
        raise InputError(f"{path} does not exist. Check the path.")
    suffix = _suffix(path)
    if suffix in _PICKLES:
        raise InputError(f"{path} is a pickle, which can run code. Save it as Parquet or CSV.")
    _check_size(path, path.stat().st_size)
    try:
        if suffix in _TYPED:
            return _from_arrow(path, _read_typed(path, suffix), pick)
        if suffix in _SHEETS:
            return _read_delimited(path, partial(pa.BufferReader, _sheet_as_csv(path)), pick)
        return _read_delimited(path, partial(_open, path), pick)
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{path} cannot be read ({error!s:.200}). Export it again.") from None


def _suffix(path: Path) -> str:
    return Path(path.stem if path.suffix.lower() in _COMPRESSED else path.name).suffix.lower()


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path} holds more than {MAX_BYTES >> 30} GB. Split it.")


def _open(path: Path) -> pa.NativeFile:
    if path.suffix.lower() != ".zip":
        return pa.input_stream(path, _COMPRESSED.get(path.suffix.lower()))
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if is_table_file(Path(member.filename))]
        if len(members) != 1:
            raise InputError(f"{path} holds {len(members)} tables, not one. Unzip it first.")
        _check_size(path, members[0].file_size)
        return pa.BufferReader(archive.read(members[0]))


def _sheet_as_csv(path: Path) -> bytes:
    sheet = python_calamine.load_workbook(path).get_sheet_by_index(0, load_merged_cells=False)
    text = io.StringIO()
    csv.writer(text).writerows(sheet.to_python(skip_empty_area=False))
    return text.getvalue().encode()


def _read_typed(path: Path, suffix: str) -> pa.Table:
    if suffix in (".parquet", ".pq"):
        with pq.ParquetFile(path) as file:
            return file.read()
    if suffix in (".feather", ".arrow"):
        with pa.OSFile(str(path)) as file:
            return pa.ipc.open_file(file).read_all()
    with _open(path) as file:
        content = file.read()
    if suffix == ".npy":
        rows = np.load(io.BytesIO(content), allow_pickle=False)
    elif suffix == ".json":
        rows, *others = list(_tables_in(json.loads(content))) or [[]]
        if others:
            raise InputError(f"{path} has rows nested in {len(others) + 1} places. Keep one.")
    else:
        rows = [json.loads(line) for line in content.splitlines() if line.strip()]
    if isinstance(rows, list) and len({len(row) for row in rows if isinstance(row, list)}) > 1:
        odd = next(number for number, row in enumerate(rows, 1) if len(row) != len(rows[0]))
        raise InputError(f"{path}: rows 1 and {odd} differ in length. Correct or delete one.")
    frame = pd.DataFrame(rows)
    names = [name if isinstance(name, str) else "" for name in frame.columns]
    columns = [
        cells if cells.dtype.kind in "fi" else cells.astype("str") for _, cells in frame.items()
    ]
    if not isinstance(frame.index, pd.RangeIndex):
        names, columns = ["", *names], [frame.index.astype("str"), *columns]
    return pa.table([pa.array(cells) for cells in columns], names=names)


def _tables_in(node: Any) -> Iterator[Any]:
    """The tables in JSON, however deep an API's reply wraps them, as DataFrame takes them."""
    if isinstance(node, list) and node and isinstance(node[0], list | dict):
        yield node
    elif isinstance(node, dict) and node:
        inner = [part for key, part in node.items() if key != "schema"]
        flat = [part for part in inner if _is_flat(part)]
        if {"columns", "data"} <= node.keys():
            yield pd.DataFrame(node["data"], node.get("index"), node["columns"])
        elif len(flat) < 2 or len({len(part) for part in flat}) > 1:
            yield from (table for part in inner for table in _tables_in(part))
        else:
            by_row = all(is_date(key) or key.isdecimal() for key in node) and len(node) > 9
            yield pd.DataFrame.from_dict(node, "index" if by_row else "columns")


def _is_flat(part: Any) -> bool:
    cells = list(part.values()) if isinstance(part, dict) else part
    return isinstance(cells, list) and bool(cells) and not isinstance(cells[-1], list | dict)


def _from_arrow(path: Path, body: pa.Table, pick: Pick) -> Table:
    if not len(body) or not body.num_columns:
        raise InputError(f"{path} has no rows of data. Export it again.")
    names = [name.strip() for name in body.column_names]
    first = [_first_text(cells) for cells in body.columns]
    header = Header(names, [names] if any(names) else [], first)
    columns = {column: body.column(column) for column in pick(header)}
    row_numbers = np.arange(1, len(body) + 1, dtype=np.int32)
    decimal = decimal_mark(first)
    return Table(path, header, columns, row_numbers, decimal, body.schema.metadata or {})


def _first_text(cells: pa.ChunkedArray) -> str:
    if pa.types.is_nested(cells.type):
        return ""
    texts = cells[:8].cast(pa.string()).to_pylist()
    return next((text.strip() for text in texts if text and text != "nan"), "")


def _read_delimited(path: Path, open_file: Callable[[], pa.NativeFile], pick: Pick) -> Table:
    """Arrow parses the text, once its first lines have shown how it was saved."""
    with open_file() as file:
        head = file.read(_HEAD_BYTES)
    encoding = _encoding(head)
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

    def parse(file: pa.NativeFile, typed: dict[int, pa.DataType], **options: Any) -> pa.Table:
        types = {str(column): typed.get(column, pa.string()) for column in picked}
        names = [str(column) for column in range(len(header.names))]
        return pyarrow.csv.read_csv(
            file,
            pyarrow.csv.ReadOptions(
                column_names=names,
                skip_rows=start,
                use_threads=not options,  # threads do not know their row numbers
            ),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False, **options),
            pyarrow.csv.ConvertOptions(
                column_types=types, include_columns=list(types), null_values=[""]
            ),
        )

    body, remarks = None, list[int]()
    if encoding == "utf_8":
        with suppress(pa.ArrowInvalid):
            body = parse(open_file(), _plain_types(header, decimal))
    if body is None:
        decode = codecs.getincrementaldecoder(encoding)("replace").decode
        text = pa.TransformInputStream(open_file(), lambda block: decode(block).encode())
        body, remarks = _parse_untidy(path, partial(parse, text, {}))
    numbers = np.arange(start + 1, start + 1 + len(body) + len(remarks), dtype=np.int32)
    numbers = np.delete(numbers, np.array(remarks, dtype=int) - start - 1)
    columns = dict(zip(picked, body.columns, strict=True))
    return _without_blanks(Table(path, header, columns, numbers, decimal))


def _plain_types(header: Header, decimal: str | None) -> dict[int, pa.DataType]:
    """Cells that Arrow converts as it goes take a third of the time and memory of their text."""
    types = {}
    for column, cell in enumerate(header.first):
        if decimal != "," and _PLAIN_NUMBER.fullmatch(cell):
            types[column] = pa.float64()
        elif column == header.time_column and (time := _PLAIN_TIME.fullmatch(cell)):
            types[column] = pa.timestamp("us", "UTC" if time["zone"] else None)
    return types


def _encoding(head: bytes) -> str:
    whole = head.rstrip(bytes(range(128, 256)))  # the head may end within a character
    match = charset_normalizer.from_bytes(whole, cp_isolation=_ENCODINGS).best()
    return match.encoding if match else "utf_8"


def _separator(lines: list[str]) -> str:
    """Sniffed from one typical line, since a title or a total would only mislead."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    counted = sorted((len(re.findall(r"\d+", line[:500])), line) for line in lines)
    numeric = [line for count, line in counted if count] or [""]
    line = numeric[len(numeric) // 2]
    with suppress(csv.Error):  # a single column has none
        return sniffer.sniff(re.sub(r'"[^"]*"', "0", line)[:500].strip(), _SEPARATORS).delimiter
    return ","


def _parse_untidy(path: Path, parse: Callable[..., pa.Table]) -> tuple[pa.Table, list[int]]:
    """Every cell as text, and the numbers of the rows that were only remarks."""
    remarks: list[int] = []
    ragged: list[pyarrow.csv.InvalidRow] = []

    def on_other_width(row: pyarrow.csv.InvalidRow) -> str:
        if not re.search(r"\d", row.text):
            remarks.append(row.number)
        elif not ragged:
            ragged.append(row)
        return "skip"  # an error would leave Arrow's reading thread calling into Python

    body = parse(invalid_row_handler=on_other_width)
    for row in ragged:
        raise InputError(
            f"{path}, row {row.number} has {row.actual_columns} cells where the others have "
            f"{row.expected_columns}: {row.text[:60]!r}. Correct or delete the row."
        )
    return body, remarks


def _filled(cells: pa.ChunkedArray) -> np.ndarray:
    if pa.types.is_string(cells.type):
        return pc.not_equal(pc.utf8_trim_whitespace(cells), "").to_numpy()
    return cells.is_valid().to_numpy()


def _without_blanks(table: Table) -> Table:
    """Drop the empty rows, and the empty columns that a separator at the end of a line makes."""
    columns, names = dict(table.columns), list(table.names)
    while (
        len(names) - 1 in columns and not names[-1] and not _filled(columns[len(names) - 1]).any()
    ):
        names.pop()
        del columns[len(names)]
    table = replace(table, header=replace(table.header, names=names), columns=columns)
    keep = np.zeros(len(table), dtype=bool)
    for cells in reversed(columns.values()):
        keep |= _filled(cells)
        if keep.all():
            return table
    if not keep.any():
        raise InputError(f"{table.path} has no rows of data. Export it again.")
    columns = {column: cells.filter(keep) for column, cells in columns.items()}
    return replace(table, columns=columns, row_numbers=table.row_numbers[keep])
