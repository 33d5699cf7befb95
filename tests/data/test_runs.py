"""Whole searches on candles as they really come."""

import numpy as np
import pandas as pd
import pytest

from tests.mock_exchange import MockExchange, made_up_bars
from tests.small_run import run_here, small_config

TIMES = made_up_bars("2025-01-01", 1728).index  # six days; the last day and a half are the test
STEADY = made_up_bars(TIMES[0], 1728).drop(TIMES[700:720])
LATE = made_up_bars(TIMES[600], 1128, seed=1).drop(TIMES[700:730]).drop(TIMES[1500:1560])


def test_a_search_on_users_files_with_outages_and_a_late_listing(tmp_path):
    (tmp_path / "files").mkdir()
    STEADY.to_csv(tmp_path / "files/BTCUSDT.csv")
    LATE.to_csv(tmp_path / "files/NEW-USDT.csv", sep=";", decimal=",")
    run = run_here(small_config(tmp_path, f"data.path={tmp_path / 'files'}"), tmp_path / "run")

    assert run.calendar.shape[1] == 3
    assert np.isfinite(run.calendar).all(axis=None)
    assert np.isfinite(run.backtest).all(axis=None)
    # While NEW is out, it is valued at its last close, so only BTC moves a holding of both.
    outage = slice(TIMES[1501], TIMES[1558])
    equity = run.backtest["equal_weight"][outage]
    assert np.corrcoef(equity, STEADY["close"][outage])[0, 1] == pytest.approx(1, abs=1e-9)
    assert run.ledger["holding:NEWUSDT"][outage].nunique() == 1
    notes = " ".join(run.summary.data_notes)
    assert "starts late in NEWUSDT (2025-01-03 02:00)" in notes
    assert "cannot be traded, in NEWUSDT (90)" in notes


def test_a_config_that_names_an_exchange_fetches_its_candles(tmp_path, monkeypatch):
    config = small_config(
        tmp_path,
        f"data.path={tmp_path / 'store'}",
        "data.exchange=binance",
        'data.symbols=["BTC/USDT", "NEW/USDT"]',
        "data.timeframe=5m",
        'data.train=["2025-01-02", "2025-01-06"]',
        'data.test=["2025-01-06", "2025-01-07"]',
    )
    with MockExchange({"BTC/USDT": STEADY, "NEW/USDT": LATE}) as mock:
        monkeypatch.setenv("COINASSAY_EXCHANGE_URL", mock.url)
        run = run_here(config, tmp_path / "run")
        mock.requests.clear()
        run_here(config, tmp_path / "run")
        assert mock.requests == []
    assert tuple(run.manifest.symbols) == ("BTCUSDT", "NEWUSDT")
    assert len(run.backtest) == 288
    assert pd.read_parquet(tmp_path / "store/BTCUSDT.parquet")["timestamp"].min() < TIMES[288]
