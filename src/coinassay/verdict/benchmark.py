"""What a strategy has to beat. There are two kinds of benchmark, and neither pays any costs.

- The **twin** holds the strategy's average weight in each coin, so only timing is an edge.
- The **market** holds equal shares of the universe at the strategy's average beta, so choosing
  coins well is an edge too.

Each comes in two forms. `RunningBenchmark` holds the averages so far. Someone could have held it,
so it is what users are shown. But a strategy that buys more as time passes would beat it in any
rising market, and the averages of the whole period would use hindsight. So the verdict tests
`corrected_benchmark`, which demeans the weights recursively, as panel regressions do. With w a
weight on bar t of T:

    m[t] = m[t − 1] + (w[t] − m[t − 1]) / min(t, T − t + 1)
    u[t] = w[t] − m[t]
    v[t] = u[t] − sum over s < t of u[s] / (T − s)

It holds w − v. As v is known before its bar and sums to zero, no constant drift earns an excess
return. m is the mean so far, but over no more bars than are left. Otherwise a long last position
would have to be made up for in a few bars, with several times what the strategy ever held.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from coinassay.compiling import compiled
from coinassay.errors import InputError
from coinassay.metrics import Floats, ratio
from coinassay.verdict.constants import FEWEST_BETA_BARS, VARIANCE_BARS

BenchmarkKind = Literal["twin", "market"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Positions:
    """What a strategy held on each of T bars, and what followed. Tables are (T, coins)."""

    weights: Floats
    """Signed shares of the equity, known before the bar, without what a coin's two legs cancel."""
    holdable: np.ndarray
    """Whether the coin could be held over the bar, as known before it."""
    moves: Floats
    """The simple return of each coin's price."""
    returns: Floats
    """(T,): the strategy's own."""
    carry: Floats | None = None
    """What a long position earns besides: less funding, or the interest that spot forgoes."""
    interest_rate: float = 0.0
    """For one bar."""
    in_market: np.ndarray | bool = True
    """(coins,): the columns that make up the market, which has each coin once."""

    @classmethod
    def joined(cls, periods: Sequence["Positions"]) -> "Positions":
        """Periods of one market, end to end."""
        first = periods[0]
        if len(periods) == 1:
            return first
        series: dict[str, Any] = {
            name: np.concatenate([getattr(period, name) for period in periods])
            for name in ("weights", "holdable", "moves", "returns", "carry")
            if getattr(first, name) is not None
        }
        return replace(first, **series)

    @property
    def holdable_weights(self) -> Floats:
        """The weights, with NaN where a coin could not be held."""
        return np.where(self.holdable, self.weights, np.nan)

    @cached_property
    def exposure(self) -> Floats:
        return _row_sums(self.weights, self.holdable)[0]

    @cached_property
    def market_moves(self) -> Floats:
        return self._market_mean(self.moves)

    @property
    def market_carry(self) -> Floats:
        return np.zeros(len(self.returns)) if self.carry is None else self._market_mean(self.carry)

    def _market_mean(self, table: Floats) -> Floats:
        return ratio(*_row_sums(table, self.holdable & self.in_market))


class Usual(NamedTuple):
    """A strategy's average positions so far, and their returns on each bar."""

    benchmark: Floats
    beta: Floats
    market_moves: Floats
    """What prices gave the market, held at that beta."""
    twin_moves: Floats
    """What they gave the average weights."""


class RunningBenchmark:
    """Holds the strategy's average weights so far, or the market at its average beta so far."""

    def __init__(self, kind: BenchmarkKind, coins: int) -> None:
        self._kind = kind
        self._weight_sums, self._holdable_bars = np.zeros((2, coins))
        self._beta = _Beta()

    def add(self, weights: Floats, returns: Floats, market_moves: Floats) -> None:
        """Take bars into the averages. `weights` are `Positions.holdable_weights`."""
        self._weight_sums += np.nansum(weights, axis=0)
        self._holdable_bars += np.count_nonzero(~np.isnan(weights), axis=0)
        self._beta.averages(np.nansum(weights, axis=1), returns, market_moves)

    def over(self, positions: Positions) -> Usual:
        """On the bars that come next. They are not added."""
        exposure, market = positions.exposure, positions.market_moves
        beta = copy(self._beta).averages(exposure, positions.returns, market)
        twin_moves = self._twin(positions, positions.moves)
        twin_carry = 0.0 if positions.carry is None else self._twin(positions, positions.carry)
        if self._kind == "twin":
            benchmark = positions.interest_rate + twin_moves + twin_carry
        else:
            benchmark = _market_returns(positions, beta, twin_carry)
        return Usual(benchmark, beta, beta * market, twin_moves)

    def _twin(self, positions: Positions, returns: Floats) -> Floats:
        tables = _contiguous(positions.weights, returns, positions.holdable)
        return _running_twin(*tables, self._weight_sums.copy(), self._holdable_bars.copy())


def corrected_benchmark(kind: BenchmarkKind, positions: Positions) -> Floats:
    """The returns that the verdict tests against, for a period that ends with these bars."""
    weights, holdable, carry = positions.weights, positions.holdable, positions.carry
    if kind == "twin":
        coin_returns = positions.moves if carry is None else positions.moves + carry
        return positions.interest_rate + passive_returns(weights, coin_returns, holdable)

    # The market is one asset, and each bar's weight in it is what that bar adds to the beta's sum.
    averages = _Beta().averages(positions.exposure, positions.returns, positions.market_moves)
    betas = np.diff(averages * np.arange(1, len(averages) + 1), prepend=0)[:, None]
    ones = np.ones(betas.shape)
    twin_carry = 0.0 if carry is None else passive_returns(weights, carry, holdable)
    corrected_beta = passive_returns(betas, ones, ones)  # a twin's weight is its return on 1
    return _market_returns(positions, corrected_beta, twin_carry)


def passive_returns(weights: ArrayLike, returns: ArrayLike, holdable: ArrayLike) -> Floats:
    """The corrected twin's return on each of T bars, from (T, coins) tables as in `Positions`.

    A coin's running mean counts only the bars on which it could be held. T is the period's end even
    for a coin that dies, as nobody knew that it would. While a coin is out, the others share its
    outstanding correction, so a drift common to all still earns nothing.
    """
    return _corrected_twin(*_contiguous(weights, returns, holdable))


def _market_returns(positions: Positions, beta: Floats, twin_carry: Floats | float) -> Floats:
    """It gets the twin's funding and interest where those are better than its own.

    So a short earns no excess by the funding that it collects, and a long is not excused the
    funding that it pays beyond the market's.
    """
    carry = np.maximum(beta * positions.market_carry, twin_carry)
    return positions.interest_rate + beta * positions.market_moves + carry


class _Beta:
    """A strategy's average beta to the market, as it is known before each bar.

    That is its average net exposure, plus the slope on the market of what the exposure leaves
    unexplained. Each bar counts in inverse proportion to the market's variance, because a drift
    pays as much on a calm bar as on a wild one.
    """

    def __init__(self) -> None:
        self._sums = (0.0, 0.0, 0.0, 0.0, 0.0)

    def averages(self, exposure: Floats, returns: Floats, market: Floats) -> Floats:
        """For these further bars, which it then takes in."""
        series = (np.ascontiguousarray(each, dtype=float) for each in (exposure, returns, market))
        averages, self._sums = _average_betas(*series, *self._sums)
        return averages


def _contiguous(weights: ArrayLike, returns: ArrayLike, holdable: ArrayLike) -> list[np.ndarray]:
    tables = [
        np.ascontiguousarray(weights, dtype=float),
        np.ascontiguousarray(returns, dtype=float),
        np.ascontiguousarray(holdable, dtype=bool),
    ]
    shapes = [table.shape for table in tables]
    if len(shapes[0]) != 2 or len(set(shapes)) > 1:
        raise InputError(
            "Weights, returns and membership each need a row a bar and a column a coin, not the "
            f"shapes {', '.join(map(str, shapes))}."
        )
    return tables


def _row_sums(table: Floats, mask: np.ndarray) -> tuple[Floats, Floats]:
    """Of the cells in `mask`, and their number. NumPy is slow along rows as short as these."""
    values, _, chosen = _contiguous(table, table, mask)
    return _masked_sums(values, chosen)


@compiled(nogil=True)
def _masked_sums(table: Floats, mask: np.ndarray) -> tuple[Floats, Floats]:
    sums, counts = np.zeros(len(table)), np.zeros(len(table))
    for row in range(len(table)):
        total, count = 0.0, 0
        for column in range(table.shape[1]):
            total += table[row, column] if mask[row, column] else 0.0
            count += mask[row, column]
        sums[row], counts[row] = total, count
    return sums, counts


@compiled(nogil=True)
def _average_betas(
    exposure: Floats,
    returns: Floats,
    market: Floats,
    bars: float,
    exposure_sum: float,
    variance: float,
    products: float,
    squares: float,
) -> tuple[Floats, tuple[float, ...]]:
    averages = np.empty(len(returns))
    for bar in range(len(returns)):
        slope = products / squares if bars >= FEWEST_BETA_BARS and squares else 0.0
        bars += 1
        exposure_sum += exposure[bar]
        averages[bar] = exposure_sum / bars + slope

        variance += (market[bar] ** 2 - variance) / min(bars, VARIANCE_BARS)
        if variance:
            unexplained = returns[bar] - exposure[bar] * market[bar]
            products += unexplained * market[bar] / variance
            squares += market[bar] ** 2 / variance
    return averages, (bars, exposure_sum, variance, products, squares)


@compiled(nogil=True, fastmath={"reassoc"})
def _running_twin(
    weights: Floats, returns: Floats, holdable: np.ndarray, held_sum: Floats, held_bars: Floats
) -> Floats:
    earned = np.empty(len(weights))
    for bar in range(len(weights)):
        total = 0.0
        for coin in range(weights.shape[1]):
            if holdable[bar, coin]:
                held_sum[coin] += weights[bar, coin]
                held_bars[coin] += 1
                total += held_sum[coin] / held_bars[coin] * returns[bar, coin]
        earned[bar] = total
    return earned


@compiled(nogil=True, fastmath={"reassoc"})
def _corrected_twin(weights: Floats, returns: Floats, holdable: np.ndarray) -> Floats:
    bars, coins = weights.shape
    earned = np.zeros(bars)
    means, held_bars, correction = np.zeros(coins), np.zeros(coins), np.zeros(coins)
    deferred = 0.0  # the correction that fell due on bars with no coin to carry it
    for bar in range(bars):
        later = bars - 1 - bar
        share_per_bar = 1 / later if later else 0.0
        own = market = members = 0.0
        homeless = deferred
        for coin in range(coins):
            inside, weight = 1.0 * holdable[bar, coin], weights[bar, coin]
            move = returns[bar, coin] if holdable[bar, coin] else 0.0
            held_bars[coin] += inside
            means[coin] += inside * (weight - means[coin]) / min(max(held_bars[coin], 1), later + 1)
            usual = inside * means[coin]
            own += (usual + correction[coin]) * move
            market += move
            members += inside
            homeless += (1 - inside) * correction[coin]
            correction[coin] += (weight - usual) * share_per_bar
        if members:
            earned[bar] = own + homeless * market / members
        else:
            deferred += homeless * share_per_bar
    return earned
