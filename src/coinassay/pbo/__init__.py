"""Tell an edge from a lucky backtest, given only the returns of every trial of a search."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from coinassay.pbo.matrices import calendar_matrix, position_matrix
from coinassay.pbo.overfitting import Overfitting, cscv

if TYPE_CHECKING:
    from coinassay.pbo.evidence import Evidence, matrix_evidence, pool
    from coinassay.pbo.judging import judge
    from coinassay.pbo.reading import read_matrix
    from coinassay.pbo.verdict import Check, Verdict, VerdictSettings

__all__ = [
    "Check",
    "Evidence",
    "Overfitting",
    "Verdict",
    "VerdictSettings",
    "calendar_matrix",
    "cscv",
    "judge",
    "matrix_evidence",
    "pool",
    "position_matrix",
    "read_matrix",
]

# These need pydantic or SciPy, which take longer to import than CSCV takes to run.
_LOADED_ON_USE = ("reading", "evidence", "verdict", "judging")


def __getattr__(name: str) -> Any:
    if name in __all__:
        for module_name in _LOADED_ON_USE:
            module = import_module(f"{__name__}.{module_name}")
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
