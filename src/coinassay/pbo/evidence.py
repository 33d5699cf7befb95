"""What a verdict is drawn from: plain returns and counts, with nothing of how they were made."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from coinassay.errors import InputError
from coinassay.metrics import ratio, sharpe
from coinassay.pbo.returns import Matrix, as_frame, refuse_amounts, refuse_levels, require_finite

if TYPE_CHECKING:
    from coinassay.pbo.verdict import VerdictSettings


@dataclass(frozen=True, kw_only=True, eq=False)
class Evidence:
    """The record of one search. All returns are simple, per bar and net of costs."""

    matrix: pd.DataFrame
    """The paper's T'×H matrix, with a named column for each trial."""
    calendar: pd.DataFrame
    """The T×H matrix in time order, with the same columns."""
    winner: str
    """The column of the trial that the search chose."""
    attempts: int
    """Every trial that was tried, also those that have no column."""
    cross_trained: bool
    """Whether validated periods trained one another's agents: true for all but walk-forward."""
    passive: pd.DataFrame | None = None
    """Like `calendar`: what each trial's own mean weights earned. Zeros leave only cash to beat."""
    price_levels: bool = False
    """Whether the agents' inputs included price levels."""
    doubled_cost_return: float | None = None
    """The winner's cumulative validation return, had its costs been twice as high."""
    position_changes: float | None = None
    """How often it changed position after each episode's first purchase, counting a bar once."""
    test_returns: ArrayLike | None = None
    """The retrained winner's returns over the test period."""
    test_passive: ArrayLike | None = None
    """What its mean weights earned over the same bars."""
    agent_hash: str | None = None
    score: float | None = None
    """What the winner was chosen by. `pool` compares it between searches."""
    splits: str = ""
    """Any text that is equal for two searches exactly when they share their splits."""
    settings: "VerdictSettings | None" = None
    """What the search set out to be judged by."""
    alone: "Evidence | None" = None
    """After `pool` has joined several searches, the winner's own."""

    def __post_init__(self) -> None:
        trials = self.calendar.columns
        if not trials.is_unique or not trials.equals(self.matrix.columns):
            raise InputError("Both matrices need the same columns, each with a name of its own.")
        if self.winner not in trials:
            raise InputError(f"The winner, {self.winner}, is not a column of the matrix.")
        if self.attempts < len(trials):
            raise InputError(
                f"There are {len(trials)} trials, so attempts cannot be {self.attempts}."
            )
        if self.passive is not None and not (
            self.passive.shape == self.calendar.shape and trials.equals(self.passive.columns)
        ):
            raise InputError("The passive returns need the calendar matrix's rows and columns.")
        if np.shape(self.test_returns) != np.shape(self.test_passive):  # type: ignore[arg-type]
            raise InputError("The test period needs the agent's and passive returns, bar for bar.")


def matrix_evidence(
    matrix: Matrix,
    benchmark: str | None = None,
    *,
    attempts: int | None = None,
    cross_trained: bool = False,
) -> Evidence:
    """The evidence in a bare T×H matrix, whose winner is the trial with the best Sharpe ratio.

    Parameters
    ----------
    benchmark
        "cash", or the name of a column that is not a trial but the returns to beat. A trial that
        levers the benchmark (β > 1), or is short of it as it falls, has to beat that position
        held passively. With None, the verdict cannot accept.
    attempts
        How many trials were tried in all, if the matrix leaves some out.
    cross_trained
        Whether the returns come from k-fold or combinatorial cross-validation.
    """
    frame = as_frame(matrix)
    trials, reference = split_benchmark(frame, benchmark)
    if trials.empty:
        raise InputError("The matrix holds no trials. It needs a column of returns for each.")
    refuse_levels(frame)
    refuse_amounts(frame)
    passive = None
    if reference is not None:
        centred = reference - reference.mean()
        beta = ratio(centred @ trials.to_numpy(), centred @ centred)
        leverage = np.where((beta < 0) & (reference.mean() < 0), beta, np.maximum(1, beta))
        passive = pd.DataFrame(np.outer(reference, leverage), *trials.axes, copy=False)
    return Evidence(
        matrix=trials,
        calendar=trials,
        winner=ranked_trials(trials)[-1],
        attempts=trials.shape[1] if attempts is None else attempts,
        cross_trained=cross_trained,
        passive=passive,
    )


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


def ranked_trials(matrix: pd.DataFrame) -> list[str]:
    """The trials from the worst Sharpe ratio to the best. Names break ties, not column order."""
    ratios = sharpe(require_finite(matrix))
    return [name for _, name in sorted(zip(ratios, matrix.columns, strict=True))]


def pool(searches: Mapping[str, Evidence]) -> Evidence:
    """Several named searches as one, since trying again is not free.

    The winner is the best of their winners, and every trial of every search is an attempt. The
    matrices join the searches that share the winner's splits, as columns named "search/trial".
    """
    if len(searches) == 1:
        return next(iter(searches.values()))
    scores = {name: search.score for name, search in searches.items()}
    if None in scores.values():
        scores = {name: sharpe(s.calendar[s.winner]) for name, s in searches.items()}
    best_name = max(sorted(searches), key=lambda name: scores[name] or 0.0)
    best = searches[best_name]
    alike = {name: search for name, search in searches.items() if _same_splits(search, best)}

    def joined(field: str) -> pd.DataFrame:
        parts = [getattr(s, field).add_prefix(f"{name}/") for name, s in sorted(alike.items())]
        return pd.concat([part.set_axis(parts[0].index) for part in parts], axis=1)

    return replace(
        best,
        matrix=joined("matrix"),
        calendar=joined("calendar"),
        passive=None if any(s.passive is None for s in alike.values()) else joined("passive"),
        winner=f"{best_name}/{best.winner}",
        attempts=sum(search.attempts for search in searches.values()),
        price_levels=any(search.price_levels for search in alike.values()),
        alone=best if len(alike) > 1 else None,
    )


def _same_splits(one: Evidence, other: Evidence) -> bool:
    return (
        (one.splits, one.cross_trained) == (other.splits, other.cross_trained)
        and len(one.matrix) == len(other.matrix)
        and one.calendar.index.equals(other.calendar.index)
    )
