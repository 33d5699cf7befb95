"""A user's function from candles to target weights."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from datetime import timedelta
from typing import Any, Self

import numpy as np
import pandas as pd

from coinassay.agents.prepared import PreparedSplit
from coinassay.agents.recipe import Recipe
from coinassay.agents.strategy import Trained
from coinassay.agents.strategy_settings import StrategySettings
from coinassay.code import blame
from coinassay.data import Candles
from coinassay.envs import Market, MarketSettings
from coinassay.envs.backtest import on_decision_bars
from coinassay.errors import InputError
from coinassay.features import Scaler
from coinassay.lookahead.future import (
    check_far_future,
    check_near_future,
    check_quickly,
    check_telling_cuts,
)
from coinassay.lookahead.hindsight import check_dates, check_price_levels, check_rows
from coinassay.lookahead.history import measure_history
from coinassay.lookahead.isolation import isolated
from coinassay.lookahead.names import depends_on_names
from coinassay.lookahead.processes import check_other_process, in_other_process
from coinassay.lookahead.state import forget_earlier_calls
from coinassay.lookahead.trace import Frames, Trace

HISTORY_FILE = "history.json"
ROUNDED = 1.001  # weights rounded to a few digits may sum to a little over their limit
AUDITS = ("cuts", "near future", "far future", "inputs")
"""The parts of the thorough check, the slowest first. Workers make them side by side."""


@dataclass(frozen=True, eq=False)
class Rule(Trained):
    """It learns nothing, and is checked for look-ahead as it trades."""

    _: KW_ONLY
    lookback_bars: int | None = None  # None if unmeasured or endless
    checks: bool = True  # False only to trade again what has just been checked; not stored

    @classmethod
    def fit(cls, split: PreparedSplit, recipe: Recipe, seed: int) -> "Rule":
        return cls(recipe, Scaler.blind(split.market.coins))

    @property
    def strategy(self) -> StrategySettings:
        assert self.recipe.strategy
        return self.recipe.strategy

    def targets(self, market: Market, episodes: Sequence[range]) -> list[np.ndarray]:
        # Weights are decided a bar before they trade.
        first, stop = min(r.start for r in episodes) - 1, max(r.stop for r in episodes) - 1
        start = 0 if self.lookback_bars is None else max(0, first - self.lookback_bars)
        with self._traced(market, range(start, stop)) as trace:
            if self.checks and stop - first > 1:  # the newest bar has no future to read
                check_quickly(trace, range(first - start, stop - start))
        targets, perpetual = [], market.perpetual
        for rows in episodes:
            decided = slice(rows.start - 1 - start, rows.stop - 1 - start)
            _check_limits(trace, decided, self.settings, perpetual)
            weights = np.ascontiguousarray(trace.values[decided])  # bar by bar, as they are traded
            targets.append(on_decision_bars(weights, self.settings))
        return targets

    def with_history(self, market: Market, stop: int) -> Self:
        """Itself, knowing from the rows before `stop` how much history it needs."""
        with self._traced(market, range(stop)) as trace:
            return replace(self, lookback_bars=measure_history(trace))

    def audit(self, market: Market, rows: range, part: str) -> None:
        """Refuse the rule if it fails this one of the `AUDITS` on `rows`."""
        with self._traced(market, range(rows.stop)) as trace:
            if part == "cuts":
                check_telling_cuts(trace, rows)
            elif part == "near future":
                check_near_future(trace, rows)
            elif part == "far future":
                check_far_future(trace, rows)
            else:
                self._check_inputs(trace, market.candles)

    def names_coins(self, market: Market) -> bool:
        """Whether it would trade the same candles otherwise under other names."""
        with self._traced(market, range(len(market.close))) as trace:
            return depends_on_names(trace)

    def history_bars(self, bar: timedelta) -> int | None:
        if self.lookback_bars is None:
            return None
        return self.lookback_bars + self.recipe.history_bars(bar)

    def files(self) -> dict[str, bytes]:
        return {HISTORY_FILE: json.dumps({"lookback_bars": self.lookback_bars}).encode()}

    @classmethod
    def from_files(cls, files: Mapping[str, bytes], **common: Any) -> Self:
        return cls(lookback_bars=json.loads(files[HISTORY_FILE])["lookback_bars"], **common)

    @contextmanager
    def _users_function(self, strategy: StrategySettings) -> Iterator[Callable[[Frames], Any]]:
        """It looks up the user's names for each call, since their code may have been reloaded."""
        yield lambda candles: strategy.target()(candles, **strategy.arguments())

    @contextmanager
    def _function(self, strategy: StrategySettings) -> Iterator[Callable[[Frames], np.ndarray]]:
        """From candles to (bars, coins) weights, with 0 for each coin that may not be held."""
        with self._users_function(strategy) as function:

            def weights(frames: Frames) -> np.ndarray:
                forget_earlier_calls(strategy.code)
                # pandas copies the data of a shallow copy before it lets anyone write to it.
                candles = {name: frame.copy(deep=False) for name, frame in frames.items()}
                with blame(strategy.name):
                    result = function(candles)
                values = _as_table(result, frames["close"], strategy.name)
                return np.where(frames["universe"].to_numpy() & ~np.isnan(values), values, 0.0)

            yield weights

    @contextmanager
    def _traced(self, market: Market, rows: range) -> Iterator[Trace]:
        """Its weights when it is given these rows alone, counted from the first."""
        frames = market.with_features(self.recipe.feature_names).frames
        given = {name: frame.iloc[rows.start : rows.stop] for name, frame in frames.items()}
        with self._function(self.strategy) as function:
            yield Trace.of_weights(self.strategy.name, function, given)

    def _check_inputs(self, trace: Trace, candles: Candles) -> None:
        """Refuse a rule whose weights rest on anything but the candles that it is given."""
        altered = self.strategy.model_copy(update={"code": in_other_process(self.strategy.code)})
        with isolated(trace.name, closely=True), self._function(altered) as function:
            check_other_process(trace, function)
        check_dates(trace)
        check_rows(trace)
        if "features" not in trace.frames:  # a feature may be a price, which we could not tell
            check_price_levels(trace, lambda factor: repriced(trace.frames, 1 / factor, candles))


def repriced(frames: Frames, unit: pd.Series | float, candles: Candles) -> Frames:
    """The frames with each price divided by `unit`, and the same value traded."""
    in_coins = np.array(candles.volume_units or ["base"] * len(candles.symbols)) == "base"
    volume_unit = np.where(in_coins, unit, 1.0)
    prices = {name: frames[name] / unit for name in ("open", "high", "low", "close")}
    amounts = {name: frames[name] * volume_unit for name in ("volume", *candles.optional)}
    return frames | prices | amounts


def _as_table(result: Any, like: pd.DataFrame, name: str) -> np.ndarray:
    """The result as a (bars, coins) array. A coin that it leaves out is NaN."""
    remedy = 'Return a DataFrame with the index and columns of candles["close"].'
    if isinstance(result, pd.Series) and like.shape[1] == 1:
        result = result.to_frame(like.columns[0])
    if not isinstance(result, pd.DataFrame | np.ndarray):
        raise InputError(f"{name} returned a {type(result).__name__}, not a table. {remedy}")
    if isinstance(result, np.ndarray):
        if result.shape != like.shape:
            raise InputError(f"{name} returned shape {result.shape}, not {like.shape}. {remedy}")
    elif not result.index.equals(like.index):
        raise InputError(
            f"{name} returned {len(result):,} rows that are not the {len(like):,} bars it was "
            f"given. {remedy} Slower weights can be carried forward with reindex and ffill."
        )
    elif not result.columns.equals(like.columns):
        odd = result.columns[~result.columns.isin(like.columns) | result.columns.duplicated()]
        if len(odd):
            raise InputError(f"{name} returned an unknown or repeated coin, {odd[0]!r}. {remedy}")
        result = result.reindex(columns=like.columns)
    try:
        values = np.asarray(result)
        if values.dtype == object:  # which may hold pandas' own NA
            values = np.where(pd.isna(values), np.nan, values)
        return values.astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} returned weights that are not numbers ({error}).") from error


def _check_limits(
    trace: Trace, rows: slice, settings: MarketSettings, perpetual: np.ndarray
) -> None:
    weights, limit = trace.values[rows], settings.leverage * ROUNDED
    short = weights.min(axis=0)[~perpetual].min(initial=0) < 1 - ROUNDED
    # Spot is paid for in full, so it uses up as much of the limit as a perpetual at full leverage.
    sizes = np.abs(weights) if settings.has_perpetuals else weights
    gross = sizes @ np.where(perpetual, 1.0, settings.leverage)
    if not short and gross.max() <= limit:
        return

    def place(wrong: np.ndarray) -> str:
        row, coin = np.argwhere(wrong)[0]
        return (
            f"{trace.name} gives {trace.symbols[coin]} a weight of {weights[row, coin]:.4g} on the "
            f"bar of {trace.time(rows.start + row)}"
        )

    if np.isinf(weights).any():
        raise InputError(f"{place(np.isinf(weights))}. Look for a division by zero.")
    if short:
        raise InputError(
            f"{place((weights < 1 - ROUNDED) & ~perpetual)}, and spot cannot be sold short. Use "
            '.clip(lower=0), or short a perpetual, with market.kind = "perpetual" or "both".'
        )
    if np.abs(weights).max() > 2 * limit and 10 * limit < gross.max() <= 100 * limit:
        raise InputError(
            f"{place(np.abs(weights) > 2 * limit)}. Weights are shares of the equity, not percent: "
            "divide them by 100."
        )
    row = int((gross > limit).argmax())
    or_leverage = ", or raise market.leverage" if settings.has_perpetuals else ""
    if settings.kind == "both":
        raise InputError(
            f"The weights of {trace.name} need {gross[row] / settings.leverage:.4g} times the "
            f"equity on the bar of {trace.time(rows.start + row)}: all of each spot weight, and "
            f"1/{settings.leverage:g} of each perpetual's as margin. Scale them down."
        )
    raise InputError(
        f"The weights of {trace.name} add up to {gross[row]:.4g} on the bar of "
        f"{trace.time(rows.start + row)}, and the limit is {settings.leverage:g}. Divide "
        f"them by the number of coins{or_leverage}."
    )
