"""What happened in one episode, bar by bar, and the figures that follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from coinassay.compiling import compiled
from coinassay.envs.costs import COSTS
from coinassay.envs.market import Market
from coinassay.metrics import ratio
from coinassay.verdict.benchmark import Positions, corrected_benchmark

DECISION_SIZE = 0.1  # a weight must change by this share of itself to count as another position


@dataclass(frozen=True, eq=False)
class Ledger:
    """Row t holds the fills of bar t and the balances at its close.

    Fills are at the open, but for `exits` and a liquidation.
    """

    market: Market
    rows: range
    initial_cash: float
    interest_rate: float  # what idle cash earns in one bar
    totals: np.ndarray  # (bars,) of `state.TOTALS`, in cash
    holdings: np.ndarray  # (bars, coins), in coins; a short is negative
    fills: np.ndarray  # (bars, coins): the net coins bought, `exits` included; a sale is negative
    paid: np.ndarray  # (bars, coins): the cash for each fill, before the fee
    targets: np.ndarray  # (bars, coins): the weight that the order for this bar asked for, or NaN
    exits: np.ndarray  # of `state.EXITS`: the stop-losses and take-profits that filled
    skipped_orders: int
    liquidated: bool

    @property
    def open(self) -> np.ndarray:
        return self._now(self.market.open)

    @property
    def close(self) -> np.ndarray:
        return self._now(self.market.close)

    @property
    def cash(self) -> np.ndarray:
        return self.totals["cash"]

    @property
    def equity(self) -> np.ndarray:
        return self.totals["equity"]

    @property
    def previous_equity(self) -> np.ndarray:
        return np.r_[self.initial_cash, self.equity[:-1]]

    @property
    def fees(self) -> np.ndarray:
        return self.totals["fees"]

    @property
    def funding(self) -> np.ndarray:
        """Paid, in cash; negative where it was received."""
        return self.totals["funding"]

    @property
    def interest(self) -> np.ndarray:
        """Earned by idle cash, in cash."""
        return self.totals["interest"]

    @property
    def prices(self) -> np.ndarray:
        """What each bar's net fill paid for a coin, with spread and impact; 0 without one."""
        return ratio(self.paid, self.fills)

    @property
    def returns(self) -> np.ndarray:
        """Simple returns, net of costs and funding, and with interest."""
        return self.share(np.diff(self.equity, prepend=self.initial_cash))

    @property
    def weights(self) -> np.ndarray:
        """Each coin's share of the equity at the close, (bars, coins)."""
        return self.holdings * self.close * _inverse(self.equity)[:, None]

    @cached_property
    def held(self) -> np.ndarray:
        """The weights that earn each bar's return: after its open, at the close before."""
        held = self._after_open * self._before(self.market.close)
        held *= self._per_equity[:, None]
        return held

    @property
    def exit_weights(self) -> np.ndarray:
        """What each of `exits` bought, in the units of `held`; a sale is negative."""
        exits = self.exits
        last_close = self.market.close[exits["row"] - 1, exits["coin"]]
        return exits["amount"] * last_close * self._per_equity[exits["row"] - self.rows.start]

    @property
    def exposure(self) -> float:
        """The mean value of all positions, long and short, as a share of the equity."""
        return float(np.abs(self.held).sum() / len(self.rows))

    @property
    def turnover(self) -> np.ndarray:
        """The value bought and sold, as a share of the previous equity."""
        return self.share(self.totals["traded"])

    @property
    def costs(self) -> np.ndarray:
        """Fees, slippage, spread, impact and exit losses, as a share of the previous equity."""
        return sum(self.costs_by_kind.values(), np.zeros(len(self.rows)))

    @property
    def costs_by_kind(self) -> dict[str, np.ndarray]:
        """The parts of `costs`: "fees", "spread" (with slippage), "impact" and "exit_losses".

        `totals` holds them in cash, under the same names.
        """
        return {name: self.share(self.totals[name]) for name in COSTS}

    @property
    def impact(self) -> np.ndarray:
        """Its part of `costs`."""
        return self.share(self.totals["impact"])

    @cached_property
    def coin_returns(self) -> np.ndarray:
        """The market's, on these bars."""
        return self.market.coin_returns(self.rows)

    @property
    def gains(self) -> np.ndarray:
        """What each coin's moves and funding added to the return before costs, (bars, coins)."""
        gains = self.held * self.coin_returns
        exits, (bars, coins) = self.exits, self._exit_cells
        missed = exits["amount"] * (self.close[bars, coins] - exits["price"])
        np.add.at(gains, (bars, coins), missed * self._per_equity[bars])
        if (bar := self.liquidation_bar) is not None:  # nothing is held by its close
            value = self.holdings[bar - 1] * self.close[bar - 1] if bar else 0.0
            lasting = ~self._now(self.market.ended)[bar]  # an exit loss is a cost
            gains[bar] = -(value + self.paid[bar]) * lasting * self._per_equity[bar]
        return gains

    @property
    def liquidation_bar(self) -> int | None:
        """The row of the ledger in which it was liquidated, if it was."""
        return int(np.flatnonzero(self.totals["traded"])[-1]) if self.liquidated else None

    @cached_property
    def passive(self) -> np.ndarray:
        """The returns of a twin with the same exposure, no timing and no costs."""
        return twin_returns([self])

    @property
    def position_changes(self) -> int:
        """The bars on which it chose another weight for a coin, after first taking a position.

        Trading back to the same weight is rebalancing, which any passive holding does.
        """
        exited = np.zeros(self.fills.shape, dtype=bool)
        exited[self._exit_cells] = True
        return _count_changes(self.fills, self._after_open, self.targets, exited, self.holdable)

    @cached_property
    def holdable(self) -> np.ndarray:
        """Whether each coin could be held over each bar."""
        return self.market.holdable(self.rows)

    @property
    def _exit_cells(self) -> tuple[np.ndarray, np.ndarray]:
        return self.exits["row"] - self.rows.start, self.exits["coin"]

    @property
    def _after_open(self) -> np.ndarray:
        """The holdings before any exit within the bar."""
        if not len(self.exits):
            return self.holdings
        holdings = self.holdings.copy()
        np.subtract.at(holdings, self._exit_cells, self.exits["amount"])
        return holdings

    @cached_property
    def _per_equity(self) -> np.ndarray:
        return _inverse(self.previous_equity)

    def share(self, amounts: np.ndarray) -> np.ndarray:
        """Each bar's amount of cash as a share of the previous equity."""
        return amounts * self._per_equity

    def _now(self, array: np.ndarray) -> np.ndarray:
        return array[self.rows.start : self.rows.stop]

    def _before(self, array: np.ndarray) -> np.ndarray:
        return array[self.rows.start - 1 : self.rows.stop - 1]


def positions_of(ledgers: Sequence[Ledger]) -> Positions:
    """One strategy's episodes, end to end.

    They share one benchmark, since one that starts afresh takes part of a slow edge for exposure.
    """
    return Positions.joined(
        [
            ledger.market.positions(ledger.rows, ledger.held, ledger.returns, ledger.interest_rate)
            for ledger in ledgers
        ]
    )


def twin_returns(ledgers: Sequence[Ledger]) -> np.ndarray:
    """The returns of the episodes' twin, in the form that the verdict tests."""
    return corrected_benchmark("twin", positions_of(ledgers))


def _inverse(equity: np.ndarray) -> np.ndarray:
    """0 once a liquidation has left nothing."""
    return np.divide(1, equity, out=np.zeros(len(equity)), where=equity > 0)


@compiled()
def _count_changes(
    fills: np.ndarray,
    holdings: np.ndarray,
    targets: np.ndarray,
    exited: np.ndarray,
    holdable: np.ndarray,
) -> int:
    chosen, count = np.full(fills.shape[1], np.nan), 0  # each coin's weight as last counted
    for row in range(len(fills)):
        changed = False
        for coin in range(fills.shape[1]):
            weight = targets[row, coin] if holdings[row, coin] else 0.0
            traded, last = fills[row, coin] != 0, chosen[coin]
            if not holdable[row, coin]:
                chosen[coin] = np.nan
            elif exited[row, coin]:
                chosen[coin], changed = 0.0, True
            elif traded and np.isnan(last):
                chosen[coin] = weight
            elif traded and abs(weight - last) > DECISION_SIZE * abs(last):
                chosen[coin], changed = weight, True
        count += changed
    return count
