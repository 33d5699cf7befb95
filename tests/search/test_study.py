import logging
from datetime import timedelta

import numpy as np
import pytest

from coinassay.config import parse_config
from coinassay.data import load_candles, write_candles
from coinassay.search.study import prepare
from tests.flawed import walks
from tests.small_run import small_config


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("features.names=[trend_6,momentum_100,trend_24]", "'momentum_100'"),
        ("search.space.features.names=[[trend_6],[momentum_90]]", "'momentum_90'"),
        ("universe={top=1,volume_days=1,min_age_days=1,reselect_days=1}", "the universe"),
    ],
)
def test_a_run_says_whose_warm_up_moved_the_start_of_training(tmp_path, caplog, override, cause):
    with caplog.at_level(logging.INFO, "coinassay"):
        manifest = prepare(small_config(tmp_path, override)).manifest
    (message,) = (message for message in caplog.messages if "warm up" in message)
    assert cause in message
    assert f"{manifest.period(manifest.train)[0]:%Y-%m-%d %H:%M}" in message


def test_nothing_is_said_when_the_warm_up_lies_before_the_training_period(tmp_path, caplog):
    times = prepare(small_config(tmp_path)).candles.times
    period = f"data.train=[{times[200].isoformat()},{times[900].isoformat()}]"
    caplog.clear()
    with caplog.at_level(logging.INFO, "coinassay"):
        prepare(small_config(tmp_path, period))
    assert "warm up" not in caplog.text


def test_late_orders_fill_on_the_finest_candles_that_span_the_period(tmp_path):
    hourly = walks(24 * 400, coins=1)
    write_candles(hourly, tmp_path / "candles/hours")
    write_candles(
        load_candles(tmp_path / "candles/hours", timeframe="1d"), tmp_path / "candles/days"
    )
    write_candles(walks(500, coins=1, bar="5min"), tmp_path / "candles/a few minutes")
    (tmp_path / "mine.py").write_text("def hold(candles):\n    return candles['close'] * 0 + 1")
    settings = {
        "data": {"path": "candles", "timeframe": "1d"},
        "strategy": {"path": "mine.py", "function": "hold"},
    }
    study = prepare(parse_config(settings, folder=tmp_path))
    assert study.manifest.delay == timedelta(hours=1)
    rows = hourly.times.get_indexer(study.candles.times + timedelta(hours=1))
    np.testing.assert_array_equal(study.market.late_open, hourly.open[rows])
