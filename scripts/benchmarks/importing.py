"""Time `coinassay data import` against pandas.read_csv plus to_parquet, as whole processes.

python scripts/benchmarks/importing.py [--rows 10000000] [--layout archives long]
"""

import argparse
import tempfile
from multiprocessing import get_context
from pathlib import Path

from whole_process import measure

COINS = 10
MONTH_ROWS = 43_200
PANDAS = """
import pathlib, sys, pandas
files, out, header = pathlib.Path(sys.argv[1]), pathlib.Path(sys.argv[2]), sys.argv[3] == "True"
out.mkdir()
for file in files.iterdir():
    frame = pandas.read_csv(file, header=0 if header else None).rename(columns=str)
    frame.to_parquet(out / f"{file.stem}.parquet")
"""
LAYOUTS = {
    "archives": "Monthly files in Binance's layout",
    "coins": "One file a coin, epoch times",
    "long": "One file of all coins, ISO times",
}


def write_files(folder: Path, layout: str, rows: int) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv

    def append(name: str, table: pa.Table, header: bool) -> None:
        options = pyarrow.csv.WriteOptions(include_header=header, quoting_style="none")
        with (folder / name).open("ab") as file:
            pyarrow.csv.write_csv(table, file, options)

    count = rows // COINS
    times = 1_577_836_800_000 + 60_000 * np.arange(count)
    for coin in range(COINS):
        random, symbol = np.random.default_rng(coin), f"COIN{coin}USDT"
        path = (20_000 * np.exp(random.normal(0, 5e-4, count + 1).cumsum())).round(2)
        open_, close, volume = path[:-1], path[1:], random.uniform(1, 500, count).round(5)
        high, low = np.maximum(open_, close) + 1, np.minimum(open_, close) - 1
        bars = {"open": open_, "high": high.round(2), "low": low.round(2), "close": close}
        bars["volume"] = volume
        if layout == "archives":
            quote = (volume * close).round(4)
            rest = [times + 59_999, quote, times % 997, volume, quote, times * 0]
            table = pa.table([times, *bars.values(), *rest], names=list("abcdefghijkl"))
            for month, start in enumerate(range(0, count, MONTH_ROWS)):
                append(f"{symbol}-1m-{month:03}.csv", table.slice(start, MONTH_ROWS), False)
        elif layout == "coins":
            append(f"{symbol}.csv", pa.table({"timestamp": times, **bars}), True)
        else:
            dates = times.astype("datetime64[ms]").astype("datetime64[s]")
            table = pa.table({"date": dates, "symbol": pa.repeat(symbol, count), **bars})
            append("candles.csv", table, coin == 0)


def cells(*arguments: object) -> str:
    return "{:.1f} s | {:.1f} s | {:.2f} GB".format(*measure(*arguments))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--layout", nargs="+", choices=LAYOUTS, default=list(LAYOUTS))
    options = parser.parse_args()
    print(f"| {options.rows:,} rows | coinassay | CPU | Memory | pandas | CPU | Memory |")
    print("|---|---:|---:|---:|---:|---:|---:|")
    for layout in options.layout:
        with tempfile.TemporaryDirectory() as scratch:
            files, ours, theirs = (Path(scratch, name) for name in ("files", "ours", "theirs"))
            files.mkdir()
            # In another process, since a child's peak memory starts from its parent's.
            with get_context("spawn").Pool(1) as pool:
                pool.apply(write_files, (files, layout, options.rows))
            imported = cells("-m", "coinassay", "data", "import", files, "--out", ours)
            converted = cells("-c", PANDAS, files, theirs, layout != "archives")
        print(f"| {LAYOUTS[layout]} | {imported} | {converted} |", flush=True)


if __name__ == "__main__":
    main()
