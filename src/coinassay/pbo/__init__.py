"""Tell an edge from a lucky backtest, given only the returns of every trial of a search."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from coinassay.pbo.bootstrap import bootstrap_test
from coinassay.pbo.deflation import (
    deflated_sharpe,
    effective_trials,
    expected_max_sharpe,
    min_backtest_length,
    min_track_record,
    probabilistic_sharpe,
)
from coinassay.pbo.diagnosis import Diagnosis, diagnose
from coinassay.pbo.evidence import Evidence, matrix_evidence, pool
from coinassay.pbo.matrices import calendar_matrix, position_matrix
from coinassay.pbo.overfitting import Overfitting, cscv
from coinassay.pbo.reading import read_matrix
from coinassay.pbo.sensitivity import pbo_by_blocks, pbo_by_trials

if TYPE_CHECKING:
    from coinassay.pbo.judging import judge
    from coinassay.pbo.verdict import Check, Verdict, VerdictSettings

__all__ = [
    "Check",
    "Diagnosis",
    "Evidence",
    "Overfitting",
    "Verdict",
    "VerdictSettings",
    "bootstrap_test",
    "calendar_matrix",
    "cscv",
    "deflated_sharpe",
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
]


def __getattr__(name: str) -> Any:
    """Load the verdict on first use: pydantic and SciPy take longer to import than CSCV to run."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "judging" if name == "judge" else "verdict"
    return getattr(import_module(f"{__name__}.{module}"), name)
