"""Every statistic of one matrix together, as the `pbo` command prints them."""

from dataclasses import dataclass
from math import isfinite

import numpy as np
import pandas as pd

from coinassay.metrics import sharpe
from coinassay.pbo.batches import bootstrap_test
from coinassay.pbo.cscv import Cscv, Metric, block_counts, cscv, trial_counts
from coinassay.pbo.evidence import best_trial, split_benchmark
from coinassay.pbo.returns import Matrix, as_frame, refuse_levels
from coinassay.pbo.sharpe import (
    deflated_sharpe,
    effective_trials,
    min_backtest_length,
    min_track_record,
    probabilistic_sharpe,
)


@dataclass(frozen=True)
class BestTrial:
    """The trial with the highest Sharpe ratio. Ratios are per period and lengths in periods."""

    name: str
    sharpe: float
    probabilistic_sharpe: float
    deflated_sharpe: float
    min_track_record: float | None
    """None when no length would do, as with `min_backtest_length`."""
    min_backtest_length: float | None
    bootstrap_p_value: float


@dataclass(frozen=True)
class Diagnosis:
    """Plain numbers only, so that `dataclasses.asdict` gives JSON. `str()` gives a summary."""

    pbo: float
    pbo_calendar: float | None
    rows: int
    trials: int
    blocks: int
    metric: str
    benchmark: str
    probability_of_loss: float
    degradation_slope: float | None
    dominance: int | None
    effective_trials: float
    best: BestTrial
    pbo_by_trials: dict[int, float]
    pbo_by_blocks: dict[int, float]

    def __str__(self) -> str:
        best = self.best
        dominance = {1: "first order", 2: "second order", None: "none"}[self.dominance]
        lines = {
            "PBO on the calendar matrix": _shown(self.pbo_calendar, ".1%", ""),
            "Probability of loss": f"{self.probability_of_loss:.1%}",
            "Degradation slope": _shown(self.degradation_slope, ".2f", "undefined"),
            "Dominance over chance": dominance,
            "PBO by trials": _series(self.pbo_by_trials),
            "PBO by blocks": _series(self.pbo_by_blocks),
            "Effective trials": f"{self.effective_trials:.1f}",
            "Best trial": f"{best.name}, Sharpe ratio {best.sharpe:.4f} a period",
            "  Probabilistic Sharpe": f"{best.probabilistic_sharpe:.1%}",
            "  Deflated Sharpe": f"{best.deflated_sharpe:.1%}",
            "  Minimum track record": _shown(best.min_track_record, ",.0f", "endless", " periods"),
            "  Minimum backtest": _shown(best.min_backtest_length, ",.0f", "endless", " periods"),
            "  Bootstrap p-value": f"{best.bootstrap_p_value:.4f} against {self.benchmark}",
        }
        return "\n".join(
            [
                f"PBO {self.pbo:.1%} ({self.trials:,} trials, {self.rows:,} rows, "
                f"{self.blocks} blocks, by {self.metric})",
                "",
                *(f"{label:<28}{text}" for label, text in lines.items() if text),
            ]
        )


def diagnose(
    matrix: Matrix,
    blocks: int = 14,
    metric: Metric = "sharpe",
    benchmark: str = "cash",
    *,
    calendar: Matrix | None = None,
) -> Diagnosis:
    """CSCV, its sensitivity, and the statistics of the best trial, for a T×H matrix of returns.

    `benchmark` is "cash" or a column that is not a trial. For a run, `matrix` is the paper's and
    `calendar` is the one in time order, which the statistics of the best trial then come from.
    """
    frame = as_frame(matrix)
    trials, reference = split_benchmark(frame, benchmark)
    others = block_counts(len(trials))
    engine = Cscv(trials, metric, [blocks, *others])
    refuse_levels(frame)
    result, by_trials = engine.overfitting(blocks, trial_counts(engine.trials))
    by_blocks = {
        count: (result if count == blocks else engine.overfitting(count)[0]).pbo for count in others
    }
    timed, pbo_calendar = trials, None
    if calendar is not None:
        timed, reference = split_benchmark(as_frame(calendar), benchmark)
        pbo_calendar = cscv(timed, blocks, metric).pbo
    independent = effective_trials(timed)
    line = result.degradation
    return Diagnosis(
        pbo=result.pbo,
        pbo_calendar=pbo_calendar,
        rows=len(trials),
        trials=result.trials,
        blocks=blocks,
        metric=getattr(metric, "__name__", str(metric)),
        benchmark=benchmark,
        probability_of_loss=result.probability_of_loss,
        degradation_slope=line[0] if line else None,
        dominance=result.dominance,
        effective_trials=independent,
        best=_best_trial(timed, reference, independent),
        pbo_by_trials=by_trials,
        pbo_by_blocks=by_blocks,
    )


def _best_trial(
    trials: pd.DataFrame, reference: np.ndarray | None, independent: float
) -> BestTrial:
    ratios = sharpe(trials)
    name = best_trial(ratios, trials.columns)
    returns = trials[name].to_numpy()
    best, periods = float(sharpe(returns)), len(returns)
    shape = {}
    if best:
        standard = (returns - returns.mean()) / returns.std()
        shape = {"skew": float(np.mean(standard**3)), "kurtosis": float(np.mean(standard**4))}
    record = min_track_record(best, **shape)
    backtest = min_backtest_length(best, independent)
    return BestTrial(
        name=name,
        sharpe=best,
        probabilistic_sharpe=probabilistic_sharpe(best, periods, **shape),
        deflated_sharpe=deflated_sharpe(
            best, periods, trials=independent, variance=ratios.var(ddof=1), **shape
        ),
        min_track_record=record if isfinite(record) else None,
        min_backtest_length=backtest if isfinite(backtest) else None,
        bootstrap_p_value=float(bootstrap_test(trials, reference)[name]),
    )


def _shown(value: float | None, style: str, otherwise: str, unit: str = "") -> str:
    return otherwise if value is None else f"{value:{style}}{unit}"


def _series(pbo: dict[int, float]) -> str:
    return "  ".join(f"{count}: {share:.0%}" for count, share in pbo.items())
