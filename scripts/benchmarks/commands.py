"""CPU time of each command and its function, from a small job to ten times the usual one.

    python scripts/benchmarks/commands.py [SIZE...]

Fits are kept short (three splits, 10,000 transitions), so that everything around them shows.
"""

import argparse
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from whole_process import measure

SIZES = {  # training bars, coins and trials
    "small": (2_500, 2, 5),
    "usual": (25_000, 10, 50),
    "bars": (250_000, 10, 50),
    "coins": (25_000, 100, 50),
    "trials": (25_000, 10, 500),
}
CONFIG = """
data.path = "candles"
cv.groups = 3
market = {{ action = "weights", no_trade_band = 0 }}
search = {{ trials = {trials}, steps = {steps}, space.gamma = {{ low = 0.9, high = 0.99 }} }}
"""
COMMANDS = {
    "--help": "",
    "data import": "{0}/files --out {0}/candles",
    "data check": "{0}/candles",
    "run": "{0}/job.toml --out {0}/run",
    **dict.fromkeys(("status", "gate", "pbo", "backtest", "report"), "{0}/run"),
}


def write_job(folder: Path, bars: int, coins: int, trials: int) -> None:
    import pandas as pd

    from coinassay.data import write_candles
    from coinassay.data.generated import generate_market

    write_candles(generate_market("drift", bars=bars * 4 // 3, coins=coins), folder / "files")
    for path in list((folder / "files").glob("*.parquet")):
        pd.read_parquet(path).to_csv(path.with_suffix(".csv"), index=False)
        path.unlink()
    (folder / "job.toml").write_text(CONFIG.format(trials=trials, steps=10_000 // coins))


def time_functions(folder: Path) -> dict[str, float]:
    from coinassay import data, pbo
    from coinassay.runs import Run
    from coinassay.workflows import backtest, gate, report, run, status

    done = Run.open(folder / "run")
    calls = {
        "data import": lambda: data.import_files([folder / "files"], folder / "imported"),
        "data check": lambda: data.health(data.load_candles(folder / "candles")),
        "run": lambda: run.run(folder / "job.toml", folder / "again" / "run"),
        "status": lambda: status.status(done.path),
        "gate": lambda: gate.gate(done.path),
        "pbo": lambda: pbo.diagnose(done.matrix, calendar=done.calendar),
        "backtest": lambda: backtest.backtest(done),
        "report": lambda: report.report(done.path),
    }
    seconds = {}
    for name, call in calls.items():
        start = sum(os.times()[:4])
        call()
        seconds[name] = sum(os.times()[:4]) - start
    return seconds


def time_size(folder: Path, size: str) -> dict[str, str]:
    # In another process, since a child's peak memory starts from its parent's.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pool.submit(write_job, folder, *SIZES[size]).result()
        usages = {}
        for name, arguments in COMMANDS.items():
            words = [word.format(folder) for word in f"{name} {arguments}".split()]
            usages[name] = measure("-m", "coinassay", *words, allowed_exits=(0, 3))
        functions = pool.submit(time_functions, folder).result()
    return {
        name: f"{usage.cpu_seconds:.1f} / {functions[name]:.1f} s, {usage.gigabytes:.1f} GB"
        if name in functions
        else f"{usage.cpu_seconds:.2f} s"
        for name, usage in usages.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", metavar="|".join(SIZES))
    columns = {}
    for size in parser.parse_args().sizes or SIZES:
        with tempfile.TemporaryDirectory() as folder:
            title = "{:,} bars, {} coins, {} trials".format(*SIZES[size])
            columns[title] = time_size(Path(folder), size)
    print("| Command / function |", " | ".join(columns), "|")
    print("|---" * (len(columns) + 1) + "|")
    for name in COMMANDS:
        print(f"| `{name}` |", " | ".join(cells[name] for cells in columns.values()), "|")


if __name__ == "__main__":
    main()
