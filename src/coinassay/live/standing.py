"""How a dry run's returns compare with what validation promised."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import AwareDatetime, BaseModel, ConfigDict
from scipy.special import stdtrit

from coinassay.data.naming import time_name
from coinassay.pbo.batches import batch_sums, independent_batches

COVERAGE = 0.99  # wider than usual, since it is looked at after every bar
FEWEST_BARS = 100  # shorter sums have tails too fat for the range to mean much
LABEL = "REJECTED AGENT"


@dataclass(frozen=True)
class Promise:
    """The mean and the long-run variance of the winner's validation log returns, per bar."""

    mean: float
    variance: float
    drift_variance: float
    """Of the mean itself: it is estimated, and from other fits than the one that trades."""
    freedom: int

    @classmethod
    def of(cls, splits: Sequence[np.ndarray]) -> "Promise":
        """From each split's returns. Their average would vary less than any one agent's do."""
        logs = np.log1p(np.column_stack(splits))
        means = logs.mean(axis=0)
        batches = min(map(independent_batches, logs.T))
        sums = batch_sums(logs - means, batches)
        variance = np.square(sums).sum(axis=0).mean() * batches / (batches - 1) / len(logs)
        between_fits = means.var(ddof=1) if len(means) > 1 else 0.0
        return cls(means.mean(), variance, variance / len(logs) + between_fits, batches - 1)

    def after(self, bars: int) -> tuple[float, float, float]:
        """The low end, the middle and the high end of the cumulative return after `bars` bars."""
        deviation = np.sqrt(self.variance * bars + self.drift_variance * bars**2)
        reach = stdtrit(self.freedom, (1 + COVERAGE) / 2) * deviation
        low, middle, high = np.expm1(self.mean * bars + np.array([-reach, 0, reach])).tolist()
        return low, middle, high


class Standing(BaseModel):
    """Where a dry run stands. `str()` gives it as plain text."""

    model_config = ConfigDict(frozen=True)

    rejected: bool
    journal: Path
    start: AwareDatetime
    until: AwareDatetime
    """The close of the last bar in the journal."""
    bars: int
    caught_up_bars: int
    """Those that had already closed when their orders were decided: a replay, or time stopped."""
    fills: int
    skipped_orders: int
    fees: float
    equity: float
    forward_return: float
    promised_return: float
    promised_range: tuple[float, float]
    in_range: bool | None
    """None until there are enough bars to say."""
    waiting: str
    """Why the journal is behind the clock; empty if it is not."""

    @property
    def comparison(self) -> str:
        low, high = self.promised_range
        if self.in_range is None:
            finding = f"It is too early to judge before {FEWEST_BARS} bars."
        elif self.in_range:
            finding = "That is in range."
        elif self.forward_return < low:
            finding = "OUT OF RANGE: the agent does worse than validation promised."
        else:
            finding = "OUT OF RANGE: the agent does better than validation can explain."
        return (
            f"Forward return {self.forward_return:+z.2%}. Over as many bars, validation promised "
            f"{self.promised_return:+z.2%} ({COVERAGE:.0%} range: {low:+z.2%} to {high:+z.2%}). "
            f"{finding}"
        )

    def __str__(self) -> str:
        skipped = f"Orders skipped as too small, unaffordable or in a gap: {self.skipped_orders:,}."
        lines = [
            f"Dry run of [{time_name(self.start)}, {time_name(self.until)}): {self.bars:,} bars, "
            f"{self.caught_up_bars:,} of them caught up afterwards.",
            f"Equity {self.equity:,.2f} after {self.fills:,} fills and {self.fees:,.2f} in fees.",
            skipped if self.skipped_orders else "",
            self.comparison,
            self.waiting and f"Holding still: {self.waiting}",
            f"The journal is {self.journal}",
        ]
        return "\n".join(labelled(line, self.rejected) for line in lines if line)


def labelled(text: str, rejected: bool) -> str:
    return f"[{LABEL}] {text}" if rejected else text
