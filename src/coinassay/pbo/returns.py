"""What counts as a matrix of returns."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from coinassay.errors import InputError
from coinassay.metrics import Floats

Matrix = pd.DataFrame | ArrayLike
"""Simple returns, with a row for each period and a column for each trial."""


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


def require_finite(matrix: Matrix) -> Floats:
    """The matrix as an array, or an error that points at its first missing or infinite value."""
    values = as_array(matrix)
    finite = np.isfinite(values)
    if not finite.all():
        row, column = np.unravel_index(finite.argmin(), finite.shape)
        name = matrix.columns[column] if isinstance(matrix, pd.DataFrame) else column + 1
        raise InputError(
            f"Row {row + 1} of column {name} is {values[row, column]}, and every return must be "
            "a finite number. Drop the rows or trials that are not whole, or write 0 where a "
            "trial held cash."
        )
    return values


def refuse_levels(matrix: pd.DataFrame) -> None:
    """Refuse prices, equity, running totals and amounts of money passed off as returns."""
    for name, column in zip(matrix.columns, require_finite(matrix).T, strict=True):
        if _wanders(column) or np.median(column) > 0.5:
            raise InputError(
                f"Column {name} looks like prices, equity or a running total (it goes from "
                f"{column[0]:.6g} to {column[-1]:.6g}), not returns. Give each period's simple "
                "return, such as pandas' pct_change() of the equity, with 0.01 for 1%."
            )
        if column.min() < -1:
            raise InputError(
                f"Column {name} holds {column.min():.6g}, a loss of more than everything, so it "
                "looks like percentages or amounts of money. Give simple returns, with 0.01 for 1%."
            )


def _wanders(column: Floats) -> bool:
    """Whether each value is the one before plus a small step, as no series of returns is.

    The squared steps of a random walk sum to about 6/T of its squared deviations; those of
    returns with autocorrelation ρ, to 2(1 − ρ) of them.
    """
    steps = np.diff(column)
    if np.count_nonzero(steps) < 20:
        return False
    limit = min(0.5, 60 / len(column))
    return bool(steps @ steps < limit * len(column) * column.var())
