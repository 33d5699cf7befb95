"""The backtest's simulator, one bar at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from coinassay.agents import Agent
from coinassay.data import Candles
from coinassay.data.features import compute_features
from coinassay.envs import Market, Simulator, build_market
from coinassay.envs.accounting import SizeRule


@dataclass(frozen=True)
class Order:
    """A market order, or its fill. `amount` is in coins, and `price` includes the slippage."""

    symbol: str
    side: Literal["buy", "sell"]
    amount: float
    price: float

    @property
    def cost(self) -> float:
        """Its value in cash, before the fee."""
        return self.amount * self.price


class Balance(NamedTuple):
    cash: float
    holdings: tuple[float, ...]


class Outcome(NamedTuple):
    balance: Balance
    fills: tuple[Order, ...]
    fees: float
    skipped_orders: int


class Desk:
    """An agent and some closed candles. It keeps no state, so any bar can be taken up afresh."""

    def __init__(
        self,
        agent: Agent,
        candles: Candles,
        initial_cash: float,
        sizes: Sequence[SizeRule] | None,
    ) -> None:
        self._agent, self._sizes, self.candles = agent, sizes, candles
        self._settings = agent.settings.model_copy(update={"initial_cash": float(initial_cash)})
        features = compute_features(candles, agent.recipe.features)
        self.market = build_market(candles, features, agent.settings)

    def decide(self, row: int, balance: Balance) -> np.ndarray:
        """The agent's action at a bar's close, (coins,)."""
        simulator = self._simulator(self.market[[row, row]], balance)
        return self._agent.act(simulator.observe())[0]

    def orders(self, row: int, balance: Balance, action: np.ndarray | None) -> Outcome:
        """What an action asks for: its fills, were the next bar to open at this one's close."""
        market = self.market[[row, row]]
        return self._trade(replace(market, open=market.close), balance, action)

    def fill(self, row: int, balance: Balance, action: np.ndarray | None) -> Outcome:
        """Carry out, at a bar's open, the action of the bar before. None leaves the risk rule."""
        return self._trade(self.market[row - 1 : row + 1], balance, action)

    def _simulator(self, two_bars: Market, balance: Balance) -> Simulator:
        simulator = Simulator(two_bars, self._settings, self._agent.scaler, 1, 1, self._sizes)
        simulator.start(0, 1, 2)
        simulator.books.cash[0], simulator.books.holdings[0] = balance
        return simulator

    def _trade(self, two_bars: Market, balance: Balance, action: np.ndarray | None) -> Outcome:
        simulator = self._simulator(two_bars, balance)
        if action is None:
            simulator.hold()
        else:
            simulator.step(action[None])
        books, changes = simulator.books, simulator.tape.fills[0, 0]
        fills = [
            self._order(int(coin), float(changes[coin]), float(two_bars.open[1, coin]))
            for coin in np.flatnonzero(changes)
        ]
        return Outcome(
            Balance(float(books.cash[0]), tuple(books.holdings[0].tolist())),
            tuple(sorted(fills, key=lambda order: order.side == "buy")),
            float(simulator.tape.fees[0, 0]),
            int(books.skipped_orders[0]),
        )

    def _order(self, coin: int, change: float, open_: float) -> Order:
        amount = abs(change)
        if self._sizes and (step := self._sizes[coin].step):
            # ccxt would cut 2.0999999999999996 by a whole step.
            amount = float(f"{round(amount, 6 - math.floor(math.log10(step))):.14g}")
        price = open_ * (1 + np.copysign(self._settings.slippage, change))
        side: Literal["buy", "sell"] = "buy" if change > 0 else "sell"
        return Order(self.candles.symbols[coin], side, amount, float(price))
