"""The one forecaster: whether inputs foretell returns, which of them do, and by how much.

Choosing an agent's inputs, its decision interval and its warm start all rest on `t_statistics`.
Callers give it training rows alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np
import scipy

from coinassay.data.candles import Candles
from coinassay.features.scores import standardise

# In units of a standardised input's variance. `scripts/calibration/warm_start.py` measures it.
RIDGE_PENALTY = 1.0
# Returns are clipped to this many times their mean size, which for normal ones is 3.2 standard
# deviations. A pump of forty times then changes a forecast by less than 5%.
RETURN_LIMIT = 4.0
ROUNDING_ERROR = 1e-6  # a smaller standard error of standard scores is all rounding


class History(Protocol):
    """What the forecaster reads of an `envs.Market`."""

    @property
    def features(self) -> np.ndarray: ...
    @property
    def close(self) -> np.ndarray: ...
    @property
    def in_universe(self) -> np.ndarray: ...
    @property
    def calm_bars(self) -> np.ndarray: ...
    @property
    def funding(self) -> np.ndarray | None: ...
    @property
    def volatility(self) -> np.ndarray: ...
    @property
    def candles(self) -> Candles: ...


def spaced_rows(ranges: Sequence[range], stride: int, bars: int) -> np.ndarray:
    """Every `stride`-th row of `ranges` whose next `bars` bars lie in the same range."""
    return np.concatenate([np.arange(rows.start, rows.stop - bars, stride) for rows in ranges])


def returns_ahead(
    market: History, rows: np.ndarray, bars: int, unit: np.ndarray | float = 1.0
) -> np.ndarray:
    """What each coin earns over the `bars` bars after each row, net of funding: (rows, coins).

    It is NaN unless the coin can be held throughout, and clipped so that no pump decides a fit.
    """
    holdable = market.in_universe[rows] & (market.calm_bars[rows] >= bars)
    returns = market.close[rows + bars] / np.where(holdable, market.close[rows], np.nan) - 1
    if market.funding is not None:
        returns -= sum(market.funding[rows + bar] for bar in range(1, bars + 1))
    returns /= unit
    known = returns[np.isfinite(returns)]
    limit = RETURN_LIMIT * np.abs(known).sum() / max(np.count_nonzero(known), 1)
    return returns.clip(-limit, limit)


def t_statistics(
    inputs: np.ndarray, returns: np.ndarray, firsts: np.ndarray | None = None
) -> np.ndarray:
    """How surely each column of `inputs` moves with `returns`. Both are of about unit size.

    The standard errors are White's (1980), since in a crash every input and return is large at
    once. Coins move together, so the rows from each of `firsts` to the next count as one
    observation (Liang and Zeger, 1986).
    """
    products = inputs * returns[:, None]
    if firsts is not None:
        products = np.add.reduceat(products, firsts)
    errors = np.sqrt(np.einsum("ij,ij->j", products, products))
    return products.sum(axis=0) / np.maximum(errors, ROUNDING_ERROR)


class Forecast(NamedTuple):
    """The expected return is `inputs @ coefficients` more than the mean return."""

    coefficients: np.ndarray
    evidence: float  # its squared t-statistic, less what noise would give


@dataclass(frozen=True, eq=False)
class Sample:
    """Inputs and the returns that followed them, with a row for each coin at each decision."""

    decisions: np.ndarray  # each row's decision, counted from 0 and in order
    inputs: np.ndarray  # (rows, inputs), standardised
    returns: np.ndarray

    @classmethod
    def of(cls, inputs: np.ndarray, returns: np.ndarray, known: np.ndarray) -> Self:
        """`inputs` and `returns` of the cells in `known`, which is (decisions, coins)."""
        decisions, _ = np.nonzero(known[known.any(axis=1)])
        return cls(decisions, inputs, returns)

    @cached_property
    def _firsts(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.decisions, prepend=-1))

    @property
    def mean_coins(self) -> float:
        """The mean number of coins at a decision."""
        return len(self.decisions) / len(self._firsts)

    def across_coins(self, values: np.ndarray) -> np.ndarray:
        """For each row, the mean of `values` over the coins at its decision."""
        means = np.add.reduceat(values, self._firsts).T / np.bincount(self.decisions)
        return means.T[self.decisions]

    def relative(self) -> Self:
        """The sample in which each coin is set against the others at its decision."""
        inputs = self.inputs - self.across_coins(self.inputs)
        return replace(self, inputs=inputs, returns=self.returns - self.across_coins(self.returns))

    def t_statistics(self) -> np.ndarray:
        """Of each input by itself."""
        return t_statistics(self.inputs, standardise(self.returns), self._firsts)

    def select(self, least_t: float | np.ndarray) -> np.ndarray:
        """Which inputs forward selection keeps. `least_t` is one threshold, or one for each input.

        It takes the input that is furthest past its threshold, removes what that explains from
        the returns and from the other inputs, and repeats.
        """
        inputs, returns = self.inputs.astype(float), standardise(self.returns)
        kept = np.zeros(inputs.shape[1], dtype=bool)
        while len(returns) and not kept.all():
            margins = np.abs(t_statistics(inputs, returns, self._firsts)) - least_t
            margins[kept] = -np.inf
            if margins.max() < 0:
                break
            kept[margins.argmax()] = True
            best = inputs[:, margins.argmax()].copy()
            returns -= best * (best @ returns / (best @ best))
            inputs -= np.outer(best, best @ inputs / (best @ best))
        return kept

    def forecast(self, level: float) -> Forecast | None:
        """A ridge regression; None if noise fits as well with a chance above `level`."""
        inputs, returns = self.inputs, self.returns - self.returns.mean()
        products = inputs.T @ inputs
        inverse = np.linalg.inv(products + RIDGE_PENALTY * len(inputs) * np.eye(len(products)))
        direction = inverse @ (returns @ inputs)
        fitted = inputs @ direction
        if not fitted.any():
            return None
        (t,) = replace(self, inputs=fitted[:, None] / fitted.std()).t_statistics()

        # On noise, t² is about chi-squared with these degrees of freedom (Satterthwaite, 1946).
        hat = inverse @ products
        freedom = np.trace(hat) ** 2 / np.sum(hat * hat.T)
        if t**2 <= scipy.special.chdtri(freedom, level):
            return None
        # The ridge chooses the direction. The size is that of least squares along it.
        covariance = np.add.reduceat(fitted * returns, self._firsts).sum()
        return Forecast(direction * covariance / (fitted @ fitted), t**2 - freedom)
