"""Running a policy over stretches of a market."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from coinassay.data.features import Scaler
from coinassay.envs.ledger import Ledger
from coinassay.envs.market import Market
from coinassay.envs.settings import MarketSettings
from coinassay.envs.simulator import Simulator


class Policy(Protocol):
    """Anything that trades: a trained agent, a baseline or a rule of your own."""

    @property
    def settings(self) -> MarketSettings:
        """The costs that it pays, and what its actions mean."""

    @property
    def scaler(self) -> Scaler | None:
        """The features that it is shown, if any."""

    def act(self, observations: np.ndarray) -> np.ndarray:
        """Map (portfolios, size) observations to (portfolios, coins) actions in [−1, 1]."""


def backtest(policy: Policy, market: Market, episodes: Sequence[range]) -> list[Ledger]:
    """Trade every episode from cash, all in one batch; return a ledger for each.

    An episode's first order is decided on the bar before it and fills at its first open.
    """
    settings = policy.settings
    longest = max(map(len, episodes))
    scaler = policy.scaler or Scaler.blind(market.coins)
    simulator = Simulator(market, settings, scaler, len(episodes), recorded_bars=longest)
    simulator.start(
        range(len(episodes)), [rows.start for rows in episodes], [rows.stop for rows in episodes]
    )
    for _ in range(0, longest, settings.decision_bars):
        simulator.step(policy.act(simulator.observe()))
    tape = simulator.tape
    return [
        Ledger(
            initial_cash=settings.initial_cash,
            slippage=settings.slippage,
            open=market.open[rows.start : rows.stop],
            close=market.close[rows.start : rows.stop],
            cash=tape.cash[book, : len(rows)],
            holdings=tape.holdings[book, : len(rows)],
            fills=tape.fills[book, : len(rows)],
            fees=tape.fees[book, : len(rows)],
            skipped_orders=int(simulator.books.skipped_orders[book]),
        )
        for book, rows in enumerate(episodes)
    ]
