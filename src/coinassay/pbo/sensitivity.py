"""How PBO depends on the number of trials and on the number of blocks."""

from collections.abc import Iterable

import pandas as pd

from coinassay.errors import InputError
from coinassay.pbo.halves import Metric
from coinassay.pbo.overfitting import cscv
from coinassay.pbo.returns import Matrix, as_array

ROUND_COUNTS = [step * 10**power for power in range(4) for step in (2, 5, 10)]


def pbo_by_trials(
    matrix: Matrix,
    blocks: int = 14,
    metric: Metric = "sharpe",
    *,
    counts: Iterable[int] | None = None,
    compiled: bool = True,
) -> pd.Series:
    """PBO as the search went on: that of the first n columns, for n = 2, 5, 10, 20, ..., H."""
    values = as_array(matrix)
    trials = values.shape[1]
    if counts is None:
        counts = [*(count for count in ROUND_COUNTS if count < trials), trials]
    pbo = {}
    for count in counts:
        if not 0 <= count <= trials:
            raise InputError(f"The matrix has {trials} trials, so it has no first {count}.")
        pbo[count] = cscv(values[:, :count], blocks, metric, compiled=compiled).pbo
    return pd.Series(pbo, name="pbo", dtype=float).rename_axis("trials")


def pbo_by_blocks(
    matrix: Matrix,
    metric: Metric = "sharpe",
    *,
    counts: Iterable[int] | None = None,
    compiled: bool = True,
) -> pd.Series:
    """PBO for S = 4, 6, ..., 16, as far as the rows allow. A sound finding holds for all."""
    values = as_array(matrix)
    if counts is None:
        counts = range(4, min(16, len(values) // 2) + 1, 2)
    pbo = {count: cscv(values, count, metric, compiled=compiled).pbo for count in counts}
    return pd.Series(pbo, name="pbo", dtype=float).rename_axis("blocks")
