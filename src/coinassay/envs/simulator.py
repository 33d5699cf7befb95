"""Many portfolios in one market: the state that the compiled functions work on."""

from collections.abc import Sequence
from datetime import timedelta

import numpy as np
import pandas as pd
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from coinassay.envs.accounting import advance, begin, follow
from coinassay.envs.costs import Tariff
from coinassay.envs.margin import margin_range
from coinassay.envs.market import Market
from coinassay.envs.observation import View, observe_all, split_by_coin
from coinassay.envs.settings import MarketSettings
from coinassay.envs.state import EXITS, SIZE_RULES, TOTALS, Books, Prices, Rules, SizeRule, Tape
from coinassay.errors import InputError
from coinassay.features import Scaler
from coinassay.features.compute import require_columns


class Simulator:
    """Steps `portfolios` episodes at once, recording up to `recorded_bars` of each on `tape`.

    A portfolio has `slots` positions: by default one for each coin, and otherwise those that
    `start` names. Without `by_coin`, only each bar's totals are recorded.
    """

    def __init__(
        self,
        market: Market,
        settings: MarketSettings,
        scaler: Scaler,
        portfolios: int,
        recorded_bars: int = 0,
        sizes: Sequence[SizeRule] | None = None,
        slots: int | None = None,
        by_coin: bool = True,
    ) -> None:
        bars, coins, feature_count = market.features.shape
        # Compiled code checks no index, so every shape is checked on the way in.
        if len(scaler.prices) != coins or np.any(scaler.columns >= feature_count):
            raise InputError(
                f"The policy was fitted on {len(scaler.prices)} coins and its own features, and "
                f"this market has {coins} coins and {feature_count} features. Use the same ones."
            )
        if settings.kind != market.kind:
            raise InputError(
                f'The policy trades with market.kind = "{settings.kind}", and this market was '
                f'built as "{market.kind}". Build it with the same settings.'
            )
        require_columns(market.candles, scaler.chosen_features)
        self.settings = settings
        self.prices = _prices(market, sizes, settings.sizes_stakes)
        self.features = _read_only(market.features.reshape(bars, -1))
        self.rules = _rules(settings, market)
        self.view = View.of(scaler, settings, feature_count, self.rules.max_weight)
        shape = (portfolios, slots or coins)
        self.observation_size = 1 + shape[1] * (self.view.position_size + len(scaler.names))
        row, last_row, skipped_orders, next_morning = np.zeros((4, portfolios), dtype=np.int64)
        holdings, closing, opening, flows, morning_holdings = np.zeros((5, *shape))
        self.books = Books(
            cash=np.full(portfolios, settings.initial_cash),
            coins=np.tile(np.arange(shape[1], dtype=np.uint32) % coins, (portfolios, 1)),
            holdings=holdings,
            row=row,
            last_row=last_row,
            skipped_orders=skipped_orders,
            liquidated=np.zeros(portfolios, dtype=bool),
            closing=closing,
            opening=opening,
            flows=flows,
            equity=np.zeros(portfolios),
            morning_holdings=morning_holdings,
            next_morning=next_morning,
            exits=np.zeros((portfolios, 0), EXITS),
            next_exit=np.zeros(portfolios, dtype=np.int64),
        )
        self.tape = Tape(
            np.zeros(portfolios, dtype=np.int64),
            np.zeros((portfolios, recorded_bars), TOTALS),
            *np.zeros((4, portfolios, recorded_bars * by_coin, shape[1])),
        )

    def start(
        self,
        which: ArrayLike,
        first_rows: ArrayLike,
        stop_rows: ArrayLike,
        coins: ArrayLike | None = None,
    ) -> None:
        """Begin episodes from cash. Each decides first on the bar before its first row."""
        first, stop, index = np.asarray(first_rows), np.asarray(stop_rows), np.asarray(which)
        bars, columns = self.prices.close.shape
        longest = self.tape.totals.shape[1] or bars
        if np.any((first < 1) | (stop <= first) | (stop > bars) | (stop - first > longest)):
            raise InputError(
                f"An episode needs rows between 1 and {bars:,}, not {first} to {stop}."
            )
        books = self.books
        if coins is not None:
            books.coins[index] = np.arange(columns)[np.asarray(coins)]
        for book, *rows in np.broadcast(np.arange(len(books.cash))[index], first, stop):
            begin(books, book, self.settings.initial_cash, *rows)
        self.tape.first_row[index] = first

    def continue_day(self, morning_holdings: ArrayLike) -> None:
        """Take up episodes in the middle of a day, which they began with these holdings."""
        books, day_bars = self.books, self.rules.day_bars
        books.morning_holdings[:] = morning_holdings
        next_row = books.row + 1
        books.next_morning[:] = next_row + -(next_row + self.rules.day_offset) % day_bars

    def observe(self) -> np.ndarray:
        """A new (portfolios, size) float32 array."""
        out = np.empty((len(self.books.cash), self.observation_size), dtype=np.float32)
        observe_all(self.prices.close, self.features, self.view, self.books, out)
        return out

    def inputs_at(self, rows: np.ndarray) -> np.ndarray:
        """Move each portfolio to one of `rows`; return the scaled features, a row for each slot."""
        self.books.row[:] = np.arange(len(self.features))[rows]  # which checks the bounds
        blocks = split_by_coin(self.observe(), self.books.coins.shape[1])
        return blocks[:, self.view.position_size :]

    def step(self, actions: np.ndarray) -> np.ndarray:
        """Take (portfolios, slots) actions in [−1, 1]; return each slot's part of the reward."""
        actions = np.ascontiguousarray(actions, dtype=np.float32)
        if actions.shape != self.books.holdings.shape:
            raise InputError(f"Give {self.books.holdings.shape} actions, not {actions.shape}.")
        rewards = np.empty(actions.shape)
        advance(self.prices, self.rules, self.books, self.tape, actions, rewards)
        return rewards

    def follow(self, weights: np.ndarray, exits: Sequence[np.ndarray] = ()) -> None:
        """Trade toward (portfolios, bars, slots) target weights as given; NaN orders nothing.

        `exits` are each portfolio's trades within those bars. `books.exits` then has their fills.
        """
        weights = _read_only(np.asarray(weights, dtype=float))
        shape = (len(self.books.cash), len(self.prices.perpetual))
        if weights.ndim != 3 or not weights.shape[::2] == shape == self.books.holdings.shape:
            raise InputError(f"Give a weight for each portfolio and coin, not {weights.shape}.")
        table = np.zeros((len(weights), max(map(len, exits), default=0)), EXITS)
        for book, own in enumerate(exits):
            table[book, : len(own)] = own
        table["amount"] = table["paid"] = 0
        self.books = self.books._replace(exits=table)
        self.books.next_exit[:] = 0
        if not follow(self.prices, self.rules, self.books, self.tape, weights):
            raise ArithmeticError("A balance is negative or NaN.")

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


def _prices(market: Market, sizes: Sequence[SizeRule] | None, sized: bool) -> Prices:
    arrays = vars(market) | {
        "perpetual": market.perpetual,
        "other_leg": market.other_leg,
        "high": market.candles.high,
        "low": market.candles.low,
        "funding": np.empty((0, 0)) if market.funding is None else market.funding,
        "volatility_shares": market.volatility_shares if sized else np.empty((0, 0), np.float32),
        "sizes": np.array(list(sizes or ()), SIZE_RULES).reshape(market.coins if sizes else 0),
    }
    return Prices(*(_read_only(arrays[name]) for name in Prices._fields))


def _rules(settings: MarketSettings, market: Market) -> Rules:
    max_weight = settings.weight_limit(market.breadth)
    target_weights = settings.action == "weights"
    trade_size = max_weight if target_weights else min(settings.trade_size or np.inf, max_weight)
    lowest_margin, highest_margin = margin_range(settings)
    candles = market.candles
    day_bars = max(1, timedelta(days=1) // candles.bar) if settings.daily_impact else 1
    bars_since_1970 = (candles.times[0] - pd.Timestamp(0, tz="UTC")) // candles.bar
    return Rules(
        tariff=Tariff.of(settings),
        min_order=settings.min_order,
        exit_loss=settings.exit_loss,
        initial_margin=1 / settings.leverage,
        lowest_margin=lowest_margin,
        highest_margin=highest_margin,
        liquidation_fee=settings.liquidation_fee,
        max_weight=max_weight,
        trade_size=trade_size,
        min_change=settings.no_trade_band * trade_size,
        rebalance_band=settings.rebalance_band,
        interest_rate=settings.interest_per_bar(candles.bar),
        decision_bars=settings.decision_bars,
        day_bars=day_bars,
        day_offset=bars_since_1970 % day_bars,
        has_perpetuals=bool(market.perpetual.any()),
        risk_rule=settings.risk_path is not None,
        target_weights=target_weights,
        sized=settings.sizes_stakes,
        balanced=settings.book == "balanced",
        skip_unaffordable=settings.unaffordable == "skip",
        log_reward=settings.reward == "log",
    )
