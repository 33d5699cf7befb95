"""What training added to the linear rule that the built-in agent starts as."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict


class Untrained(BaseModel):
    """Annual ratios in validation, of the untrained rule and of the same fit after training.

    A fit whose training bars show no forecast starts in cash, with ratios of 0.
    """

    model_config = ConfigDict(frozen=True)

    sharpe: float
    ratio: float
    """The information ratio."""
    trained_sharpe: float
    trained_ratio: float

    @classmethod
    def mean(cls, fits: Sequence[Self]) -> Self | None:
        if not fits:
            return None
        figures = {name: [getattr(fit, name) for fit in fits] for name in cls.model_fields}
        return cls(**{name: float(np.mean(values)) for name, values in figures.items()})
