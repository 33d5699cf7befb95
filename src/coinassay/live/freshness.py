"""Whether the inputs on a bar are there and up to date. If not, nothing is decided."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from coinassay.agents import Recipe
from coinassay.data import Candles, known_at_close, read_series
from coinassay.data.naming import time_name


def missing_candles(candles: Candles, row: int, warmup_bars: int) -> str:
    """Why the candles up to `row` are not enough to decide on; empty if they are."""
    names = np.array(candles.symbols)
    if absent := ", ".join(names[~candles.traded[row]]):
        return f"there is no candle for {absent} at {time_name(candles.times[row])}"
    first = row + 1 - warmup_bars
    if young := ", ".join(names if first < 0 else names[np.isnan(candles.close[first])]):
        return f"the features need {warmup_bars:,} closed candles, and there are fewer for {young}"
    return ""


def fresh_rows(recipe: Recipe, candles: Candles) -> tuple[int, str]:
    """How many bars the risk series and the feature files cover, and which of them runs out.

    A file runs out when its next value is due. Carrying its last one forward would, for
    instance, turn the risk rule off for good.
    """
    limits = [(len(candles), "")]
    for path, column, delay in _files(recipe):
        series = read_series(path, column)
        last = series.index[-1]
        period = series.index.to_series().diff().median() if len(series) > 1 else candles.bar
        due = pd.concat([series, pd.Series(np.inf, [last + period])])
        covered = int((~np.isinf(known_at_close(due, candles, delay))).sum())
        limits.append((covered, f"{path} ends at {time_name(last)} and needs its next value"))
    return min(limits)


def _files(recipe: Recipe) -> Iterator[tuple[Path, str | None, pd.Timedelta | None]]:
    if recipe.market.risk_path:
        yield recipe.market.risk_path, recipe.market.risk_column, None
    for feature in recipe.features.files:
        yield feature.path, feature.column, feature.lag
