"""The paper's two outside series, CVIX and the S&P BDM index, and trading with and without CVIX."""

import logging
from dataclasses import replace
from pathlib import Path

import pandas as pd

from coinassay.agents import Agent
from coinassay.data import read_series
from coinassay.envs import Ledger, backtest, build_market
from coinassay.errors import InputError
from coinassay.search.study import Study

RISK_FILE = "cvi.csv"
INDEX_FILE = "sp_bdm.csv"
SLACK = pd.Timedelta(days=4)  # a daily series may skip a long weekend

logger = logging.getLogger(__name__)


def series_file(given: str | Path | None, name: str, study: Study) -> Path | None:
    """The file that was given, or else `name` beside the candles, checked against the test period.

    A file that is unfit is an error if it was given, and is passed over if it was only found.
    """
    beside = study.manifest.config.data.path.parent / name
    if given is None and not beside.is_file():
        return None
    path = beside if given is None else Path(given).expanduser().resolve()
    try:
        in_test_period(path, study)
    except InputError as error:
        if given is not None:
            raise
        logger.warning("Going on without %s. %s", name, error)
        return None
    logger.info("Using %s.", path)
    return path


def in_test_period(path: Path, study: Study) -> pd.Series:
    """The values stamped within the test period, which they must span."""
    series = read_series(path)
    start, end = study.manifest.period(study.manifest.test)
    within = series[(series.index >= start) & (series.index < end)]
    if len(within) < 2 or within.index[0] > start + SLACK or within.index[-1] < end - SLACK:
        raise InputError(
            f"{path} has {len(within):,} values from {start:%Y-%m-%d} to {end:%Y-%m-%d}, which do "
            "not span that test period. Give a file that does."
        )
    if (within <= 0).any():
        raise InputError(f"{path} has values of 0 or less. Give levels, not changes.")
    return within


def trade_test_period(agent: Agent, study: Study, risk: Path | None = None) -> Ledger:
    """Trade from cash through the test period; with `risk`, under the CVIX rule."""
    settings = agent.settings.model_copy(update={"risk_path": risk, "risk_column": None})
    agent = replace(agent, recipe=agent.recipe.model_copy(update={"market": settings}))
    market = build_market(study.candles, study.features, settings)
    return backtest(agent, market, [study.manifest.test])[0]
