"""The [search] section."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Discriminator, Field, Tag, model_validator

from coinassay.errors import InputError
from coinassay.settings import Settings

MAX_TRIALS = 10_000


class Interval(Settings):
    """The numbers from `low` to `high`, both included: whole ones if both ends are whole."""

    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _check_ends(self) -> Self:
        if self.low >= self.high or math.isclose(self.low, self.high):
            raise InputError(f"low ({self.low}) must be below high ({self.high}).")
        if self.log and self.low <= 0:
            raise InputError(f"With log = true, low ({self.low}) must be above 0.")
        return self

    @property
    def is_integer(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)


def _distinct(choices: list[Any]) -> list[Any]:
    return [choice for position, choice in enumerate(choices) if choice not in choices[:position]]


Choices = Annotated[list[Any], Field(min_length=1, max_length=1_000), AfterValidator(_distinct)]
Dimension = Annotated[
    Annotated[Choices, Tag("")] | Annotated[Interval, Tag(" ")],
    Discriminator(lambda value: " " if isinstance(value, dict | Interval) else ""),
]


class SearchSettings(Settings):
    """Which hyperparameters are tried, and how many times."""

    trials: int = Field(50, ge=2, le=MAX_TRIALS)
    """The number of distinct configurations to try. Raising it extends a finished run."""

    steps: int | None = Field(None, ge=1)
    """Fixes each fit's training steps, whatever `agent.steps` or the space say."""

    sampler: Literal["random", "tpe"] = "random"
    """How Optuna proposes trials. `tpe` learns from the scores of earlier batches."""

    batch_trials: int = Field(10, ge=1, le=MAX_TRIALS)
    """For `tpe`, the trials proposed together. Each batch ends before the next begins."""

    seeds: int = Field(4, ge=0, le=100)
    """Further seeds that the winner is validated with, to measure seed noise. 0 turns it off."""

    space: dict[str, Dimension] = Field(default_factory=dict)
    """The `[agent]` settings to search, each a list of choices or an interval such as
    `{ low = 1e-4, high = 1e-2, log = true }`. Unset: the algorithm's own space, less whatever
    `[agent]` fixes."""

    @property
    def distinct_trials(self) -> int:
        """`trials`, or the number of points in the space if that is smaller."""
        return int(min(self.trials, math.prod(map(_points, self.space.values()))))


def _points(dimension: Dimension) -> float:
    if not isinstance(dimension, Interval):
        return len(dimension)
    return dimension.high - dimension.low + 1 if dimension.is_integer else math.inf
