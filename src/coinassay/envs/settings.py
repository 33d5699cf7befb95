"""The [market] section."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from coinassay.settings import Settings


class MarketSettings(Settings):
    """What trading costs, what an action means, and what the agent is shown and paid."""

    initial_cash: float = Field(default=1_000_000.0, gt=0)
    """The cash with which every episode starts."""
    fee: float = Field(default=0.003, ge=0, lt=0.5)
    """The share of each trade's value that is paid as a fee: 0.003 is 0.3%."""
    slippage: float = Field(default=0.0, ge=0, lt=0.5)
    """How much worse than the bar's open each fill is, as a share of the price."""
    min_order: float = Field(default=5.0, ge=0)
    """Orders worth less than this are skipped and counted."""
    action: Literal["changes", "weights"] = "changes"
    """Whether an action buys or sells part of a coin (the paper) or names its target weight."""
    decision_bars: int = Field(default=2, ge=1, le=100_000)
    """The agent acts on every n-th bar. Returns are recorded on every bar."""
    max_weight: float | None = Field(default=None, gt=0, le=1)
    """No buy takes a coin above this share of the equity. By default, twice an equal share."""
    trade_size: float | None = Field(default=None, gt=0, le=1)
    """The share of the equity that a change of ±1 trades. By default, `max_weight`."""
    no_trade_band: float = Field(default=0.7, ge=0, lt=1)
    """A trade below this share of the largest one is left out, unless it closes the position."""
    unaffordable: Literal["scale", "skip"] = "scale"
    """Buys that exceed the cash shrink together, or are skipped in the coins' order (the paper)."""
    state: Literal["stationary", "paper"] = "stationary"
    """The portfolio as weights, or as the paper's cash, holdings and prices."""
    reward: Literal["log", "value"] = "log"
    """The change in log equity, or in equity (the paper); both net of costs."""
    risk_path: Path | None = None
    """A file with a risk series, such as CVIX. A value counts once its period has ended."""
    risk_column: str | None = None
    """The column of that file, if it has several."""
    risk_threshold: float = 90.1
    """While the risk series is above this, everything is sold and nothing bought."""

    def weight_limit(self, coins: int) -> float:
        """`max_weight`, or its default for this many coins."""
        return self.max_weight or min(1.0, 2 / coins)
