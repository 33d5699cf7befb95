"""`coinassay backtest`: a stored agent on any period, beside the baselines."""

import logging
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd

from coinassay import envs, metrics
from coinassay.agents import Agent, cash, equal_weight
from coinassay.data import Candles, health, load_candles, timeframe_name
from coinassay.data.features import compute_features
from coinassay.errors import InputError
from coinassay.runs import Activity, Run
from coinassay.tables import parse_time

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Backtest:
    """One episode from cash. A row is indexed by its bar's open, and holds values at its close."""

    equity: pd.DataFrame
    """`agent`; `equal_weight`, bought at the first open and held; `passive`, the agent's own mean
    weights kept without costs; and `cash`."""
    ledger: pd.DataFrame
    """The agent's `cash`, `fees`, `turnover`, and `weight:` and `holding:` for each coin."""
    activity: Activity


def backtest(
    run: Run | str | Path,
    data: str | Path | None = None,
    start: str | datetime | None = None,
    end: str | datetime | None = None,
) -> Backtest:
    """Trade a run's agent over [start, end) of the candles at `data`.

    With no arguments that is the run's own test period. With `data`, the period defaults to all
    of it after the features' warm-up. With `start` alone, it runs to the last candle.
    """
    run = run if isinstance(run, Run) else Run.open(run)
    agent, manifest = run.agent, run.manifest
    first, last = (None if time is None else parse_time(time) for time in (start, end))
    if data is None and first is None:
        first, test_end = manifest.period(manifest.test)
        last = last or test_end
    if first and last and first >= last:
        raise InputError(f"The period is empty: its end, {last}, must follow its start, {first}.")

    warmup = agent.recipe.features.warmup_bars
    candles = load_candles(
        run.config.data.path if data is None else data,
        agent.symbols,
        timeframe_name(pd.Timedelta(manifest.bar)),
        first and first - warmup * manifest.bar,
        last,
    )
    rows = range(warmup, len(candles))
    if len(rows) < 2:
        raise InputError(
            f"The features need {warmup:,} bars to warm up, and there are only {len(candles):,} "
            "up to the period's end. Give more candles, or a later period."
        )
    for coin in health(candles):
        for note in coin.notes:
            logger.warning("%s", note)
    train_start, train_end = manifest.period(manifest.train)
    if candles.times[rows.start] < train_end and train_start <= candles.times[-1]:
        logger.warning("This period overlaps the agent's training period, which flatters it.")
    features = compute_features(candles, agent.recipe.features)
    return trade(agent, envs.build_market(candles, features, agent.settings), candles, rows)


def trade(agent: Agent, market: envs.Market, candles: Candles, rows: range) -> Backtest:
    """Run the agent and the baselines over `rows` of a market that is already built."""
    settings = agent.settings
    own, equal, idle = (
        envs.backtest(policy, market, [rows])[0]
        for policy in (agent, equal_weight(settings), cash(settings))
    )
    weights = own.weights
    passive = passive_returns(market, rows, weights.mean(axis=0, keepdims=True))[:, 0]
    equity = {
        "agent": own.equity,
        "equal_weight": equal.equity,
        "passive": settings.initial_cash * np.cumprod(1 + passive),
        "cash": idle.equity,
    }
    ledger = {"cash": own.cash, "fees": own.fees, "turnover": own.turnover}
    for prefix, values in (("weight", weights), ("holding", own.holdings)):
        ledger |= {f"{prefix}:{name}": values[:, coin] for coin, name in enumerate(candles.symbols)}
    times = candles.times[rows.start : rows.stop].rename("timestamp")
    bars_per_day = pd.Timedelta(days=1) / candles.bar
    activity = Activity(
        exposure=weights.sum(axis=1).mean(),
        turnover_per_day=own.turnover.mean() * bars_per_day,
        costs_per_day=own.costs.mean() * bars_per_day,
        position_changes=own.position_changes,
    )
    return Backtest(pd.DataFrame(equity, times), pd.DataFrame(ledger, times), activity)


def passive_returns(market: envs.Market, rows: range, mean_weights: np.ndarray) -> np.ndarray:
    """What each of H sets of mean weights over `rows` earns if kept without costs, (rows, H).

    The bars before a coin lists are left out of its mean. They would dilute its weight, and
    merely holding a new coin as it rises would then beat passive holding.
    """
    listed = (market.close[rows.start : rows.stop] > 0).mean(axis=0)
    weights = metrics.ratio(mean_weights, listed)
    return np.einsum("tc,hc->th", market.coin_returns(rows), weights)


def performance(equity: pd.DataFrame, initial_cash: float) -> pd.DataFrame:
    """A row for each column of `equity`: `return`, annualised `sharpe`, and `max_drawdown`."""
    returns = metrics.simple_returns(np.insert(equity.to_numpy(), 0, initial_cash, axis=0))
    periods_per_year = metrics.periods_per_year(equity.index[1] - equity.index[0])
    figures = {
        "return": metrics.cumulative_return(returns),
        "sharpe": metrics.sharpe(returns, periods_per_year),
        "max_drawdown": metrics.max_drawdown(returns),
    }
    return pd.DataFrame(figures, index=equity.columns)
