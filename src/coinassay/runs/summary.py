"""The figures of a finished run that are not in its verdict."""

from typing import Any

from pydantic import BaseModel, ConfigDict


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Activity(_Record):
    """How much an agent traded, on average over a period."""

    exposure: float
    """The share of the equity held in coins."""
    turnover_per_day: float
    """The value bought and sold in a day, as a share of the equity."""
    costs_per_day: float
    """Fees and slippage in a day, as a share of the equity."""
    position_changes: float
    """In the whole period, after each episode's first purchase."""

    def __str__(self) -> str:
        return (
            f"{self.exposure:.0%} invested, turning over {self.turnover_per_day:.1%} and paying "
            f"{self.costs_per_day:.3%} of its equity a day; {self.position_changes:,.0f} "
            "position changes"
        )


class SeedNoise(_Record):
    """How far the seed alone moves a trial's score, beside how far the trials lie apart."""

    seeds: int
    seed_deviation: float
    """The standard deviation of a score, were only the seeds drawn again."""
    trial_deviation: float
    """The standard deviation of the trials' scores."""

    @property
    def share(self) -> float:
        """The share of the variance between trials that the seed explains."""
        if self.seed_deviation >= self.trial_deviation:
            return float(self.seed_deviation > 0)
        return (self.seed_deviation / self.trial_deviation) ** 2

    def __str__(self) -> str:
        return (
            f"the seed alone moves a score by ±{self.seed_deviation:.2f}, and trials differ by "
            f"±{self.trial_deviation:.2f}: about {self.share:.0%} of their variance is luck"
        )


class Summary(_Record):
    """The contents of `summary.json`."""

    winner: str
    values: dict[str, Any]
    """What the winner drew from the space."""
    score: float
    """Its mean validation Sharpe ratio over the splits, annualised."""
    attempts: int
    diverged: int
    validation_return: float
    """The cumulative return of its column in the calendar matrix."""
    doubled_cost_return: float
    validation: Activity
    test: Activity
    seed_noise: SeedNoise | None
    agent_hash: str
    data_notes: list[str]
    """Gaps, late listings and outliers, as sentences."""
