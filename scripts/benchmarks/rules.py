"""200 moving-average rules: judged by coinassay, and only simulated by it and by vectorbt.

    python -m venv vectorbt && vectorbt/bin/pip install "vectorbt[rust]" pyarrow
    python scripts/benchmarks/rules.py HOURLY vectorbt/bin/python

Each contender is a whole process with two workers. They trade the training bars at the next open,
pay 0.1% and rebalance on every bar. They take turns, and a figure is that of the fastest repeat.
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from releases import RULES
from whole_process import Usage, measure

REPEATS = 3  # the first may compile
WINDOWS = list(range(24, 4824, 24))
CONFIG = """
data.path = "{store}"
market.fee = 0.001
strategy = {{ path = "mine.py", function = "trend" }}
search = {{ trials = {trials}, space."strategy.window" = {windows} }}
"""


def judge(store: Path) -> Usage:
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "mine.py").write_text(RULES)
        config = CONFIG.format(store=store, trials=len(WINDOWS), windows=WINDOWS)
        (folder / "grid.toml").write_text(config)
        command = ["run", folder / "grid.toml", "--out", folder / "run", "--workers", 2]
        environment = os.environ | {"COINASSAY_LOGBOOK": str(folder / "logbook")}
        return measure("-m", "coinassay", *command, environment=environment)


def simulate(script: str, store: Path, python: str) -> Usage:
    return measure(Path(__file__).with_name(script), store, *WINDOWS, python=python)


if __name__ == "__main__":
    store, peer = Path(sys.argv[1]).resolve(), sys.argv[2]
    contenders = {
        "vectorbt": lambda: simulate("vectorbt_rules.py", store, peer),
        "coinassay, with the verdict": lambda: judge(store),
        "coinassay, only simulating": lambda: simulate("simulated_rules.py", store, sys.executable),
    }
    rounds = [{name: time() for name, time in contenders.items()} for _ in range(REPEATS)]
    best = {name: min(each[name] for each in rounds) for name in contenders}
    for name, usage in best.items():
        ratio = best["vectorbt"].seconds / usage.seconds
        print(f"{name}: {usage.seconds:.1f} s, {usage.cpu_seconds:.1f} CPU s, {ratio:.1f}x")
