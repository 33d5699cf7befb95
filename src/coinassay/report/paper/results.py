"""What the tables and figures are drawn from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from coinassay.runs import Run


@dataclass(frozen=True)
class Scale:
    """How a reproduction differs from the paper's grid. Every table and figure says so."""

    label: str
    note: str


@dataclass(frozen=True, kw_only=True, eq=False)
class Results:
    """Five finished studies, and any further runs, through one test period."""

    scale: Scale
    published_grid: Mapping[str, Any]
    runs: Mapping[str, Run]
    """By each study's name in the paper, then the further runs."""
    returns: pd.DataFrame
    """Simple returns per bar, net of costs: equal weight, then a column a run."""
    ruled_returns: pd.DataFrame | None
    """The same agents under the CVIX rule."""
    risk: pd.Series | None
    """CVIX, as known at each bar's close."""
    index: pd.Series | None
    """The S&P BDM index's daily closes."""

    @property
    def risk_threshold(self) -> float:
        return self.runs["PPO"].config.market.risk_threshold
