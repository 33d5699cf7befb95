"""The arrays that a simulation reads."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from coinassay.data import Candles
from coinassay.data.funding import awaiting_funding
from coinassay.data.instruments import (
    Instrument,
    columns_among,
    first_legs,
    instruments_of,
    other_legs,
)
from coinassay.data.listings import bars_since, previous
from coinassay.data.universe import UniverseSettings
from coinassay.envs import book, liquidity
from coinassay.envs.settings import MarketSettings
from coinassay.errors import InputError
from coinassay.features import Features
from coinassay.features.delays import one_period_later
from coinassay.importing.series import known_at_close, read_series, require_fresh
from coinassay.verdict.benchmark import Positions


@dataclass(frozen=True, eq=False)
class Market:
    """Plain arrays, which workers share. Each is (bars, coins) unless it says otherwise."""

    candles: Candles
    kind: str  # `market.kind`
    open: np.ndarray  # the price at which a bar's orders fill, before costs
    close: np.ndarray  # 0 before a listing
    tradable: np.ndarray  # whether an order can fill on this bar
    in_universe: np.ndarray  # whether the coin may be held after this close
    ended: np.ndarray  # whether a position is cashed out as this bar opens
    calm_bars: np.ndarray  # the bars after this one on which no position in the coin must close
    half_spread: np.ndarray  # as known at this close, like `impact`; see `liquidity.estimate`
    impact: np.ndarray
    funding: np.ndarray | None  # the share of a long position's value paid during this bar
    halted: np.ndarray  # (bars,): the risk series, as known at this close, is over its threshold
    features: np.ndarray  # (bars, coins, features), unscaled
    feature_names: tuple[str, ...]
    top: int | None = None  # the universe's size
    parts: tuple["Market", ...] = ()  # of a portfolio's account: each member's own, on its bars
    # What a strategy would see, were each input from outside the candles one of its periods late.
    late_feature_names: tuple[str, ...] = ()
    late_features: np.ndarray | None = None
    late_funding: np.ndarray | None = None
    late_halted: np.ndarray | None = None
    late_open: np.ndarray | None = None  # the price shortly after the open, from finer candles

    def __getitem__(self, rows: Any) -> "Market":
        arrays = {name: array[rows] for name, array in self._arrays().items()}
        parts = tuple(part[rows] for part in self.parts)
        return replace(self, candles=self.candles[rows], parts=parts, **arrays)

    def of(self, coins: Sequence[int] | np.ndarray) -> "Market":
        """The market of these columns alone."""
        if np.array_equal(coins, range(self.coins)):
            return self
        arrays = {name: a.take(coins, axis=1) for name, a in self._arrays().items() if a.ndim > 1}
        parts = tuple(
            part.of(np.flatnonzero(np.isin(self.columns_of(part), coins))) for part in self.parts
        )
        return replace(self, candles=self.candles.of(coins), parts=parts, **arrays)

    def columns_of(self, part: "Market") -> np.ndarray:
        """Which of its columns each of a member's is. A member may call a perpetual otherwise."""
        return columns_among(self.instruments, part.instruments)

    def widened(self, part: "Market", values: np.ndarray, others: float) -> np.ndarray:
        """A member's (..., coins) values in this market's columns."""
        wide = np.full((*values.shape[:-1], self.coins), others, dtype=values.dtype)
        wide[..., self.columns_of(part)] = values
        return wide

    def until(self, stop: int) -> "Market":
        """The market as it was before row `stop`, without the coins that had yet to list."""
        coins = np.flatnonzero(self.close[stop - 1])
        market = self[:stop].of(coins)
        # Or every worker would work them out again.
        vars(market.candles)["listings"] = self.candles.listings.until(stop, coins)
        return market

    def with_features(self, names: Sequence[str]) -> "Market":
        """The market with these of its features, in this order."""
        if tuple(names) == self.feature_names:
            return self
        if missing := set(names) - set(self.feature_names):
            raise InputError(
                f"The market has no feature {missing.pop()}. Build it with the recipe's features."
            )
        columns = [self.feature_names.index(name) for name in names]
        return replace(self, features=self.features.take(columns, 2), feature_names=tuple(names))

    def _arrays(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: each for name, each in values.items() if isinstance(each, np.ndarray)}

    @property
    def coins(self) -> int:
        return self.close.shape[1]

    @property
    def instruments(self) -> tuple[Instrument, ...]:
        """What each column is."""
        return instruments_of(self.candles.symbols, self.kind)

    @property
    def perpetual(self) -> np.ndarray:
        """(coins,): the columns that are perpetuals. They can be sold short, and pay funding."""
        return np.array([instrument.perpetual for instrument in self.instruments], dtype=bool)

    @property
    def other_leg(self) -> np.ndarray:
        """(coins,): the column of the same coin's other instrument; without one, its own."""
        return other_legs(self.candles.symbols)

    @property
    def first_legs(self) -> np.ndarray:
        """(coins,): a mask with one column for each coin, which is spot where it has both."""
        return first_legs(self.candles.symbols)

    def unhedged(self, weights: np.ndarray) -> np.ndarray:
        """(bars, coins) weights without what a coin's two legs cancel.

        The net exposure stays in the larger leg, so that a naked short keeps its funding.
        """
        if self.kind != "both":
            return weights
        other = weights[:, self.other_leg]
        hedged = np.where(weights * other < 0, np.minimum(abs(weights), abs(other)), 0.0)
        return weights - np.sign(weights) * hedged

    @property
    def breadth(self) -> int:
        """The number of coins that capital is shared among."""
        if self.parts:  # whose universes may overlap
            return int((self.in_universe & self.first_legs).sum(axis=1).max(initial=1))
        coins = int(self.first_legs.sum())
        return min(coins, self.top or coins)

    def price_moves(self, rows: range) -> np.ndarray:
        """Each price's return from close to close, (rows, coins); 0 where none can be earned."""
        now = slice(rows.start, rows.stop)
        with np.errstate(divide="ignore", invalid="ignore"):  # before a listing
            moves = self.close[now] / self.close[rows.start - 1 : rows.stop - 1]
        moves -= 1
        np.copyto(moves, 0.0, where=self.ended[now])
        return moves

    def coin_returns(self, rows: range) -> np.ndarray:
        """What holding each coin earns: `price_moves`, less funding."""
        moves = self.price_moves(rows)
        return moves if self.funding is None else moves - self._funding_paid(rows, moves)

    def positions(
        self, rows: range, held: np.ndarray, returns: np.ndarray, interest_rate: float
    ) -> Positions:
        """What a benchmark is drawn from, given an account's `Ledger.held` and its returns."""
        moves, carry = self.price_moves(rows), None
        if interest_rate or self.funding is not None:
            forgone = np.where(self.perpetual, 0.0, interest_rate)  # by paying for spot
            carry = -forgone - self._funding_paid(rows, moves)
        return Positions(
            weights=self.unhedged(held),
            holdable=self.holdable(rows),
            moves=moves,
            returns=returns,
            carry=carry,
            interest_rate=interest_rate,
            in_market=self.first_legs,
        )

    def holdable(self, rows: range) -> np.ndarray:
        """Whether each coin can be held over each of these bars."""
        chosen = self.in_universe[rows.start - 1 : rows.stop - 1]
        return chosen & ~self.ended[rows.start : rows.stop]

    def _funding_paid(self, rows: range, moves: np.ndarray) -> np.ndarray:
        """By a long, as a share of its value at the close before."""
        if self.funding is None:
            return np.zeros(moves.shape)
        now = slice(rows.start, rows.stop)
        return np.where(self.ended[now], 0.0, (1 + moves) * self.funding[now])

    @cached_property
    def volatility(self) -> np.ndarray:
        """The mean size of a bar's return, as known at this close; NaN if it is not yet."""
        return book.trailing_volatility(self.close, liquidity.window_bars(self.candles.bar))

    @cached_property
    def volatility_shares(self) -> np.ndarray:
        """Each coin's share of a full stake in a sized book, before impact limits it."""
        return book.volatility_shares(self.volatility, self.in_universe)

    def stake_shares(self, settings: MarketSettings, cells: Any, full_stake: Any) -> np.ndarray:
        """The stake in each of these `cells`, as a share of a full one worth `full_stake`."""
        if not settings.sizes_stakes:
            return np.ones(self.close[cells].shape)
        impact = self.impact[cells] if settings.liquidity == "estimated" else 0.0
        return book.stake_share.py_func(self.volatility_shares[cells], impact, full_stake)

    @cached_property
    def late(self) -> "Market":
        """The market with its late inputs in place of the others. What is paid stays the same."""
        features = self.features
        if self.late_features is not None:
            features = features.copy()
            for column, name in enumerate(self.late_feature_names):
                features[:, :, self.feature_names.index(name)] = self.late_features[:, :, column]
        candles = replace(self.candles, funding=self.late_funding)
        halted = self.halted if self.late_halted is None else self.late_halted
        parts = tuple(part.late for part in self.parts)
        return replace(self, candles=candles, features=features, halted=halted, parts=parts)

    @cached_property
    def frames(self) -> dict[str, pd.DataFrame]:
        """What a rule is given: time × coin tables, NaN before a coin lists and after it ends.

        Any features are one table, with a column for each feature and coin.
        """
        candles = self.candles
        gone = np.asfortranarray(self.ended & ~candles.listings.trades)
        symbols = pd.Index(candles.symbols)

        def frame(table: np.ndarray) -> pd.DataFrame:
            # The copy holds each coin's bars side by side, which is how pandas works through them.
            values = table.copy(order="F")
            np.copyto(values, np.nan, where=gone)
            return pd.DataFrame(values, candles.times, symbols, copy=False)

        frames = {name: frame(table) for name, table in candles.columns.items()}
        frames["universe"] = pd.DataFrame(self.in_universe, candles.times, symbols, copy=True)
        if self.feature_names:
            values = self.features.transpose(0, 2, 1).reshape(len(candles), -1)
            columns = pd.MultiIndex.from_product([self.feature_names, candles.symbols])
            frames["features"] = pd.DataFrame(values, candles.times, columns, copy=True)
        return frames


def universe_mask(
    candles: Candles, settings: MarketSettings, universe: UniverseSettings | None = None
) -> np.ndarray:
    """`Market.in_universe`, for features that compare a coin with the others."""
    eligible = candles.listings.alive(settings.silence_bars(candles.bar))
    if settings.has_perpetuals:
        eligible = eligible & ~awaiting_funding(candles)
    if universe is None or universe.top is None:
        return eligible
    # Each coin is ranked once, and then brings its other leg.
    ranked = first_legs(candles.symbols)
    chosen = universe.chosen(candles, eligible & ranked)
    return chosen if ranked.all() else (chosen | chosen[:, other_legs(candles.symbols)]) & eligible


def build_market(
    candles: Candles,
    features: Features,
    settings: MarketSettings,
    universe: UniverseSettings | None = None,
    in_universe: np.ndarray | None = None,
) -> Market:
    """Put candles, their features, their costs and the risk rule side by side.

    `in_universe` is their `universe_mask`, if that is known already.
    """
    if in_universe is None:
        in_universe = universe_mask(candles, settings, universe)
    market = _market(candles, features, settings, in_universe)
    return replace(market, top=universe.top if universe else None)


def account_of(candles: Candles, settings: MarketSettings, parts: Sequence[Market]) -> Market:
    """The market of a portfolio, which may hold whatever one of its members may."""
    instruments = instruments_of(candles.symbols, settings.kind)
    in_universe = np.zeros(candles.close.shape, dtype=bool)
    for part in parts:
        in_universe[:, columns_among(instruments, part.instruments)] |= part.in_universe
    market = _market(candles, Features.none(in_universe.shape), settings, in_universe)
    return replace(market, parts=tuple(parts))


def _market(
    candles: Candles, features: Features, settings: MarketSettings, in_universe: np.ndarray
) -> Market:
    trading = candles.listings.trades
    alive = candles.listings.alive(settings.silence_bars(candles.bar))
    ended = ~previous(alive, False) | candles.listings.first_bars
    # Only a coin that has been in the universe can be held, and so traded.
    ever_chosen = np.logical_or.accumulate(in_universe)
    half_spread, impact = liquidity.estimate(candles, settings.assumed_volume, ever_chosen)
    return Market(
        candles=candles,
        kind=settings.kind,
        open=np.nan_to_num(_fill_prices(candles, trading)),
        close=np.nan_to_num(candles.close),
        tradable=trading & ~ended,
        in_universe=in_universe,
        ended=ended,
        calm_bars=_calm_bars(ended | ~previous(in_universe, False)),
        half_spread=half_spread,
        impact=impact,
        funding=_funding(candles, settings),
        halted=halted_bars(candles, settings),
        features=features.values,
        feature_names=features.names,
    )


def _fill_prices(candles: Candles, trading: np.ndarray) -> np.ndarray:
    """Some exchanges repeat the last close as the open, however long ago that trade was."""
    stale = ~previous(trading, False) & (candles.open == previous(candles.close, np.nan))
    return np.where(stale, candles.close, candles.open.clip(candles.low, candles.high))


def _calm_bars(closing: np.ndarray) -> np.ndarray:
    following = np.concatenate([closing[1:], np.ones_like(closing[:1])])
    return np.ascontiguousarray(bars_since(following[::-1])[::-1])


def _funding(candles: Candles, settings: MarketSettings) -> np.ndarray | None:
    if not settings.has_perpetuals:
        if candles.perpetual:
            raise InputError(
                "These candles are of perpetual futures, which pay funding. Set market.kind = "
                '"perpetual" and data.funding, or fetch spot candles.'
            )
        return None
    if candles.funding is not None:
        rates = np.nan_to_num(candles.funding)
    elif settings.assumed_funding is not None:
        rates = np.full(candles.close.shape, settings.assumed_funding / candles.periods_per_year)
    else:
        raise InputError(
            "Perpetuals pay funding, and these candles have none. Set data.funding to a store of "
            "its rates."
        )
    perpetual = [each.perpetual for each in instruments_of(candles.symbols, settings.kind)]
    return np.where(perpetual, rates, 0.0)


def halted_bars(candles: Candles, settings: MarketSettings, late: bool = False) -> np.ndarray:
    """`Market.halted`; with `late`, if each value of the risk series came a period later."""
    if not settings.risk_path:
        return np.zeros(len(candles), dtype=bool)
    series = read_series(settings.risk_path, settings.risk_column, timezone=settings.risk_timezone)
    require_fresh(settings.risk_path, [series], candles)
    if late:
        return known_at_close(one_period_later(series), candles) > settings.risk_threshold
    risk = known_at_close(series, candles)
    if np.isnan(risk).all():
        raise InputError(
            f"The risk series in {settings.risk_path} has no value known by "
            f"{candles.times[-1]:%Y-%m-%d}. Give a file that covers the candles."
        )
    return risk > settings.risk_threshold
