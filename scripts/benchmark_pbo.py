"""Time CSCV beside phacker (`pip install phacker`), and the `pbo` command as a whole process."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from phacker.cscv import cscv as phacker_cscv

from coinassay.pbo import cscv

SIZES = [(10_016, 50, 16), (25_008, 1_000, 16), (25_000, 200, 20)]


def best_seconds(job: Callable[[], object], repeats: int = 15) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def noise(rows: int, trials: int) -> np.ndarray:
    return np.random.default_rng(0).normal(0, 0.01, (rows, trials))


def main() -> None:
    print("| Rows | Trials | S | PBO, both | coinassay | phacker | Speed-up |")
    print("|---:|---:|---:|---:|---:|---:|---:|")
    for rows, trials, blocks in SIZES:
        matrix = noise(rows, trials)
        ours, theirs = partial(cscv, matrix, blocks), partial(phacker_cscv, matrix, blocks)
        pbo = ours().pbo
        our_time = best_seconds(ours)
        np.testing.assert_allclose(theirs()[0], pbo)
        their_time = best_seconds(theirs)
        print(
            f"| {rows:,} | {trials:,} | {blocks} | {pbo:.4f} | {our_time * 1e3:.1f} ms "
            f"| {their_time * 1e3:.1f} ms | {their_time / our_time:.1f}x |"
        )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "matrix.parquet"
        pd.DataFrame(noise(10_000, 50)).add_prefix("trial_").to_parquet(path)
        command = [sys.executable, "-m", "coinassay", "pbo", str(path)]
        seconds = best_seconds(partial(subprocess.run, command, check=True, capture_output=True), 5)
    print(f"\n`coinassay pbo` on a 10,000 × 50 Parquet file, whole process: {seconds:.2f} s")


if __name__ == "__main__":
    main()
