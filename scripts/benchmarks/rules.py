"""Time a grid of 200 moving-average rules, from the config to the report.

python scripts/benchmarks/rules.py CANDLES
"""

import os
import sys
import time
from tempfile import TemporaryDirectory

import coinassay


def trend(candles, window):
    close = candles["close"]
    return (close > close.rolling(window).mean()) / close.shape[1]


if __name__ == "__main__":
    start = time.perf_counter()
    config = coinassay.parse_config(
        {
            "data": {"path": sys.argv[1]},
            "market": {"fee": 0.001},
            "strategy": {"function": trend},
            "search": {"trials": 200, "space": {"strategy.window": list(range(24, 4824, 24))}},
        }
    )
    with TemporaryDirectory() as folder:
        run = coinassay.run(config, f"{folder}/run", workers=2)
        print(run.verdict)
    times = os.times()
    print(
        f"{time.perf_counter() - start:.1f} s; CPU: {times.user + times.system:.1f} s here and "
        f"{times.children_user + times.children_system:.1f} s in the workers"
    )
