"""Tell an edge from a lucky backtest, given only the returns of every trial of a search."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from coinassay.pbo.batches import bootstrap_test
from coinassay.pbo.cscv import Overfitting, check_size, cscv, pbo_by_blocks, pbo_by_trials
from coinassay.pbo.diagnosis import Diagnosis, diagnose
from coinassay.pbo.evidence import Evidence, Route, matrix_evidence
from coinassay.pbo.records import Record, read_matrix, read_record
from coinassay.pbo.returns import calendar_matrix, position_matrix
from coinassay.pbo.sharpe import (
    deflated_sharpe,
    effective_trials,
    expected_max_sharpe,
    min_backtest_length,
    min_track_record,
    probabilistic_sharpe,
)

if TYPE_CHECKING:
    from coinassay.pbo.judging import choose_route, judge, pool
    from coinassay.pbo.power import detectable_ratio
    from coinassay.pbo.verdict import Check, Verdict, VerdictSettings

__all__ = [
    "Check",
    "Diagnosis",
    "Evidence",
    "Overfitting",
    "Record",
    "Route",
    "Verdict",
    "VerdictSettings",
    "bootstrap_test",
    "calendar_matrix",
    "check_size",
    "choose_route",
    "cscv",
    "deflated_sharpe",
    "detectable_ratio",
    "diagnose",
    "effective_trials",
    "expected_max_sharpe",
    "judge",
    "matrix_evidence",
    "min_backtest_length",
    "min_track_record",
    "pbo_by_blocks",
    "pbo_by_trials",
    "pool",
    "position_matrix",
    "probabilistic_sharpe",
    "read_matrix",
    "read_record",
]


_LAZY = {
    **dict.fromkeys(("choose_route", "judge", "pool"), "judging"),
    **dict.fromkeys(("Check", "Verdict", "VerdictSettings"), "verdict"),
    "detectable_ratio": "power",
}


def __getattr__(name: str) -> Any:
    """Load the verdict on first use: pydantic and SciPy take longer to import than CSCV to run."""
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
