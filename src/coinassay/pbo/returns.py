"""Matrices of returns: what counts as one, and the two that a search's splits give."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from coinassay.errors import InputError
from coinassay.metrics import Floats, periods_per_year

Matrix: TypeAlias = pd.DataFrame | ArrayLike
"""Simple returns, with a row for each period and a column for each trial."""

SplitReturns = Mapping[str, Sequence[ArrayLike]]
"""For each trial's name, one vector of validation returns a split."""

LARGEST = 1e30  # far enough from overflow to sum fourth powers


def as_array(matrix: Matrix) -> Floats:
    """The matrix as a two-dimensional array of floats, copied only when it has to be."""
    try:
        values = np.asarray(matrix)
        if values.dtype.kind not in "fiuO":
            raise TypeError(f"it holds {values.dtype.name}")
        values = values.astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The matrix must hold only numbers, with any times as its index: {error}."
        ) from None
    if values.ndim != 2:
        raise InputError(
            f"The matrix has shape {values.shape}; it needs a row for each period and a column "
            "for each trial."
        )
    return values


def as_frame(matrix: Matrix) -> pd.DataFrame:
    """The matrix as a frame of floats with text for names. An array's count from "0"."""
    axes = matrix.axes if isinstance(matrix, pd.DataFrame) else ()
    frame = pd.DataFrame(as_array(matrix), *axes, copy=False)
    frame = frame.set_axis([str(name) for name in frame.columns], axis=1)
    if not frame.columns.is_unique:
        name = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"Two columns are named {name}. Give each trial a name of its own.")
    return frame


def require_finite(matrix: Matrix) -> Floats:
    """The matrix as an array, or an error that points at its first missing or infinite value."""
    values = as_array(matrix)
    if not -LARGEST < values.min(initial=0) <= values.max(initial=0) < LARGEST:
        finite = (values > -LARGEST) & (values < LARGEST)
        row, column = np.unravel_index(finite.argmin(), finite.shape)
        name = matrix.columns[column] if isinstance(matrix, pd.DataFrame) else column + 1
        raise InputError(
            f"Row {row + 1} of column {name} is {values[row, column]}, and every return must be "
            f"a finite number below {LARGEST:g}. Drop the rows or trials that are not whole, or "
            "write 0 where a trial held cash."
        )
    return values


def rows_per_year(index: pd.Index) -> float | None:
    """How many rows a year holds, so about 252 for a stock's days; None without times."""
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    if not isinstance(index, pd.DatetimeIndex) or index.nunique() < 2:
        return None
    return periods_per_year((index.max() - index.min()) / (len(index) - 1))


def refuse_levels(matrix: pd.DataFrame) -> None:
    """Refuse prices, equity and running totals passed off as returns."""
    columns = require_finite(matrix).T
    wandering = [_wanders(column) for column in columns]
    for name, column, wanders in zip(matrix.columns, columns, wandering, strict=True):
        # An interest rate wanders too, but it is small and stands beside real returns.
        is_level = wanders and (all(wandering) or np.abs(column).max() > 0.01)
        if is_level or column.min() > 0.5:
            raise InputError(
                f"Column {name} looks like prices, equity or a running total (it goes from "
                f"{column[0]:.6g} to {column[-1]:.6g}), not returns. Give each period's simple "
                "return, such as pandas' pct_change() of the equity, with 0.01 for 1%."
            )


def refuse_amounts(matrix: pd.DataFrame) -> None:
    """Refuse percentages and amounts of money, which can be ranked but not compounded."""
    worst = matrix.min()
    if worst.min() < -1:
        raise InputError(
            f"Column {worst.idxmin()} holds {worst.min():.6g}, a loss of more than everything, so "
            "it looks like percentages or money. Give simple returns, with 0.01 for 1%."
        )


def _wanders(column: Floats) -> bool:
    """Whether each value is the one before plus a small step, as no series of returns is.

    The squared steps of a random walk sum to about 6/T of its squared deviations; those of
    returns with autocorrelation ρ, to 2(1 − ρ) of them.
    """
    steps = np.diff(column)
    if np.count_nonzero(steps) < 20:
        return False
    limit = min(0.3, 60 / len(column))
    return bool(np.square(steps).sum() < limit * len(column) * column.var())


def position_matrix(returns: SplitReturns) -> pd.DataFrame:
    """The T'×H matrix of Gort et al.: row i is the mean over splits of their i-th return.

    T' is the length of the shortest split. One bar lands in several rows, so its luck can fall
    on both sides of a CSCV split, and this matrix understates PBO.
    """
    return pd.DataFrame({trial: position_mean(splits) for trial, splits in returns.items()})


def position_mean(splits: Sequence[ArrayLike]) -> Floats:
    """One column of `position_matrix`."""
    vectors = [np.asarray(split, dtype=float) for split in splits]
    shortest = min(map(len, vectors))
    return np.mean([vector[:shortest] for vector in vectors], axis=0)


def calendar_matrix(returns: SplitReturns, times: Sequence[pd.Index | ArrayLike]) -> pd.DataFrame:
    """The T×H matrix in time order: each bar's mean return over the splits that validated it.

    `times` holds, for each split, the time (or row number) of each of its returns.
    """
    calendar = Calendar(times)
    columns = {trial: calendar.column(trial, splits) for trial, splits in returns.items()}
    return pd.DataFrame(columns, index=calendar.index.rename("timestamp"))


class Calendar:
    """The columns of `calendar_matrix`, one at a time."""

    def __init__(self, times: Sequence[pd.Index | ArrayLike]) -> None:
        first, *others = (pd.Index(split) for split in times)
        self._rows, self.index = pd.factorize(first.append(others), sort=True)
        self._splits_per_row = np.bincount(self._rows)
        self._sizes = list(map(np.size, times))

    def column(self, trial: str, splits: Sequence[ArrayLike]) -> Floats:
        if list(map(np.size, splits)) != self._sizes:
            raise InputError(f"Trial {trial} needs one return for each time of each split.")
        return np.bincount(self._rows, np.concatenate(splits)) / self._splits_per_row


def split_benchmark(
    matrix: pd.DataFrame, benchmark: str | None
) -> tuple[pd.DataFrame, np.ndarray | None]:
    """The trials, and the returns of the column named `benchmark`, or zeros for "cash"."""
    if benchmark is None:
        return matrix, None
    wanted = benchmark.strip().casefold()
    names = [name for name in matrix.columns if name == benchmark] or [
        name for name in matrix.columns if name.casefold() == wanted
    ]
    if len(names) == 1:
        return matrix.drop(columns=names), matrix[names[0]].to_numpy()
    if wanted == "cash":
        return matrix, np.zeros(len(matrix))
    shown = ", ".join(matrix.columns[:8]) + (", ..." if matrix.shape[1] > 8 else "")
    raise InputError(f"The benchmark {benchmark!r} must be cash or one of the columns: {shown}.")


def best_trial(ratios: Floats, names: pd.Index) -> str:
    """The trial with the highest Sharpe ratio. Names break ties, not column order."""
    return max(zip(ratios, names, strict=True))[1]
