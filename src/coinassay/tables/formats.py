"""Opening a table in any of the file formats that we read."""

import csv
import io
import json
import tokenize
import zipfile
import zlib
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from coinassay.errors import InputError
from coinassay.tables.delimited import Pick, read_delimited
from coinassay.tables.header import Header
from coinassay.tables.numbers import decimal_mark
from coinassay.tables.table import Table

MAX_BYTES = 8 * 2**30
_COMPRESSED = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_TYPED = (".parquet", ".pq", ".feather", ".arrow", ".json", ".jsonl", ".npy")
_SHEETS = (".xlsx", ".xls", ".ods")
_PICKLES = (".pkl", ".pickle")
_DAMAGE = (
    *(OSError, EOFError, ValueError, TypeError, OverflowError, RuntimeError, SyntaxError),
    *(csv.Error, pa.ArrowException, zipfile.BadZipFile, zlib.error, tokenize.TokenError),
)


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
        problem = "is a folder. Name a file in it" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {problem}.")
    suffix = _suffix(path)
    if suffix in _PICKLES:
        raise InputError(f"{path} is a pickle, which can run code. Save it as Parquet or CSV.")
    _check_size(path, path.stat().st_size)
    try:
        if suffix in _TYPED:
            return _from_arrow(path, _read_typed(path, suffix), pick)
        if suffix in _SHEETS:
            return read_delimited(path, partial(pa.BufferReader, _sheet_as_csv(path)), pick)
        return read_delimited(path, partial(_open, path), pick)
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
    import python_calamine

    try:
        workbook = python_calamine.load_workbook(path)
        sheet = workbook.get_sheet_by_index(0, load_merged_cells=False)
    except python_calamine.CalamineError as error:
        raise ValueError(error) from None
    text = io.StringIO()
    csv.writer(text).writerows(sheet.to_python(skip_empty_area=False))
    return text.getvalue().encode()


def _read_typed(path: Path, suffix: str) -> pa.Table:
    if suffix in (".parquet", ".pq"):
        from pyarrow.parquet import ParquetFile

        with ParquetFile(path) as file:
            return file.read()
    if suffix in (".feather", ".arrow"):
        with pa.OSFile(str(path)) as file:
            return pa.ipc.open_file(file).read_all()
    import pandas as pd

    with _open(path) as file:
        content = file.read()
    if suffix == ".npy":
        rows = np.load(io.BytesIO(content), allow_pickle=False)
    elif suffix == ".json":
        rows = json.loads(content)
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
