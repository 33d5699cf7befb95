"""The probability of backtest overfitting (PBO), by combinatorially symmetric cross-validation.

Bailey, Borwein, López de Prado and Zhu, "The Probability of Backtest Overfitting" (2017).
"""

from dataclasses import dataclass
from math import comb

import numpy as np

from coinassay.errors import InputError
from coinassay.metrics import Floats
from coinassay.pbo.halves import Metric, block_edges, half_masks, scorer
from coinassay.pbo.ranking import rank_winners
from coinassay.pbo.returns import Matrix, as_array, require_finite

BREAK_EVEN = {"sharpe": 0.0, "sortino": 0.0, "mean": 0.0, "omega": 1.0}
MAX_BLOCKS = 24
MAX_TRIALS = 20_000
MAX_SCORES = 6_000_000_000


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


def cscv(
    matrix: Matrix, blocks: int = 14, metric: Metric = "sharpe", *, compiled: bool = True
) -> Overfitting:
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
    compiled
        Use numba for the Sharpe ratio. False gives the same result, and gives it sooner for one
        small matrix in a fresh process.
    """
    values = as_array(matrix)
    rows, trials = values.shape
    check_size(rows, trials, blocks)
    if not callable(metric) and metric not in BREAK_EVEN:
        raise InputError(f"Unknown metric {metric!r}. Choose from {', '.join(BREAK_EVEN)}.")
    edges, masks = block_edges(rows, blocks), half_masks(blocks)

    ranked = None
    if compiled and metric == "sharpe":
        from coinassay.pbo.compiled import rank_winners_by_sharpe

        ranked = rank_winners_by_sharpe(values, edges, masks)
    if ranked is None:
        require_finite(matrix)
        ranked = rank_winners(scorer(values, edges, metric), masks, trials)
    outcomes, rank_counts = ranked
    # λ ≤ 0 exactly when twice the rank is at most H + 1.
    overfitted, sound = rank_counts[: trials + 2].sum(), rank_counts[trials + 2 :].sum()
    in_sample, out_of_sample, ranks, out_of_sample_mean = outcomes
    return Overfitting(
        pbo=float(overfitted / (overfitted + sound)),
        blocks=blocks,
        trials=trials,
        in_sample=in_sample,
        out_of_sample=out_of_sample,
        ranks=ranks,
        out_of_sample_mean=out_of_sample_mean,
        break_even=0.0 if callable(metric) else BREAK_EVEN[metric],
    )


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
