"""The probability of backtest overfitting (PBO), by combinatorially symmetric cross-validation.

Bailey, Borwein, López de Prado and Zhu, "The Probability of Backtest Overfitting" (2017).

A half is a bit mask over the S blocks. A sum over a half is one row of a table for its low bits
plus one row of a table for its high bits, so it costs the same however many rows it covers. This is
all NumPy, as loading a compiler takes longer than most matrices do.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import comb
from typing import Literal

import numpy as np
import pandas as pd

from coinassay.errors import InputError
from coinassay.metrics import Floats, ratio
from coinassay.pbo.batches import Integers, block_edges
from coinassay.pbo.returns import LARGEST, Matrix, as_array, require_finite

Metric = Literal["sharpe", "sortino", "mean", "omega"] | Callable[[Floats], float]

BREAK_EVEN = {"sharpe": 0.0, "sortino": 0.0, "mean": 0.0, "omega": 1.0}
MAX_BLOCKS = 24
MAX_TRIALS = 20_000
MAX_SCORES = 6_000_000_000
CHUNK = 1 << 15  # numbers that are worked on together, few enough for the processor's cache
FLAT = 1e-10
"""A variance below this share of the sum of squares that it came from is only rounding."""


@dataclass(frozen=True, eq=False)
class Overfitting:
    """What became of the in-sample winner in each of the C = S!/((S/2)!)² combinations.

    Where trials tie in sample, the arrays hold their mean, while `pbo` counts each in part.
    """

    pbo: float
    """The share of combinations in which the winner ranked no better than the median."""
    blocks: int
    trials: int
    in_sample: Floats
    """The winner's performance on the half that chose it, shape (C,)."""
    out_of_sample: Floats
    """Its performance on the other half."""
    ranks: Floats
    """Its rank there, from 1 (the worst) to H."""
    out_of_sample_mean: Floats
    """The mean performance of all trials there: what choosing at random would have given."""
    break_even: float = 0.0
    """The performance below which a trial has lost money."""

    @property
    def logits(self) -> Floats:
        """λ = ln(ω / (1 − ω)), where ω = rank / (H + 1). At or below 0 is overfitted."""
        return np.log(self.ranks / (self.trials + 1 - self.ranks))

    @property
    def probability_of_loss(self) -> float:
        """The share of combinations in which the winner lost money out of sample."""
        return float(np.mean(self.out_of_sample < self.break_even))

    @property
    def degradation(self) -> tuple[float, float] | None:
        """Slope and intercept of the winner's performance out of sample on that in sample.

        None when no line fits: performance in sample never varies, or is infinite.
        """
        x, y = self.in_sample, self.out_of_sample
        if not np.isfinite([x, y]).all() or np.ptp(x) == 0:
            return None
        slope = np.mean((x - x.mean()) * (y - y.mean())) / x.var()
        return float(slope), float(y.mean() - slope * x.mean())

    @property
    def dominance(self) -> int | None:
        """The order, 1 or 2, at which choosing the winner stochastically dominates chance.

        None when it does so at neither order: the selection is then not clearly worth making.
        """
        chosen, chance = np.sort(self.out_of_sample), np.sort(self.out_of_sample_mean)
        # Equal samples: compare quantiles for the first order, their running sums for the second.
        same = np.isclose(chosen, chance, rtol=1e-12, atol=0)
        lead = np.subtract(chosen, chance, out=np.zeros_like(chosen), where=~same)
        for order, margin in enumerate((lead, np.cumsum(lead)), start=1):
            if margin.min() >= 0 and margin.max() > 0:
                return order
        return None


def cscv(matrix: Matrix, blocks: int = 14, metric: Metric = "sharpe") -> Overfitting:
    """Choose the best trial on every half of the blocks, and rank it on the other half.

    Parameters
    ----------
    matrix
        Simple returns, shape (T, H): periods in time order by trials.
    blocks
        S, an even number up to 24. Blocks cover every row and differ by at most one.
    metric
        "sharpe", "sortino", "mean", "omega", or a function from one trial's returns on a half,
        in time order, to a number for which higher is better and 0 is break-even.
    """
    return Cscv(matrix, metric, [blocks]).overfitting(blocks)[0]


def pbo_by_trials(
    matrix: Matrix,
    blocks: int = 14,
    metric: Metric = "sharpe",
    *,
    counts: Iterable[int] | None = None,
) -> pd.Series:
    """PBO as the search went on: that of the first n columns, for n = 2, 5, 10, 20, ..., H."""
    engine = Cscv(matrix, metric, [blocks])
    pbo = engine.overfitting(blocks, trial_counts(engine.trials) if counts is None else counts)[1]
    return pd.Series(pbo, name="pbo", dtype=float).rename_axis("trials")


def pbo_by_blocks(
    matrix: Matrix, metric: Metric = "sharpe", *, counts: Iterable[int] | None = None
) -> pd.Series:
    """PBO for S = 4, 6, ..., 16, as far as the rows allow. A sound finding holds for all."""
    wanted = list(block_counts(len(as_array(matrix))) if counts is None else counts)
    engine = Cscv(matrix, metric, wanted)
    pbo = {count: engine.overfitting(count)[0].pbo for count in wanted}
    return pd.Series(pbo, name="pbo", dtype=float).rename_axis("blocks")


def trial_counts(trials: int) -> list[int]:
    rounds = (step * 10**power for power in range(4) for step in (2, 5, 10))
    return [*(count for count in rounds if count < trials), trials]


def block_counts(rows: int) -> range:
    return range(4, min(16, rows // 2) + 1, 2)


def check_size(rows: int, trials: int, blocks: int) -> None:
    """Refuse a matrix that is too small for CSCV to mean anything, or too large to finish."""
    if not isinstance(blocks, int | np.integer) or blocks % 2 or not 2 <= blocks <= MAX_BLOCKS:
        raise InputError(f"blocks must be an even number from 2 to {MAX_BLOCKS}, not {blocks}.")
    if trials < 2:
        raise InputError(
            f"PBO compares trials, so it needs at least 2 columns, not {trials}. Give the returns "
            "of every trial that was tried."
        )
    if rows < 2 * blocks:
        raise InputError(
            f"{blocks} blocks need at least {2 * blocks} rows, and the matrix has {rows}. Give "
            "more periods or fewer blocks; rows are periods and columns are trials."
        )
    check_trials(trials)
    if comb(blocks, blocks // 2) * trials > MAX_SCORES:
        raise InputError(
            f"{blocks} blocks allow at most {MAX_SCORES // comb(blocks, blocks // 2):,} trials, "
            f"and the matrix has {trials:,}. Use fewer blocks."
        )


def check_trials(columns: int, besides: int = 0) -> None:
    """Refuse more trials than the limit, if `besides` of the columns may be something else."""
    if columns - besides > MAX_TRIALS:
        raise InputError(
            f"The matrix has {columns:,} columns, and the limit is {MAX_TRIALS:,} trials. Check "
            "that rows are periods and columns are trials."
        )


class Cscv:
    """A matrix that is read once, into sums that serve each of the given numbers of blocks."""

    def __init__(self, matrix: Matrix, metric: Metric, blocks: Sequence[int]) -> None:
        self.values, self.metric = as_array(matrix), metric
        rows, self.trials = self.values.shape
        for count in blocks:
            check_size(rows, self.trials, count)
        if callable(metric):
            require_finite(matrix)
            return
        if metric not in BREAK_EVEN:
            raise InputError(f"Unknown metric {metric!r}. Choose from {', '.join(BREAK_EVEN)}.")
        self.edges = np.array(sorted({0, rows}.union(*(block_edges(rows, n) for n in blocks))))
        sample = np.sort(self.values[:: max(1, rows // 9)], axis=0)
        low, middle, high = sample[[len(sample) // 4, len(sample) // 2, -1 - len(sample) // 4]]
        with np.errstate(invalid="ignore", over="ignore"):
            # Where a column's mean dwarfs its spread, squares are summed around it, or they would
            # cancel. Elsewhere they are not, so that trials that agree on a half tie exactly.
            self.centre = np.where(np.abs(middle) > 100 * (high - low), middle, 0.0)
            parts = [self._sums(self.values[start:end]) for start, end in pairwise(self.edges)]
        self.sums = np.stack(parts, axis=1)
        if not ((np.abs(self.sums) < LARGEST).all() and (np.abs(self.centre) < LARGEST).all()):
            require_finite(matrix)

    def overfitting(
        self, blocks: int, counts: Iterable[int] = ()
    ) -> tuple[Overfitting, dict[int, float]]:
        """The result for all trials, and PBO for each count of first trials."""
        counts, trials = list(counts), self.trials
        for count in counts:
            if count > trials:
                raise InputError(f"The matrix has {trials} trials, so it has no first {count}.")
            check_size(len(self.values), count, blocks)
        combinations = comb(blocks, blocks // 2)
        outcomes, overfitted = np.empty((4, combinations)), dict.fromkeys([*counts, trials], 0.0)
        for halves, inside, outside in self._scored_halves(blocks):
            for count in overfitted:
                *outcome, share = _select(inside[:, :count], outside[:, :count])
                overfitted[count] += float(share.sum())
                if count == trials:
                    outcomes[:, halves] = *outcome, np.einsum("ht->h", outside) / trials
        pbo = {count: total / combinations for count, total in overfitted.items()}
        in_sample, out_of_sample, ranks, out_of_sample_mean = outcomes
        result = Overfitting(
            pbo=pbo[trials],
            blocks=blocks,
            trials=trials,
            in_sample=in_sample,
            out_of_sample=out_of_sample,
            ranks=ranks,
            out_of_sample_mean=out_of_sample_mean,
            break_even=0.0 if callable(self.metric) else BREAK_EVEN[self.metric],
        )
        return result, {count: pbo[count] for count in counts}

    def _sums(self, rows: Floats) -> Floats:
        """The two sums over these rows that the metric is made of, shape (2, H)."""
        sums, by_column = np.zeros((2, self.trials)), self.values.flags.f_contiguous
        centred = self.centre.any()
        step = max(1, CHUNK // (len(rows) if by_column else self.trials))
        for start in range(0, self.trials if by_column else len(rows), step):
            cut = slice(start, start + step)
            part, trials = (rows[:, cut], cut) if by_column else (rows[cut], slice(None))
            if self.metric == "sharpe":
                part = second = part - self.centre[trials] if centred else part
            else:
                second = np.minimum(part, 0)
            sums[0, trials] += np.einsum("rt->t", part)
            if self.metric == "omega":
                sums[1, trials] -= second.sum(axis=0)
            else:
                sums[1, trials] += np.einsum("rt,rt->t", second, second)
        return sums

    def _scored_halves(self, blocks: int) -> Iterator[tuple[Integers, Floats, Floats]]:
        """Some halves' numbers, and each trial's score on them and on their complements."""
        every = np.arange(1 << blocks, dtype=np.uint32)
        # Ascending, so the i-th and the i-th last are complements.
        masks = np.flatnonzero(np.bitwise_count(every) == blocks // 2)
        score = self._scorer(block_edges(len(self.values), blocks))
        pairs, step = len(masks) // 2, max(1, CHUNK // self.trials)
        for start in range(0, pairs, step):
            halves = np.arange(start, min(start + step, pairs))
            first, second = score(masks[halves]), score(masks[~halves])
            yield halves, first, second
            yield ~halves, second, first

    def _scorer(self, edges: Integers) -> Callable[[Integers], Floats]:
        """A function from the masks of n halves to every trial's score on them, shape (n, H)."""
        metric = self.metric
        if callable(metric):
            blocks = np.split(self.values, edges[1:-1])
            return lambda masks: np.array([_call(metric, blocks, mask) for mask in masks])
        starts = np.searchsorted(self.edges, edges[:-1])
        totals, seconds = map(_half_sums, np.add.reduceat(self.sums, starts, axis=1))
        lengths = _half_sums(np.diff(edges)[:, None].astype(float))

        def score(masks: Integers) -> Floats:
            rows, total, second = lengths(masks), totals(masks), seconds(masks)
            if metric == "sortino":
                return ratio(total, np.sqrt(rows * second))
            if metric == "omega":
                return 1 + ratio(total, second)
            return total / rows if metric == "mean" else _sharpe(self.centre, rows, total, second)

        return score


def _half_sums(per_block: Floats) -> Callable[[Integers], Floats]:
    """From the (S, H) sums over single blocks, a function that sums over the halves of masks."""
    bits = len(per_block) // 2
    sides = per_block.reshape(2, bits, 1, -1)
    early, late = tables = np.zeros((2, 1 << bits, per_block.shape[1]))
    for bit in range(bits):
        np.add(tables[:, : 1 << bit], sides[:, bit], out=tables[:, 1 << bit : 2 << bit])

    def summed(masks: Integers) -> Floats:
        sums = early.take(masks & (1 << bits) - 1, axis=0)
        sums += late.take(masks >> bits, axis=0)
        return sums

    return summed


def _sharpe(centre: Floats, rows: Floats, sums: Floats, squares: Floats) -> Floats:
    """In place, as this is most of the time: it overwrites `sums` and `squares`."""
    means = sums * (1 / rows)
    sums *= means
    deviations = np.subtract(squares, sums, out=sums)
    squares *= FLAT
    np.copyto(deviations, np.inf, where=deviations <= squares)
    if centre.any():
        means += centre
    means *= np.sqrt(np.divide(rows - 1, deviations, out=deviations), out=deviations)
    return means


def _call(metric: Callable[[Floats], float], blocks: list[Floats], mask: int) -> list[float]:
    half = np.concatenate([block for bit, block in enumerate(blocks) if mask >> bit & 1])
    scores = [float(metric(trial)) for trial in np.ascontiguousarray(half.T)]
    if np.isnan(scores).any():
        raise InputError("The metric gave NaN. Make it give a number for flat returns too.")
    return scores


def _select(inside: Floats, outside: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """For each half: the winner's score in and out of sample, its rank there, and whether that
    is no better than the median. Tied winners are averaged."""
    halves, trials = inside.shape
    chosen = np.arange(halves), inside.argmax(axis=1)
    best, score = inside[chosen], outside[chosen]
    same, winners = outside == score[:, None], inside == best[:, None]
    equals = 1 if np.count_nonzero(same) == halves else _count(same)
    rank = _count(outside < score[:, None]) + (equals + 1) / 2
    overfitted = (rank <= (trials + 1) / 2).astype(float)
    if np.count_nonzero(winners) > halves and (winners > same).any():
        tied = np.flatnonzero((winners > same).any(axis=1))
        score[tied], rank[tied], overfitted[tied] = _average(winners[tied], outside[tied])
    return best, score, rank, overfitted


def _count(flags: np.ndarray) -> np.ndarray:
    return flags.view(np.uint8).sum(axis=1, dtype=np.uint16)


def _average(winners: np.ndarray, outside: Floats) -> list[Floats]:
    """The outcome of halves whose tied winners differ out of sample."""
    half, winner = np.nonzero(winners)
    score, trials = outside[half, winner], outside.shape[1]
    # Complex numbers sort by real part first, so one search ranks within every half.
    keys = np.empty(outside.shape, dtype=complex)
    keys.real, keys.imag = np.arange(len(outside))[:, None], np.sort(outside, axis=1)
    wanted = np.empty(len(half), dtype=complex)
    wanted.real, wanted.imag = half, score
    below, up_to = keys.ravel().searchsorted(wanted), keys.ravel().searchsorted(wanted, "right")
    rank = (below + up_to + 1) / 2 - half * trials
    values = (score, rank, rank <= (trials + 1) / 2)
    return [np.bincount(half, value) / np.bincount(half) for value in values]
