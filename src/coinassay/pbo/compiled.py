"""CSCV on the Sharpe ratio as compiled loops. `halves` and `ranking` say the same in NumPy."""

import numpy as np
from numba import njit

from coinassay.metrics import Floats
from coinassay.pbo.halves import FLAT, HalfSums, Integers, typical_row
from coinassay.pbo.returns import LARGEST


def rank_winners_by_sharpe(
    values: Floats, edges: Integers, masks: Integers
) -> tuple[Floats, Floats] | None:
    """As `ranking.rank_winners`, in one pass over the matrix; None if a value is suspect."""
    centre = typical_row(values)
    sums, squares = np.zeros((2, len(edges) - 1, values.shape[1]))
    if values.flags.f_contiguous:
        _sum_columns(_frozen(values.T), edges, centre, sums, squares)
    else:
        _sum_rows(_frozen(np.ascontiguousarray(values)), edges, centre, sums, squares)
    if not ((squares < LARGEST).all() and (np.abs(centre) < LARGEST).all()):
        return None
    rows = np.diff(edges)[:, None].astype(float)
    outcomes, rank_counts = np.empty((4, len(masks))), np.zeros(2 * len(centre) + 1)
    rows, sums, squares = (HalfSums.of(per_block).tables for per_block in (rows, sums, squares))
    _rank_winners(masks, centre, rows, sums, squares, outcomes, rank_counts)
    return outcomes, rank_counts


def _frozen(values: Floats) -> Floats:
    """A read-only view, since numba would compile once more for a writable array."""
    view = values.view()
    view.flags.writeable = False
    return view


@njit(cache=True, nogil=True)
def _sum_rows(
    values: Floats, edges: Integers, centre: Floats, sums: Floats, squares: Floats
) -> None:
    for block in range(len(sums)):
        # Two rows at a time halve the traffic to the running sums.
        start, end = edges[block], edges[block + 1]
        for row in range(start, end, 2):
            upper, lower = values[row], values[row + 1] if row + 1 < end else centre
            for trial in range(len(centre)):
                first, second = upper[trial] - centre[trial], lower[trial] - centre[trial]
                sums[block, trial] += first + second
                squares[block, trial] += first * first + second * second


@njit(cache=True, nogil=True)
def _sum_columns(
    columns: Floats, edges: Integers, centre: Floats, sums: Floats, squares: Floats
) -> None:
    deviations = np.empty(edges[1])
    for trial in range(len(centre)):
        for block in range(len(sums)):
            rows = columns[trial, edges[block] : edges[block + 1]]
            for row in range(len(rows)):
                deviations[row] = rows[row] - centre[trial]
            sums[block, trial], squares[block, trial] = _moments(deviations[: len(rows)])


@njit(cache=True, forceinline=True, fastmath={"reassoc"})
def _moments(values: Floats) -> tuple[float, float]:
    total = squares = 0.0
    for index in range(len(values)):
        total += values[index]
        squares += values[index] * values[index]
    return total, squares


@njit(cache=True, nogil=True, error_model="numpy")
def _rank_winners(
    masks: Integers,
    centre: Floats,
    rows: Floats,
    sums: Floats,
    squares: Floats,
    outcomes: Floats,
    rank_counts: Floats,
) -> None:
    trials, subsets = len(centre), rows.shape[1]
    scores = np.empty((2, trials))
    for pair in range(len(masks) // 2):
        halves = (pair, len(masks) - 1 - pair)
        for side in range(2):
            high, low = divmod(masks[halves[side]], subsets)
            count = rows[0, low, 0] + rows[1, high, 0]
            for trial in range(trials):
                total = sums[0, low, trial] + sums[1, high, trial]
                square = squares[0, low, trial] + squares[1, high, trial]
                offset = total * (1 / count)
                deviations = square - total * offset
                score = (centre[trial] + offset) * np.sqrt((count - 1) / deviations)
                scores[side, trial] = score if deviations > FLAT * square else 0.0
        for side in range(2):
            _select(scores[side], scores[1 - side], outcomes[:, halves[side]], rank_counts)


@njit(cache=True, forceinline=True, error_model="numpy")
def _select(inside: Floats, outside: Floats, outcome: Floats, rank_counts: Floats) -> None:
    best, tied, first = _largest(inside), 0, len(inside)
    for trial in range(len(inside)):
        tied += inside[trial] == best
        first = min(first, trial if inside[trial] == best else len(inside))
    score, twice_rank, score_sum, rank_sum = np.nan, 0, 0.0, 0
    for trial in range(first, first + 1 if tied == 1 else len(inside)):
        if inside[trial] == best:
            if outside[trial] != score:
                score, twice_rank = outside[trial], 1
                for other in range(len(outside)):
                    twice_rank += (outside[other] < score) + (outside[other] <= score)
            rank_counts[twice_rank] += 1 / tied
            score_sum += score
            rank_sum += twice_rank
    outcome[0] = best
    outcome[1] = score_sum / tied
    outcome[2] = rank_sum / (2 * tied)
    outcome[3] = _moments(outside)[0] / len(outside)


@njit(cache=True, forceinline=True, fastmath={"nnan", "nsz"})
def _largest(values: Floats) -> float:
    largest = values[0]
    for index in range(len(values)):
        largest = values[index] if values[index] > largest else largest
    return largest
