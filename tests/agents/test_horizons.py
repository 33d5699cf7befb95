from dataclasses import replace

import numpy as np
import pytest

from coinassay.agents.settings import horizons
from coinassay.agents.strategy import Recipe
from coinassay.data.generated import lifelike_candles
from coinassay.data.planting import plant_edge
from coinassay.envs import MarketSettings

HOURLY = lifelike_candles(years=3, coins=2)


def choices(candles, rows=None, **settings):
    recipe = Recipe(market=MarketSettings(**settings))
    return horizons(recipe.build_market(candles), rows or range(1, len(candles)), recipe.market)


@pytest.mark.parametrize(("bar", "years"), [("5min", 2), ("1h", 3), ("4h", 6), ("1D", 6)])
def test_the_choices_reach_days_whatever_the_bar(bar, years):
    candles = lifelike_candles(years=years, coins=1, bar=bar)
    found = choices(candles)
    assert found[-1] / 5 <= found[0] <= found[-1] / 3
    assert 1 <= found[-1] * 365 / candles.periods_per_year <= 4


def test_dearer_trades_lengthen_the_interval_as_far_as_the_rows_allow():
    assert choices(HOURLY, fee=0.0)[-1] < choices(HOURLY)[-1] < choices(HOURLY, fee=0.02)[-1]
    assert choices(HOURLY)[-1] < choices(replace(HOURLY, volume=HOURLY.volume / 1e5))[-1]
    assert choices(HOURLY, range(1, 4001), fee=0.02)[-1] == 10


def test_later_rows_change_nothing():
    assert choices(HOURLY, range(1, 20_000)) == choices(HOURLY[:20_000])


def test_only_an_edge_that_pays_within_a_few_bars_adds_short_intervals():
    assert choices(plant_edge(HOURLY, "trend", 3.0).candles)[0] > 4
    assert choices(plant_edge(HOURLY, "reversion", 8.0, half_life_bars=2).candles)[0] <= 2


def test_perpetuals_are_traded_half_as_often():
    perpetuals = replace(HOURLY, funding=np.zeros(HOURLY.close.shape))
    longest = choices(perpetuals, kind="perpetual")[-1]
    assert longest == pytest.approx(2 * choices(HOURLY)[-1], abs=2)
