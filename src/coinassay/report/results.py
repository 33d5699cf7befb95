"""A run's results as the curves, tables and text that both kinds of page show."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tomli_w

from coinassay import metrics
from coinassay.config import Config
from coinassay.data import timeframe_name
from coinassay.pbo import Verdict
from coinassay.report.page import Table, count_of
from coinassay.runs import Manifest, Run

METHODS = {"cpcv": "CPCV", "kfold": "k-fold", "walk_forward": "walk-forward"}
PORTFOLIOS = {"agent": "Agent", "passive": "Passive", "equal_weight": "Equal weight"}
RESULTS = {True: "Passed", False: "Failed", None: "Not judged"}
RETURN, RATIO, SHARE = "+z,.2%", "z,.2f", ".1%"


def describe(manifest: Manifest) -> str:
    """A run in a few words."""
    config, symbols = manifest.config, manifest.symbols
    algorithms = config.search.space.get("algorithm", [config.agent.algorithm])
    coins = symbols[0] if len(symbols) == 1 else count_of(len(symbols), "coin")
    bar = timeframe_name(pd.Timedelta(manifest.bar))
    return (
        f"{'/'.join(map(str, algorithms)).upper()} on {coins}, {bar} bars, "
        f"{METHODS[config.cv.method]}"
    )


def returns_under_test(run: Run) -> pd.DataFrame:
    """The test period's returns for each of `PORTFOLIOS`, the first bar's included."""
    equity = run.backtest[list(PORTFOLIOS)].rename(columns=PORTFOLIOS)
    values = np.insert(equity.to_numpy(), 0, run.config.market.initial_cash, axis=0)
    return pd.DataFrame(metrics.simple_returns(values), equity.index, equity.columns)


def compounded(returns: pd.Series) -> pd.Series:
    """The cumulative return at each bar's close, from 0 at the first bar's open."""
    times = returns.index
    closes = (times + (times[1] - times[0])).insert(0, times[0])
    return pd.Series(np.append(0, np.cumprod(1 + returns.to_numpy()) - 1), closes)


def performance_table(returns: pd.DataFrame, periods_per_year: float, heading: str) -> Table:
    """A row for each column of `returns`. Ratios and volatility are annualised."""
    columns = {
        "Return": metrics.cumulative_return(returns.to_numpy()),
        "Sharpe": metrics.sharpe(returns, periods_per_year),
        "Drawdown": metrics.max_drawdown(returns),
        "Volatility": metrics.volatility(returns, periods_per_year),
    }
    formats = dict(zip(columns, (RETURN, RATIO, SHARE, SHARE), strict=True))
    return Table(pd.DataFrame(columns, returns.columns.rename(heading)), formats)


def checks_table(verdict: Verdict) -> Table:
    rows = {
        check.name.capitalize(): (RESULTS[check.passed], check.value, check.threshold, check.reason)
        for check in verdict.checks
    }
    columns = ["Result", "Value", "Threshold", "Reason"]
    return Table(pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("Check"))


def shareable(config: Config) -> dict[str, Any]:
    """The settings that are set. Paths keep only their last part, as a page gets passed around."""

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(entry) for key, entry in value.items() if entry is not None}
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        return value.name if isinstance(value, Path) else value

    return (
        type(config)
        .model_validate(plain(config.model_dump()))
        .model_dump(mode="json", exclude_none=True)
    )


def config_text(config: Config) -> str:
    """A TOML file that repeats a run, once it lies beside the files that it names."""
    return tomli_w.dumps(shareable(config))
