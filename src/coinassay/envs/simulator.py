"""Many portfolios in one market: the state that the compiled functions work on."""

from collections.abc import Sequence

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from coinassay.data.features import Scaler
from coinassay.envs.accounting import Books, Prices, Rules, SizeRule, Tape, advance
from coinassay.envs.market import Market
from coinassay.envs.observation import View, observe
from coinassay.envs.settings import MarketSettings
from coinassay.errors import InputError


class Simulator:
    """Steps `portfolios` episodes at once, recording up to `recorded_bars` of each on `tape`."""

    def __init__(
        self,
        market: Market,
        settings: MarketSettings,
        scaler: Scaler,
        portfolios: int,
        recorded_bars: int = 0,
        sizes: Sequence[SizeRule] | None = None,
    ) -> None:
        bars, coins, feature_count = market.features.shape
        # Compiled code checks no index, so every shape is checked on the way in.
        if len(scaler.prices) != coins or np.any(scaler.columns >= feature_count):
            raise InputError(
                f"The policy was fitted on {len(scaler.prices)} coins and its own features, and "
                f"this market has {coins} coins and {feature_count} features. Use the same ones."
            )
        self.settings = settings
        halted = market.halted if settings.risk_path else np.zeros(bars, dtype=bool)
        self._prices = Prices(
            *map(_read_only, (market.open, market.close, market.tradable, halted))
        )
        self._features = _read_only(market.features.reshape(bars, -1))
        self._rules = _rules(settings, coins)
        self._sizes = None if sizes is None else np.array(sizes, dtype=float).reshape(coins, 3)
        self._view = View.of(scaler, settings, feature_count)
        self.books = Books(
            np.full(portfolios, settings.initial_cash),
            np.zeros((portfolios, coins)),
            *np.zeros((3, portfolios), dtype=np.int64),
        )
        self.tape = Tape(
            first_row=np.zeros(portfolios, dtype=np.int64),
            cash=np.zeros((portfolios, recorded_bars)),
            holdings=np.zeros((portfolios, recorded_bars, coins)),
            fills=np.zeros((portfolios, recorded_bars, coins)),
            fees=np.zeros((portfolios, recorded_bars)),
        )

    def start(self, which: ArrayLike, first_rows: ArrayLike, stop_rows: ArrayLike) -> None:
        """Begin episodes from cash. Each decides first on the bar before its first row."""
        first, stop, index = np.asarray(first_rows), np.asarray(stop_rows), np.asarray(which)
        bars = len(self._features)
        longest = self.tape.cash.shape[1] or bars
        if np.any((first < 1) | (stop <= first) | (stop > bars) | (stop - first > longest)):
            raise InputError(
                f"An episode needs rows between 1 and {bars:,}, not {first} to {stop}."
            )
        self.books.cash[index] = self.settings.initial_cash
        self.books.holdings[index] = 0.0
        self.books.skipped_orders[index] = 0
        self.books.row[index] = first - 1
        self.books.last_row[index] = stop - 1
        self.tape.first_row[index] = first

    def observe(self) -> np.ndarray:
        """A new (portfolios, size) float32 array."""
        return observe(self._prices.close, self._features, self._view, self.books)

    def step(self, actions: np.ndarray) -> np.ndarray:
        """Take (portfolios, coins) actions in [−1, 1]; return each coin's part of the reward."""
        actions = np.ascontiguousarray(actions, dtype=np.float32)
        if actions.shape != self.books.holdings.shape:
            raise InputError(f"Give {self.books.holdings.shape} actions, not {actions.shape}.")
        return advance(self._prices, self._rules, self.books, self.tape, actions, self._sizes)

    def hold(self) -> np.ndarray:
        """Like `step`, with no order but the risk rule's."""
        as_changes = self._rules._replace(target_weights=False)
        no_change = np.zeros(self.books.holdings.shape, dtype=np.float32)
        return advance(self._prices, as_changes, self.books, self.tape, no_change, self._sizes)

    @property
    def finished(self) -> np.ndarray:
        return self.books.row == self.books.last_row


def spaces(observation_size: int, action_size: int) -> tuple[Box, Box]:
    """The observation and action spaces."""
    largest = float(np.finfo(np.float32).max)
    return Box(-largest, largest, (observation_size,)), Box(-1.0, 1.0, (action_size,))


def _read_only(array: np.ndarray) -> np.ndarray:
    # Also gives memory maps and ordinary arrays one numba type, and so one compilation.
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def _rules(settings: MarketSettings, coins: int) -> Rules:
    max_weight = settings.weight_limit(coins)
    target_weights = settings.action == "weights"
    trade_size = max_weight if target_weights else min(settings.trade_size or 1.0, max_weight)
    return Rules(
        fee=settings.fee,
        slippage=settings.slippage,
        min_order=settings.min_order,
        max_weight=max_weight,
        trade_size=trade_size,
        min_change=settings.no_trade_band * trade_size,
        decision_bars=settings.decision_bars,
        target_weights=target_weights,
        skip_unaffordable=settings.unaffordable == "skip",
        log_reward=settings.reward == "log",
    )
