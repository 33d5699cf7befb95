"""The two ways to turn each trial's validation returns, split by split, into one column."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from coinassay.errors import InputError

SplitReturns = Mapping[str, Sequence[ArrayLike]]
"""For each trial's name, one vector of validation returns a split."""


def position_matrix(returns: SplitReturns) -> pd.DataFrame:
    """The T'×H matrix of Gort et al.: row i is the mean over splits of their i-th return.

    T' is the length of the shortest split. One bar lands in several rows, so its luck can fall
    on both sides of a CSCV split, and this matrix understates PBO.
    """
    columns = {}
    for trial, splits in returns.items():
        vectors = [np.asarray(split, dtype=float) for split in splits]
        shortest = min(map(len, vectors))
        columns[trial] = np.mean([vector[:shortest] for vector in vectors], axis=0)
    return pd.DataFrame(columns)


def calendar_matrix(returns: SplitReturns, times: Sequence[pd.Index | ArrayLike]) -> pd.DataFrame:
    """The T×H matrix in time order: each bar's mean return over the splits that validated it.

    `times` holds, for each split, the time (or row number) of each of its returns.
    """
    first, *others = (pd.Index(split) for split in times)
    rows, index = pd.factorize(first.append(others), sort=True)
    splits_per_row = np.bincount(rows)
    columns = {}
    for trial, splits in returns.items():
        if list(map(np.size, splits)) != list(map(np.size, times)):
            raise InputError(f"Trial {trial} needs one return for each time of each split.")
        columns[trial] = np.bincount(rows, np.concatenate(splits)) / splits_per_row
    return pd.DataFrame(columns, index=index.rename("timestamp"))
