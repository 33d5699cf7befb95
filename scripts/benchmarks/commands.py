"""CPU time of each command and its function, on a small job and on ten times as much.

    python scripts/benchmarks/commands.py [SIZE...]

Fits are kept short (three splits, 10,000 transitions), so that everything around them shows. The
market is noise, so that the test period stays sealed until `confirm`. Only `export` and `retrain`
get a run on a market with a strong edge, since they need one that is accepted.
"""

import argparse
import os
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from releases import RULES
from whole_process import measure

SIZES = {  # training bars, coins and trials
    "small": (5_000, 5, 5),
    "bars": (50_000, 5, 5),
    "coins": (5_000, 50, 5),
    "trials": (5_000, 5, 50),
}
CONFIG = """
data.path = "candles"
cv.groups = 3
market = {{ action = "weights", no_trade_band = 0 }}
search = {{ trials = {trials}, steps = {steps}, space.gamma = {{ low = 0.9, high = 0.99 }} }}
"""
RULE = """
data.path = "candles"
strategy = { path = "mine.py", function = "trend", window = 100 }
"""
COMMANDS = {
    "--help": "",
    "data import": "{0}/files --out {0}/candles",
    "data check": "{0}/candles",
    "data import-funding": "{0}/rates.csv --out {0}/funding",
    "data check-funding": "{0}/funding",
    "run": "{0}/job.toml --out {0}/run",
    **dict.fromkeys(("status", "confirm", "gate", "pbo", "backtest", "report"), "{0}/run"),
    "combine": "{0}/run {0}/rule.toml --out {0}/portfolio",
    "logbook": "",
    "controls": "{0}/job.toml --out {0}/controls --repeats 1",
    **dict.fromkeys(("export", "retrain"), "{0}/accepted"),
}


def write_job(folder: Path, bars: int, coins: int, trials: int) -> None:
    import pandas as pd

    from coinassay.data import write_candles
    from coinassay.data.generated import generate_market

    write_candles(generate_market("noise", bars=bars * 4 // 3, coins=coins), folder / "files")
    for path in list((folder / "files").glob("*.parquet")):
        pd.read_parquet(path).to_csv(path.with_suffix(".csv"), index=False)
        path.unlink()
    (folder / "job.toml").write_text(CONFIG.format(trials=trials, steps=10_000 // coins))
    (folder / "rule.toml").write_text(RULE)
    (folder / "mine.py").write_text(RULES)
    paid = pd.date_range("2020-01-01", periods=bars, freq="1h", tz="UTC")
    rates = [{"time": paid, "symbol": f"C{coin}USDT", "rate": 0.00001} for coin in range(coins)]
    pd.concat(map(pd.DataFrame, rates)).to_csv(folder / "rates.csv", index=False)


def write_accepted_runs(folder: Path, bars: int, coins: int, trials: int) -> None:
    """One for the commands and a copy for the functions, with newer candles to retrain on."""
    import coinassay
    from coinassay.data import write_candles

    candles = coinassay.generate_market("drift", bars=bars * 3 // 2, coins=coins, strength=3)
    write_candles(candles[: bars * 4 // 3], folder / "edge")
    config = coinassay.load_config(folder / "job.toml", [f"data.path='{folder / 'edge'}'"])
    assert coinassay.run(config, folder / "accepted").verdict.accepted
    shutil.copytree(folder / "accepted", folder / "also accepted")
    write_candles(candles, folder / "edge")


def time_functions(folder: Path) -> dict[str, float]:
    from coinassay import controls, data, export, pbo, retrain
    from coinassay.importing.funding import read_funding
    from coinassay.runs import Run
    from coinassay.workflows import backtest, combine, confirm, gate, logbook, report, run, status

    os.environ["COINASSAY_LOGBOOK"] = str(folder / "another logbook")
    done, again = Run.open(folder / "run"), folder / "again"
    calls = {
        "data import": lambda: data.import_files([folder / "files"], folder / "imported"),
        "data check": lambda: data.health(data.load_candles(folder / "candles")),
        "data import-funding": lambda: data.import_funding([folder / "rates.csv"], folder / "paid"),
        "data check-funding": lambda: read_funding([folder / "paid"]),
        "run": lambda: run.run(folder / "job.toml", again),
        "status": lambda: status.status(again),
        "confirm": lambda: confirm.confirm(again),
        "gate": lambda: gate.gate(again),
        "pbo": lambda: pbo.diagnose(done.matrix, calendar=done.calendar),
        "backtest": lambda: backtest.backtest(again),
        "report": lambda: report.report(again),
        "combine": lambda: combine.combine([again, folder / "rule.toml"], folder / "both"),
        "logbook": logbook.read_logbook,
        "controls": lambda: controls(folder / "job.toml", folder / "more controls", repeats=1),
        "export": lambda: export(folder / "also accepted"),
        "retrain": lambda: retrain(folder / "also accepted"),
    }
    seconds = {}
    for name, call in calls.items():
        start = sum(os.times()[:4])
        call()
        seconds[name] = sum(os.times()[:4]) - start
    return seconds


def time_size(folder: Path, size: str) -> dict[str, str]:
    os.environ["COINASSAY_LOGBOOK"] = str(folder / "logbook")
    # In another process, since a child's peak memory starts from its parent's.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pool.submit(write_job, folder, *SIZES[size]).result()
        pool.submit(write_accepted_runs, folder, *SIZES[size]).result()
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
