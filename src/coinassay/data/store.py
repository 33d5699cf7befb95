"""The candle store: a folder with one SYMBOL.parquet per coin."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from coinassay.data.bars import Bars, bar_length, merge
from coinassay.data.candles import COLUMNS, Candles
from coinassay.data.naming import store_name, timeframe_name
from coinassay.data.reading import ADJUSTED, PERPETUAL, VOLUME_UNIT, read_coins
from coinassay.errors import InputError
from coinassay.files import atomic_write

_LEDGER = b"coinassay.fetched"


def import_files(
    paths: Iterable[Path | str],
    folder: Path | str,
    symbol: str | None = None,
    timeframe: str | None = None,
) -> dict[str, Bars]:
    """Add the candles in files and folders of files to a store, and return what it then holds
    of those coins. Nothing is written unless every file is sound and agrees with the store.
    """
    folder = Path(folder).expanduser()
    coins = read_coins(paths, timeframe=timeframe, rename=symbol)
    with writing(folder):
        for name, bars in coins.items():
            if stored := read_stored(folder, name):
                if len(bars) > 9:
                    check_timeframe(stored, bar_length(bars.times))
                coins[name] = merge([stored, bars])

        def save(name: str) -> None:
            write_bars(folder, name, coins[name], read_ledger(folder, name))

        with ThreadPoolExecutor(4) as threads:
            list(threads.map(save, coins))
    return coins


def write_candles(candles: Candles, folder: Path | str) -> None:
    """Save the traded bars as a store, replacing any files of the same coins."""
    times = candles.times.tz_localize(None).to_numpy("datetime64[ms]")
    with writing(Path(folder)):
        for coin, symbol in enumerate(candles.symbols):
            values = np.stack([getattr(candles, name)[:, coin] for name in COLUMNS])
            unit = candles.volume_units[coin] if candles.volume_units else "base"
            bars = Bars(times, values, symbol, volume_unit=unit, perpetual=candles.perpetual)
            write_bars(Path(folder), store_name(symbol), bars[candles.traded[:, coin]])


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Hold a store, since two writers would each drop what the other adds."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. A candle store is a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / ".lock", timeout=0):
            yield
    except Timeout:
        raise InputError(f"Another command is writing to {folder}. Let it finish.") from None


def read_stored(folder: Path, name: str) -> Bars | None:
    path = folder / f"{name}.parquet"
    return read_coins([path], rename=name)[name] if path.exists() else None


def check_timeframe(stored: Bars, step: np.timedelta64 | None) -> None:
    own = bar_length(stored.times)
    if own and step and own != step and (len(stored) > 9 or own % step):
        raise InputError(
            f"{stored.source} holds {timeframe_name(own)} bars, so {timeframe_name(step)} bars "
            "cannot be added to it. Use another folder."
        )


def read_ledger(folder: Path, name: str) -> bytes | None:
    """What `fetch` noted in a coin's file: where it came from, and what has been asked for."""
    path = folder / f"{name}.parquet"
    return (pq.read_schema(path).metadata or {}).get(_LEDGER) if path.exists() else None


def write_bars(folder: Path, name: str, bars: Bars, ledger: bytes | None = None) -> None:
    """The same bars always give the same bytes."""
    columns = {"timestamp": pa.array(bars.times, pa.timestamp("ms", "UTC"))}
    columns |= dict(zip(COLUMNS, bars.values, strict=True))
    notes = {
        ADJUSTED: b"true" if bars.adjusted else None,
        PERPETUAL: b"true" if bars.perpetual else None,
        VOLUME_UNIT: bars.volume_unit.encode(),
        _LEDGER: ledger,
    }
    table = pa.table(columns, metadata={key: note for key, note in notes.items() if note})
    with atomic_write(folder / f"{name}.parquet") as file:
        pq.write_table(
            table,
            file,
            use_dictionary=False,
            write_statistics=["timestamp"],
            column_encoding={"timestamp": "DELTA_BINARY_PACKED"},
        )
