"""Sums, means and minima over each row and those before it, for all of a table's columns at once.

pandas' `rolling` takes one column at a time, which is slow on hundreds. As there, a value that is
not finite is left out, and the first rows have shorter windows.
"""

import numpy as np

from coinassay.compiling import compiled, inlined


def trailing_sum(table: np.ndarray, bars: int) -> np.ndarray:
    """0 where the window has no value."""
    return _over_windows(np.ascontiguousarray(table, dtype=float), bars, False)


def trailing_count(table: np.ndarray, bars: int) -> np.ndarray:
    return trailing_sum(np.isfinite(table), bars)


def trailing_mean(table: np.ndarray, bars: int) -> np.ndarray:
    """NaN where the window has no value."""
    counts = trailing_count(table, bars)
    return trailing_sum(table, bars) / np.where(counts > 0, counts, np.nan)


def trailing_min(table: np.ndarray, bars: int) -> np.ndarray:
    """NaN where the window has no value."""
    least = _over_windows(np.ascontiguousarray(table, dtype=float), bars, True)
    return np.where(least < np.inf, least, np.nan)


@compiled(nogil=True)
def _over_windows(table: np.ndarray, bars: int, least: bool) -> np.ndarray:
    """Cut into blocks of `bars` rows, each window is the end of a block and the start of the next.

    That is van Herk's method (1992). It subtracts nothing, so a huge value leaves no rounding error
    behind once it is out of the window.
    """
    rows, columns = table.shape
    results, so_far = np.empty((rows, columns)), np.empty(columns)
    for start in range(0, rows, bars):
        so_far[:] = np.inf if least else 0.0
        for row in range(start, min(start + bars, rows)):
            for column in range(columns):
                so_far[column] = _with(so_far[column], table[row, column], least)
                results[row, column] = so_far[column]
        so_far[:] = np.inf if least else 0.0
        for row in range(start - 1, max(start - bars, -1), -1):
            for column in range(columns):
                so_far[column] = _with(so_far[column], table[row, column], least)
            last = row + bars - 1
            if last < rows:
                for column in range(columns):
                    results[last, column] = _with(results[last, column], so_far[column], least)
    return results


@inlined
def _with(result: float, value: float, least: bool) -> float:
    if not np.isfinite(value):
        return result
    return min(result, value) if least else result + value
